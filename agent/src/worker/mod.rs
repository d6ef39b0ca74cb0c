//! Worker threads for blocking work, so that the engine's thread never blocks.
//!
//! A workload's file system can hang forever, and so can the agent's own disk or output pipe. All
//! such work goes to a [`Worker`], which has a name, bounded queues for jobs and answers, and a
//! timeout.
//!
//! A thread that exceeds its timeout is logged with what it is waiting for, and appears in the
//! health report until it returns. If its [`Work`] has a successor, a new thread takes over the
//! queue, so only the hung job's answer is lost. An output has no successor, because its lines must
//! stay in order.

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

/// The code and state that a worker's thread runs.
pub trait Work: Sized + Send + 'static {
    type Job: Send;
    type Answer: Send;

    const SPEC: Spec;

    fn run(&mut self, job: Self::Job, task: &Task<Self>);

    /// Returns when [`Self::wake`] is next due. The worker calls this again after each job.
    fn next_wake(&self) -> Option<Instant> {
        None
    }

    /// Does timed work, which no job triggers.
    fn wake(&mut self, _task: &Task<Self>) {}

    /// Returns the state that a replacement thread starts from if this thread hangs. The two must
    /// not share a lock that is held while blocking.
    ///
    /// With a successor, the queue serves holders in turn. Without one, jobs run in the order of
    /// submission.
    fn successor(&self) -> Option<Self> {
        None
    }
}

/// The fixed settings of a worker.
#[derive(Clone, Copy)]
pub struct Spec {
    /// The worker's name. It is also the thread's name, so it may have at most 15 bytes.
    pub name: &'static str,
    /// How many jobs may wait.
    pub queue: usize,
    /// How long one step of a job may take.
    pub timeout: Duration,
    /// The loss to count when a job is dropped from a full queue.
    pub queue_full: Loss,
    /// The loss to count when a job times out; `None` if a late job loses nothing.
    pub timed_out: Option<Loss>,
}

/// Resolves once a [`Worker`] has been dropped and has finished all its jobs.
pub type Finished = oneshot::Receiver<()>;

/// Starts workers, and enforces their timeouts.
#[derive(Clone, Default)]
pub struct Workers {
    pub losses: Arc<Losses>,
    all: Arc<Mutex<Vec<Weak<dyn Supervised>>>>,
}

impl Workers {
    pub fn start<W: Work>(&self, work: W) -> Worker<W> {
        self.start_as(W::SPEC, work).0
    }

    /// Starts a worker with its own `spec`, for work that runs under several names.
    pub fn start_as<W: Work>(&self, spec: Spec, work: W) -> (Worker<W>, Finished) {
        let (shared, finished) = Shared::new(spec, self.losses.clone());
        shared.spawn(&mut lock(&shared.state), work);
        let supervised: Arc<dyn Supervised> = shared.clone();
        lock(&self.all).push(Arc::downgrade(&supervised));
        (Worker(shared), finished)
    }

    pub fn statuses(&self) -> Vec<WorkerStatus> {
        self.running().iter().map(|worker| worker.status()).collect()
    }

    /// Enforces every worker's timeout, for as long as this future is polled.
    pub async fn supervise(self) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            self.check(Instant::now());
        }
    }

    fn check(&self, now: Instant) {
        for worker in self.running() {
            worker.check(now);
        }
    }

    fn running(&self) -> Vec<Arc<dyn Supervised>> {
        lock(&self.all).iter().filter_map(Weak::upgrade).collect()
    }
}

/// The handle for submitting jobs to a worker. Once it is dropped, the worker finishes its queue
/// and exits.
pub struct Worker<W: Work>(Arc<Shared<W>>);

impl<W: Work> Worker<W> {
    /// Queues a job without blocking. If the queue is full, the holder with the most queued jobs
    /// loses its newest one.
    pub fn submit(&self, holder: Holder, job: W::Job) {
        self.0.submit(holder, job);
    }

    /// Queues a job, and first blocks until the queue has room.
    pub fn submit_blocking(&self, holder: Holder, job: W::Job) {
        self.0.wait_for_room();
        self.0.submit(holder, job);
    }

    /// Takes the answers produced since the last call. The worker pauses while too many are left
    /// uncollected.
    pub fn answers(&self) -> Vec<W::Answer> {
        self.0.take_answers()
    }

    pub fn is_idle(&self) -> bool {
        self.wait_until_idle(Duration::ZERO)
    }

    /// Returns whether every job was finished or abandoned within `timeout`.
    pub fn wait_until_idle(&self, timeout: Duration) -> bool {
        self.0.wait_until_idle(timeout)
    }
}

impl<W: Work> Drop for Worker<W> {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Locks a mutex and ignores poisoning. A panic ends the daemon, so poisoning needs no handling.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
