//! Events waiting to be exported. Loads are many and incidents rare, so each has its own bound.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

use crate::{
    model::{Event, Loss, Losses},
    sink::lines::WhenFull,
};

const MAX_LOADS: usize = 4096;
const MAX_INCIDENTS: usize = 1024;
pub const BATCH: usize = 128;

#[derive(Default)]
struct State {
    loads: VecDeque<Event>,
    incidents: VecDeque<Event>,
    is_closed: bool,
}

impl State {
    fn lane(&mut self, event: &Event) -> (&mut VecDeque<Event>, usize) {
        if event.body.is_rare() {
            (&mut self.incidents, MAX_INCIDENTS)
        } else {
            (&mut self.loads, MAX_LOADS)
        }
    }
}

pub struct Queue {
    state: Mutex<State>,
    filled: Notify,
    drained: Condvar,
    pub losses: Arc<Losses>,
}

impl Queue {
    pub fn new(losses: Arc<Losses>) -> Self {
        Self { state: Mutex::default(), filled: Notify::new(), drained: Condvar::new(), losses }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Dropping makes room by losing the oldest of the same kind.
    pub fn push(&self, event: Event, when_full: WhenFull) {
        let is_full =
            |state: &mut State| matches!(state.lane(&event), (lane, max) if lane.len() >= max);
        let mut state = self.lock();
        if when_full == WhenFull::Wait {
            state = self
                .drained
                .wait_while(state, |state| !state.is_closed && is_full(state))
                .unwrap_or_else(PoisonError::into_inner);
        }
        if is_full(&mut state) {
            state.lane(&event).0.pop_front();
            self.losses.add(Loss::SpansQueueFull, 1);
        }
        state.lane(&event).0.push_back(event);
        self.filled.notify_one();
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.filled.notify_one();
        self.drained.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        self.lock().is_closed
    }

    /// Waits for events, and gives incidents first. `None` once it is closed and empty.
    pub async fn next_batch(&self) -> Option<Vec<Event>> {
        loop {
            {
                let State { loads, incidents, is_closed } = &mut *self.lock();
                let batch: Vec<_> =
                    std::iter::from_fn(|| incidents.pop_front().or_else(|| loads.pop_front()))
                        .take(BATCH)
                        .collect();
                if !batch.is_empty() || *is_closed {
                    self.drained.notify_all();
                    return Some(batch).filter(|batch| !batch.is_empty());
                }
            }
            self.filled.notified().await;
        }
    }
}
