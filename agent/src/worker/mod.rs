//! Threads that wait, so that the engine's thread never does.
//!
//! A workload's file system can hang for ever, and so can a disk or a pipe of the agent's own. All
//! such work goes to a [`Worker`], which has a name, a bounded queue each way, and a deadline.
//!
//! A thread that misses its deadline is logged with what it waits for, and shows in the health
//! report until it returns. If its [`Work`] has a successor, a new thread takes over the queue, so
//! the wait costs one answer. An output has none, because its lines must stay in order.

mod fact_task;
mod state;
mod task;
#[cfg(test)]
mod tests;
mod threads;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::{Duration, Instant},
};

use model::{Holder, Loss, Losses, WorkerStatus};
use tokio::sync::oneshot;

pub use self::{fact_task::FactTask, task::Task};
use self::{state::Shared, threads::Supervised};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub trait Work: Sized + Send + 'static {
    type Job: Send;
    type Answer: Send;

    const SPEC: Spec;

    fn run(&mut self, job: Self::Job, task: &Task<Self>);

    /// When [`Self::wake`] is next due. It is asked again after each job.
    fn next_wake(&self) -> Option<Instant> {
        None
    }

    /// Does the work that comes with time, and not with a job.
    fn wake(&mut self, _task: &Task<Self>) {}

    /// What a new thread would start from if this one hung. The two must share no lock that is
    /// held during a wait. With a successor, holders take turns; without, jobs keep their order.
    fn successor(&self) -> Option<Self> {
        None
    }
}

#[derive(Clone, Copy)]
pub struct Spec {
    /// Also the thread's name, so at most 15 bytes.
    pub name: &'static str,
    /// How many jobs may wait.
    pub queue: usize,
    /// How long one step of a job may take.
    pub timeout: Duration,
    pub queue_full: Loss,
    /// `None` where a late job loses nothing.
    pub timed_out: Option<Loss>,
}

/// Resolves once a [`Worker`] has been dropped and has done all its jobs.
pub type Finished = oneshot::Receiver<()>;

/// Starts workers, and watches them.
#[derive(Clone, Default)]
pub struct Workers {
    pub losses: Arc<Losses>,
    all: Arc<Mutex<Vec<Weak<dyn Supervised>>>>,
}

impl Workers {
    pub fn start<W: Work>(&self, work: W) -> Worker<W> {
        self.start_as(W::SPEC, work).0
    }

    /// For work that runs under several names.
    pub fn start_as<W: Work>(&self, spec: Spec, work: W) -> (Worker<W>, Finished) {
        let (shared, finished) = Shared::new(spec, self.losses.clone());
        shared.spawn(&mut lock(&shared.state), work);
        let supervised: Arc<dyn Supervised> = shared.clone();
        lock(&self.all).push(Arc::downgrade(&supervised));
        (Worker(shared), finished)
    }

    pub fn statuses(&self) -> Vec<WorkerStatus> {
        self.living().iter().map(|worker| worker.status()).collect()
    }

    /// Enforces every deadline, for as long as it is polled.
    pub async fn supervise(self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.check(Instant::now());
        }
    }

    fn check(&self, now: Instant) {
        for worker in self.living() {
            worker.check(now);
        }
    }

    fn living(&self) -> Vec<Arc<dyn Supervised>> {
        lock(&self.all).iter().filter_map(Weak::upgrade).collect()
    }
}

/// The end of a worker that gives it jobs. Once this is dropped, the worker empties its queue and ends.
pub struct Worker<W: Work>(Arc<Shared<W>>);

impl<W: Work> Worker<W> {
    /// Never waits. If the queue is full, whoever has the most jobs in it loses the newest.
    pub fn submit(&self, holder: Holder, job: W::Job) {
        self.0.submit(holder, job);
    }

    /// Waits for room in the queue.
    pub fn submit_blocking(&self, holder: Holder, job: W::Job) {
        self.0.wait_for_room();
        self.0.submit(holder, job);
    }

    /// The answers since the last call. The worker pauses while too many are left uncollected.
    pub fn answers(&self) -> Vec<W::Answer> {
        self.0.take_answers()
    }

    pub fn is_idle(&self) -> bool {
        self.wait_until_idle(Duration::ZERO)
    }

    /// Returns whether every job was done, or given up, within `timeout`.
    pub fn wait_until_idle(&self, timeout: Duration) -> bool {
        self.0.wait_until_idle(timeout)
    }
}

impl<W: Work> Drop for Worker<W> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// A panic ends the daemon, so a poisoned lock needs no handling of its own.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
