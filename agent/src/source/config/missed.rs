//! Finds the processes that may have loaded a file without the probes reporting it.

use std::{collections::BTreeSet, fs, os::unix::fs::MetadataExt, time::Duration};

use agent_common::{
    INITIAL_PID_NAMESPACE,
    load::{OPEN_SLOTS, OpenSlot},
};
use anyhow::Result;
use aya::Ebpf;
use model::{Fact, Moment};

use crate::{linux::clock, source::bpf::GlobalArray};

const INTERVAL: Duration = Duration::from_secs(2);
/// An open that has not ended by then is blocked, or its end was not seen. Nothing tells which.
const MAX_OPEN_TIME: Duration = Duration::from_secs(1);

pub struct MissedOpens {
    slots: GlobalArray<OpenSlot>,
    /// Until then, the hooks were being attached one after the other.
    started: Moment,
    last_read: Moment,
    /// The process and the time of each miss that was there at the last reading.
    known: BTreeSet<(u32, Moment)>,
    /// The slots have the ids of the initial namespace, which mean nothing in another.
    knows_ids: bool,
}

impl MissedOpens {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let now = clock::now();
        Ok(Self {
            slots: GlobalArray::take(ebpf, ".bss.opens", OPEN_SLOTS)?,
            started: now,
            last_read: now,
            known: BTreeSet::new(),
            knows_ids: fs::metadata("/proc/self/ns/pid")?.ino() == u64::from(INITIAL_PID_NAMESPACE),
        })
    }

    /// Reports each miss once.
    pub fn poll(&mut self, now: Moment) -> Vec<Fact> {
        if now - self.last_read < INTERVAL {
            return Vec::new();
        }
        self.last_read = now;
        let Ok(slots) = self.slots.read() else { return Vec::new() };

        let mut misses = BTreeSet::new();
        for slot in slots {
            if slot.missed_process != 0 {
                misses.insert((slot.missed_process as u32, Moment(slot.missed_at)));
            }
            if slot.opener != 0 && now - Moment(slot.began) >= MAX_OPEN_TIME {
                misses.insert(((slot.opener >> 32) as u32, Moment(slot.began)));
            }
        }
        let known = std::mem::replace(&mut self.known, misses);
        let new = self.known.difference(&known).filter(|(_, at)| *at > self.started);
        new.map(|&(pid, at)| Fact::LoadMissed { pid: self.knows_ids.then_some(pid), at }).collect()
    }
}
