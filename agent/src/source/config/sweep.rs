//! Removes the entries of the probes' maps that no hook will ever remove.
//!
//! The agent runs a small eBPF program for each removal, because only a program can update a
//! cgroup's share of a map without a race.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use agent_common::{
    load::{CALLS_IN_PROGRESS, LoadRecord},
    reader::Reader,
};
use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use model::{Followed, Moment};

use super::places::KnownPlaces;
use crate::{
    source::bpf::{Bpf, Plain, take},
    worker::lock,
};

/// Iteration of a BPF map restarts when the current key is deleted, so it needs a limit.
const MAX_KEYS_VISITED: usize = 32_768;
/// The map of opens in progress is nearly always empty, and finding that out takes a pass over all of it.
const IDLE_CALLS_INTERVAL: Duration = Duration::from_secs(1);

pub struct Sweeper {
    open_files: HashMap<MapData, u64, Plain<LoadRecord>>,
    searches: HashMap<MapData, u32, Plain<LoadRecord>>,
    calls: HashMap<MapData, u32, [u64; 3]>,
    next_look_at_calls: Moment,
    readers: HashMap<MapData, u32, Plain<Reader>>,
    pub places: Arc<Mutex<KnownPlaces>>,
}

impl Sweeper {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            open_files: take(ebpf, "OPEN_FILES")?,
            searches: take(ebpf, "SEARCHES")?,
            calls: take(ebpf, "CALLS")?,
            next_look_at_calls: Moment(0),
            readers: take(ebpf, "READERS")?,
            places: Arc::new(Mutex::new(KnownPlaces::take(ebpf)?)),
        })
    }

    /// Makes the kernel report the files that have stayed open and the searches that have stalled.
    /// With `ignore_age`, it reports even those that have just begun. This also makes room in the
    /// map of opens in progress.
    pub fn sweep(&mut self, bpf: &Bpf, now: Moment, ignore_age: bool) {
        bpf.run_for_each("sweep_file", &keys(&self.open_files), ignore_age);
        bpf.run_for_each("sweep_search", &keys(&self.searches), ignore_age);

        if now < self.next_look_at_calls {
            return;
        }
        let calls = keys(&self.calls);
        if calls.is_empty() {
            self.next_look_at_calls = now + IDLE_CALLS_INTERVAL;
        }
        if calls.len() > CALLS_IN_PROGRESS as usize / 2 {
            bpf.run_for_each("sweep_call", &calls, false);
        }
    }

    /// Removes the places that the engine no longer follows. Returns the readers that the engine
    /// still follows, but that the kernel has seen exit.
    pub fn reconcile(&self, bpf: &Bpf, followed: &Followed) -> Vec<u32> {
        let forgotten: Vec<u64> = lock(&self.places)
            .all()
            .take(MAX_KEYS_VISITED)
            .filter(|place| followed.places.binary_search(place).is_err())
            .map(|place| place.0)
            .collect();
        bpf.run_for_each("sweep_place", &forgotten, false);

        let mut exited: HashSet<u32> = followed.readers.iter().copied().collect();
        let mut living = self.readers.keys();
        for _ in 0..MAX_KEYS_VISITED {
            match living.next() {
                Some(Ok(pid)) => {
                    exited.remove(&pid);
                }
                None => return exited.into_iter().collect(),
                Some(Err(_)) => break,
            }
        }
        // An incomplete iteration does not prove that any reader has exited.
        Vec::new()
    }
}

fn keys<K: aya::Pod + Into<u64>, V: aya::Pod>(map: &HashMap<MapData, K, V>) -> Vec<u64> {
    map.keys().take(MAX_KEYS_VISITED).flatten().map(Into::into).collect()
}
