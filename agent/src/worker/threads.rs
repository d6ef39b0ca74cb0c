//! Runs the thread that serves a worker's queue, and replaces that thread when it hangs.

use std::{sync::Arc, thread, time::Instant};

use model::{Holder, Printable, WorkerStatus};

use super::{
    Spec, Task, Work, lock,
    state::{Shared, State, Step},
};

/// With this many hung threads, a worker gets no replacement thread until one returns.
const MAX_STUCK_THREADS: usize = 32;

enum Next<J> {
    Job(J),
    Wake,
    End,
}

impl<W: Work> Shared<W> {
    pub fn spawn(self: &Arc<Self>, state: &mut State<W>, work: W) {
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
}

/// The supervisor's view of a worker, independent of its job and answer types.
pub trait Supervised: Send + Sync {
    fn status(&self) -> WorkerStatus;

    /// Reports the serving thread if it has timed out, and replaces it if possible.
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
        let is_newly_stuck = state.stuck.insert(thread, step.clone()).is_none();
        if state.stuck.len() < MAX_STUCK_THREADS
            && let Some(successor) = state.successor.take()
        {
            self.spawn(&mut state, successor);
            self.for_callers.notify_all();
            self.count_timeout();
        }

        // The log is a worker too, so nothing may be logged under the lock.
        drop(state);
        if is_newly_stuck {
            tracing::warn!(
                "the {name} worker has waited over {timeout:?} for {}; check the disk, server or pipe behind it",
                Printable(&step.subject)
            );
        }
    }
}
