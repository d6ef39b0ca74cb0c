//! Events waiting to be exported. Loads are many and incidents rare, so each has its own bound.

use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

use crate::{
    model::{Event, Loss, Losses, event::Body},
    sink::lines::WhenFull,
};

pub const MAX_LOADS: usize = 4096;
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
        // An update or a stale reader is no incident, and there can be many.
        if matches!(event.body, Body::OomKill(_) | Body::OomCleared(_)) {
            (&mut self.incidents, MAX_INCIDENTS)
        } else {
            (&mut self.loads, MAX_LOADS)
        }
    }
}

pub struct Queue {
    state: Mutex<State>,
    filled: Notify,
    closing: Notify,
    drained: Condvar,
    pub losses: Arc<Losses>,
}

impl Queue {
    pub fn new(losses: Arc<Losses>) -> Self {
        Self {
            state: Mutex::default(),
            filled: Notify::new(),
            closing: Notify::new(),
            drained: Condvar::new(),
            losses,
        }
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
        self.closing.notify_waiters();
        self.filled.notify_one();
        self.drained.notify_all();
    }

    pub async fn closed(&self) {
        let closing = self.closing.notified();
        if !self.lock().is_closed {
            closing.await;
        }
    }

    /// For another try, ahead of what has come since. Once it is closed there will be none.
    pub fn put_back(&self, events: Vec<Event>) {
        let mut state = self.lock();
        for event in events.into_iter().rev() {
            match (state.is_closed, state.lane(&event)) {
                (true, _) => self.losses.add(Loss::SpansExportFailed, 1),
                (_, (lane, max)) if lane.len() >= max => self.losses.add(Loss::SpansQueueFull, 1),
                (_, (lane, _)) => lane.push_front(event),
            }
        }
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
