//! One worker's queues and threads.

use std::{
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use model::{FairMap, Holder, Losses, Printable, WorkerStatus};
use tokio::sync::oneshot;

use super::{Finished, Spec, Task, Work, lock};

/// Beyond this many hung threads, a worker gets no new one until some return.
const MAX_STUCK: usize = 32;
/// A holder whose jobs have hung this many threads is not served until some return.
const MAX_STUCK_FOR_HOLDER: usize = 4;

pub struct Shared<W: Work> {
    pub spec: Spec,
    pub losses: Arc<Losses>,
    pub state: Mutex<State<W>>,
    /// Notified when there is something new for the worker's thread.
    pub for_thread: Condvar,
    /// Notified when the queue has shrunk or a job has ended.
    pub for_callers: Condvar,
}

pub struct State<W: Work> {
    /// By serial number.
    pub jobs: FairMap<u64, W::Job>,
    pub answers: Vec<W::Answer>,
    /// The number of the thread that serves the queue.
    pub serving: u64,
    /// What that thread is doing.
    pub step: Option<Step>,
    /// The steps that have missed their deadline, by the number of their thread.
    pub stuck: BTreeMap<u64, Step>,
    pub is_closed: bool,
    submitted: u64,
    last_served: Holder,
    successor: Option<W>,
    finished: Option<oneshot::Sender<()>>,
}

#[derive(Clone)]
pub struct Step {
    pub holder: Holder,
    /// What it waits for, such as a file's name.
    pub subject: String,
    /// `None` while it waits for the engine and not for a file.
    pub began: Option<Instant>,
}

enum Next<J> {
    Job(J),
    Wake,
    End,
}

impl<W: Work> Shared<W> {
    pub fn start(spec: Spec, work: W, losses: Arc<Losses>) -> (Arc<Self>, Finished) {
        let (sender, finished) = oneshot::channel();
        let state = State {
            jobs: FairMap::default(),
            answers: Vec::new(),
            serving: 0,
            step: None,
            stuck: BTreeMap::new(),
            is_closed: false,
            submitted: 0,
            last_served: Holder::NODE,
            successor: None,
            finished: Some(sender),
        };
        let shared = Arc::new(Self {
            spec,
            losses,
            state: Mutex::new(state),
            for_thread: Condvar::new(),
            for_callers: Condvar::new(),
        });
        shared.spawn(&mut lock(&shared.state), work);
        (shared, finished)
    }

    pub fn submit(&self, holder: Holder, job: W::Job) {
        let mut state = lock(&self.state);
        state.submitted += 1;
        let serial = state.submitted;
        state.jobs.insert(holder, serial, job);
        let evicted = state.jobs.evict_beyond(self.spec.queue);
        drop(state);
        self.for_thread.notify_all();
        if evicted.is_some() {
            self.losses.add(self.spec.queue_full, 1);
        }
    }

    pub fn wait_for_room(&self) {
        let is_full = |state: &mut State<W>| state.jobs.len() >= self.spec.queue;
        drop(self.for_callers.wait_while(lock(&self.state), is_full));
    }

    pub fn take_answers(&self) -> Vec<W::Answer> {
        let answers = std::mem::take(&mut lock(&self.state).answers);
        if !answers.is_empty() {
            self.for_thread.notify_all();
        }
        answers
    }

    pub fn wait_until_idle(&self, timeout: Duration) -> bool {
        let is_busy = |state: &mut State<W>| state.step.is_some() || !state.jobs.is_empty();
        let waited = self.for_callers.wait_timeout_while(lock(&self.state), timeout, is_busy);
        let (mut state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        !is_busy(&mut state)
    }

    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.for_thread.notify_all();
    }

    pub fn count_timeout(&self) {
        if let Some(loss) = self.spec.timed_out {
            self.losses.add(loss, 1);
        }
    }

    fn spawn(self: &Arc<Self>, state: &mut State<W>, work: W) {
        state.successor = work.successor();
        state.serving += 1;
        state.step = None;
        let task = Task::new(self.clone(), state.serving);
        thread::Builder::new()
            .name(self.spec.name.into())
            .spawn(move || task.shared().serve(work, &task))
            .expect("the node has room for one more thread");
    }

    fn serve(&self, mut work: W, task: &Task<W>) {
        // Jobs and timed work alternate, so that neither can keep the other waiting.
        let mut has_just_woken = false;
        loop {
            match self.next(work.next_wake(), has_just_woken) {
                Next::Job(job) => {
                    work.run(job, task);
                    has_just_woken = false;
                }
                Next::Wake => {
                    work.wake(task);
                    has_just_woken = true;
                }
                Next::End => break,
            }
            task.progress();
            let mut state = lock(&self.state);
            if state.serving != task.thread() {
                return;
            }
            state.step = None;
            self.for_callers.notify_all();
        }
        drop(work);
        if let Some(finished) = lock(&self.state).finished.take() {
            let _ = finished.send(());
        }
    }

    fn next(&self, wake_at: Option<Instant>, has_just_woken: bool) -> Next<W::Job> {
        let mut state = lock(&self.state);
        loop {
            let now = Instant::now();
            let is_wake_due = !state.is_closed && wake_at.is_some_and(|at| at <= now);
            if is_wake_due && (!has_just_woken || state.jobs.is_empty()) {
                state.begin(Holder::NODE);
                return Next::Wake;
            }
            if let Some((holder, job)) = state.take_job() {
                if state.has_too_many_stuck(holder) {
                    self.count_timeout();
                    self.for_callers.notify_all();
                    continue;
                }
                state.begin(holder);
                return Next::Job(job);
            }
            if state.is_closed {
                return Next::End;
            }
            state = self.sleep(state, wake_at.map(|at| at - now));
        }
    }

    pub fn sleep<'a>(
        &self,
        state: MutexGuard<'a, State<W>>,
        timeout: Option<Duration>,
    ) -> MutexGuard<'a, State<W>> {
        match timeout {
            None => self.for_thread.wait(state).unwrap_or_else(PoisonError::into_inner),
            Some(timeout) => {
                let waited = self.for_thread.wait_timeout(state, timeout);
                waited.unwrap_or_else(PoisonError::into_inner).0
            }
        }
    }
}

