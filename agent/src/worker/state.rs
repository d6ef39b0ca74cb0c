//! The state that a worker's handle and threads share: the queues, and what each thread is doing.

use std::{
    collections::BTreeMap,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use model::{FairMap, Holder, Losses};
use tokio::sync::oneshot;

use super::{Finished, Spec, Work, lock};

/// Once a holder's jobs have hung this many threads, its further jobs are dropped until one of
/// those threads returns.
const MAX_STUCK_THREADS_PER_HOLDER: usize = 4;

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
    /// The queued jobs, by serial number.
    pub jobs: FairMap<u64, W::Job>,
    pub answers: Vec<W::Answer>,
    /// The number of the thread that serves the queue.
    pub serving: u64,
    /// What that thread is doing.
    pub step: Option<Step>,
    /// The steps that have timed out, by the number of their thread.
    pub stuck: BTreeMap<u64, Step>,
    pub is_closed: bool,
    submitted: u64,
    last_served: Holder,
    pub successor: Option<W>,
    pub finished: Option<oneshot::Sender<()>>,
}

/// The part of a job that the timeout applies to.
#[derive(Clone)]
pub struct Step {
    pub holder: Holder,
    /// What the step is waiting for, such as a file's name.
    pub subject: String,
    /// When the timeout last restarted. It is `None` while the thread waits for the engine to
    /// collect answers, which has no timeout.
    pub began: Option<Instant>,
}

impl<W: Work> Shared<W> {
    pub fn new(spec: Spec, losses: Arc<Losses>) -> (Arc<Self>, Finished) {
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
    pub fn take_job(&mut self) -> Option<(Holder, W::Job)> {
        let serial = if self.successor.is_some() {
            *self.jobs.next_in_turn(self.last_served)?
        } else {
            self.jobs.first_key()?
        };
        self.last_served = self.jobs.holder(&serial)?;
        Some((self.last_served, self.jobs.remove(&serial)?))
    }

    pub fn begin(&mut self, holder: Holder) {
        self.step = Some(Step { holder, subject: "its work".into(), began: Some(Instant::now()) });
    }

    pub fn has_too_many_stuck(&self, holder: Holder) -> bool {
        let own = self.stuck.values().filter(|step| step.holder == holder);
        holder != Holder::NODE && own.count() >= MAX_STUCK_THREADS_PER_HOLDER
    }
}
