//! The events that are waiting to be exported.
//!
//! Loads are frequent and incidents are rare, so each has a lane with its own limit.

use std::{
    cmp::Reverse,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
};

use model::{Event, FairMap, Loss, Losses};
use tokio::sync::Notify;

use crate::sink::lines::WhenFull;

pub const MAX_LOADS: usize = 4096;
const MAX_INCIDENTS: usize = 1024;
pub const MAX_BATCH: usize = 128;

/// Events by serial number. The newest sorts first, so that a full lane evicts a holder's oldest.
type Lane = FairMap<Reverse<i64>, Event>;

#[derive(Default)]
struct State {
    /// Every event that is not an incident. Nearly all of them are loads.
    loads: Lane,
    incidents: Lane,
    /// New events count up from zero.
    newest_serial: i64,
    /// Events that are put back count down from zero, so they are exported before new events.
    oldest_serial: i64,
    is_closed: bool,
}

impl State {
    /// Returns the lane for this event, and the lane's limit.
    fn lane(&mut self, event: &Event) -> (&mut Lane, usize) {
        if event.body.is_incident() {
            (&mut self.incidents, MAX_INCIDENTS)
        } else {
            (&mut self.loads, MAX_LOADS)
        }
    }

    fn is_full_for(&mut self, event: &Event) -> bool {
        let (lane, max) = self.lane(event);
        lane.len() >= max
    }

    fn take_batch(&mut self) -> Vec<Event> {
        let mut batch = Vec::new();
        for lane in [&mut self.incidents, &mut self.loads] {
            while batch.len() < MAX_BATCH
                && let Some(event) = take_oldest(lane)
            {
                batch.push(event);
            }
        }
        batch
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
    /// Wakes the exporter when an event arrives, or when the queue is closed.
    filled: Notify,
    closing: Notify,
    /// Wakes a sender that is waiting for room.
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

    /// Adds an event. With [`WhenFull::Drop`], a full lane drops the oldest event of the workload
    /// that has the most events in that lane.
    pub fn push(&self, event: Event, when_full: WhenFull) {
        let mut state = self.lock();
        if when_full == WhenFull::Wait {
            state = self
                .drained
                .wait_while(state, |state| !state.is_closed && state.is_full_for(&event))
                .unwrap_or_else(PoisonError::into_inner);
        }
        state.newest_serial += 1;
        let serial = state.newest_serial;
        state.insert(serial, event, &self.losses);
        self.filled.notify_one();
    }

    pub fn close(&self) {
        self.lock().is_closed = true;
        self.closing.notify_waiters();
        self.filled.notify_one();
        self.drained.notify_all();
    }

    /// Waits until the queue is closed.
    pub async fn closed(&self) {
        // Register before checking, so that a close in between is not missed.
        let closing = self.closing.notified();
        if !self.lock().is_closed {
            closing.await;
        }
    }

    /// Returns events for a retry, ahead of those that arrived since. A closed queue has no
    /// retries, so the events are then counted as lost.
    pub fn put_back(&self, events: Vec<Event>) {
        let mut state = self.lock();
        for event in events.into_iter().rev() {
            if state.is_closed {
                self.losses.add(Loss::SpansExportFailed, 1);
            } else {
                state.oldest_serial -= 1;
                let serial = state.oldest_serial;
                state.insert(serial, event, &self.losses);
            }
        }
    }

    /// Waits for events, and returns incidents first. Returns `None` once the queue is closed and
    /// empty.
    pub async fn next_batch(&self) -> Option<Vec<Event>> {
        loop {
            {
                let mut state = self.lock();
                let batch = state.take_batch();
                if !batch.is_empty() {
                    self.drained.notify_all();
                    return Some(batch);
                }
                if state.is_closed {
                    self.drained.notify_all();
                    return None;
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
            for _ in 0..max + 9 {
                queue.push(flood.clone(), WhenFull::Drop);
            }
            assert_eq!(queue.next_batch().await.unwrap()[0], quiet);
            assert_eq!(queue.losses.get(Loss::SpansQueueFull), 10);
        }
    }
}