impl<W: Work> State<W> {
    fn take_job(&mut self) -> Option<(Holder, W::Job)> {
        let serial = if self.successor.is_some() {
            *self.jobs.next_in_turn(self.last_served)?
        } else {
            self.jobs.first_key()?
        };
        self.last_served = self.jobs.holder(&serial)?;
        Some((self.last_served, self.jobs.remove(&serial)?))
    }

    fn begin(&mut self, holder: Holder) {
        self.step = Some(Step { holder, subject: "its work".into(), began: Some(Instant::now()) });
    }

    pub fn has_too_many_stuck(&self, holder: Holder) -> bool {
        let own = self.stuck.values().filter(|step| step.holder == holder);
        holder != Holder::NODE && own.count() >= MAX_STUCK_FOR_HOLDER
    }
}

/// What the supervisor needs of a worker, whatever its types.
pub trait Supervised: Send + Sync {
    fn status(&self) -> WorkerStatus;

    /// Deals with a thread that has missed its deadline.
    fn check(self: Arc<Self>, now: Instant);
}

impl<W: Work> Supervised for Shared<W> {
    fn status(&self) -> WorkerStatus {
        let state = lock(&self.state);
        WorkerStatus {
            worker: self.spec.name.into(),
            waiting: state.jobs.len(),
            stuck_on: state.stuck.values().map(|step| step.subject.clone()).collect(),
        }
    }

    fn check(self: Arc<Self>, now: Instant) {
        let Spec { name, timeout, .. } = self.spec;
        let mut state = lock(&self.state);
        let is_late = |step: &&Step| step.began.is_some_and(|began| now >= began + timeout);
        let Some(step) = state.step.as_ref().filter(is_late).cloned() else { return };
        let thread = state.serving;
        let is_news = state.stuck.insert(thread, step.clone()).is_none();
        if state.stuck.len() < MAX_STUCK
            && let Some(successor) = state.successor.take()
        {
            self.spawn(&mut state, successor);
            self.for_callers.notify_all();
            self.count_timeout();
        }
        // The log is a worker too, so nothing may be logged under the lock.
        drop(state);
        if is_news {
            tracing::warn!(
                "the {name} worker has waited over {timeout:?} for {}; check the disk, server or pipe behind it",
                Printable(&step.subject)
            );
        }
    }
}
