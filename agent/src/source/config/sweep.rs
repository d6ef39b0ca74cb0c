//! Clearing out of the probes' maps what no hook will ever end.
//!
//! Each removal is made by a small program that the agent runs, since only a program can update a
//! cgroup's share without a race.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use agent_common::{
    change::Reader,
    load::{CALLS_IN_PROGRESS, LoadRecord},
};
use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use model::Followed;

use super::places::KnownPlaces;
use crate::{
    source::bpf::{Bpf, Plain, take},
    worker::lock,
};

/// A key that vanishes under a walk restarts it, so each walk needs a bound.
const MAX_WALK: usize = 32_768;

pub struct Sweeper {
    open_files: HashMap<MapData, u64, Plain<LoadRecord>>,
    searches: HashMap<MapData, u32, Plain<LoadRecord>>,
    calls: HashMap<MapData, u32, [u64; 3]>,
    readers: HashMap<MapData, u32, Plain<Reader>>,
    pub places: Arc<Mutex<KnownPlaces>>,
}

impl Sweeper {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            open_files: take(ebpf, "OPEN_FILES")?,
            searches: take(ebpf, "SEARCHES")?,
            calls: take(ebpf, "CALLS")?,
            readers: take(ebpf, "READERS")?,
            places: Arc::new(Mutex::new(KnownPlaces::take(ebpf)?)),
        })
    }

    /// Has the kernel report the files that have stayed open and the searches that have stalled;
    /// with `all`, however young they are. It also makes room among the opens in progress.
    pub fn sweep(&self, bpf: &Bpf, all: bool) {
        bpf.run_for_each("sweep_file", &keys(&self.open_files), all);
        bpf.run_for_each("sweep_search", &keys(&self.searches), all);
        let calls = keys(&self.calls);
        if calls.len() > CALLS_IN_PROGRESS as usize / 2 {
            bpf.run_for_each("sweep_call", &calls, false);
        }
    }

    /// Forgets the places that the engine has, and returns its readers that the kernel saw exit.
    pub fn reconcile(&self, bpf: &Bpf, followed: &Followed) -> Vec<u32> {
        let forgotten: Vec<u64> = lock(&self.places)
            .all()
            .take(MAX_WALK)
            .filter(|place| followed.places.binary_search(place).is_err())
            .map(|place| place.0)
            .collect();
        bpf.run_for_each("sweep_place", &forgotten, false);

        let mut gone: HashSet<u32> = followed.readers.iter().copied().collect();
        let mut living = self.readers.iter();
        for _ in 0..MAX_WALK {
            match living.next() {
                Some(Ok((_, Plain(reader)))) => _ = gone.remove(&(reader.pid as u32)),
                None => return gone.into_iter().collect(),
                Some(Err(_)) => break,
            }
        }
        // A walk that was cut short proves nobody gone.
        Vec::new()
    }
}

fn keys<K: aya::Pod + Into<u64>, V: aya::Pod>(map: &HashMap<MapData, K, V>) -> Vec<u64> {
    map.keys().take(MAX_WALK).flatten().map(Into::into).collect()
}
