//! Events waiting to be exported. Loads are many and incidents rare, so each has its own bound.

use std::{
    cmp::Reverse,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
};

use model::{Event, FairMap, Loss, Losses};
use tokio::sync::Notify;

use crate::sink::lines::WhenFull;

pub const MAX_LOADS: usize = 4096;
const MAX_INCIDENTS: usize = 1024;
pub const BATCH: usize = 128;

/// By serial number, the newest first, so that the cap takes a holder's oldest.
type Lane = FairMap<Reverse<i64>, Event>;

#[derive(Default)]
struct State {
    loads: Lane,
    incidents: Lane,
    newest: i64,
    oldest: i64,
    is_closed: bool,
}

impl State {
    fn lane(&mut self, event: &Event) -> (&mut Lane, usize) {
        if event.body.is_incident() {
            (&mut self.incidents, MAX_INCIDENTS)
        } else {
            (&mut self.loads, MAX_LOADS)
        }
    }

    fn insert(&mut self, serial: i64, event: Event, losses: &Losses) {
        let (lane, max) = self.lane(&event);
        lane.insert(event.holder(), Reverse(serial), event);
        if lane.evict_beyond(max).is_some() {
            losses.add(Loss::SpansQueueFull, 1);
        }
    }
}

fn take_oldest(lane: &mut Lane) -> Option<Event> {
    lane.remove(&lane.last_key()?)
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

    /// Dropping makes room by losing the oldest event of the workload with the most of that kind.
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
        state.newest += 1;
        let serial = state.newest;
        state.insert(serial, event, &self.losses);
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
            if state.is_closed {
                self.losses.add(Loss::SpansExportFailed, 1);
            } else {
                state.oldest -= 1;
                let serial = state.oldest;
                state.insert(serial, event, &self.losses);
            }
        }
    }

    /// Waits for events, and gives incidents first. `None` once it is closed and empty.
    pub async fn next_batch(&self) -> Option<Vec<Event>> {
        loop {
            {
                let State { loads, incidents, is_closed, .. } = &mut *self.lock();
                let batch: Vec<_> =
                    std::iter::from_fn(|| take_oldest(incidents).or_else(|| take_oldest(loads)))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_workload_that_fills_either_lane_loses_only_its_own() {
        for (kind, max) in [("config.load", MAX_LOADS), ("oom.kill", MAX_INCIDENTS)] {
            let flood = model::event::examples()
                .into_iter()
                .find(|event| event.body.name() == kind)
                .unwrap();
            let quiet = Event { cgroup: Some("/quiet".into()), ..flood.clone() };
            let queue = Queue::new(Arc::default());
            queue.push(quiet.clone(), WhenFull::Drop);
            (0..max + 9).for_each(|_| queue.push(flood.clone(), WhenFull::Drop));
            assert_eq!(queue.next_batch().await.unwrap()[0], quiet);
            assert_eq!(queue.losses.get(Loss::SpansQueueFull), 10);
        }
    }
}
