//! The parts of the probes that the parser worker drives from its own thread.

use std::{path::Path, thread};

use agent_common::parse::{BinaryKey, Site};
use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData},
    programs::{
        ProbeKind, UProbe,
        uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope},
    },
};

use super::load::{Plain, take};

/// Detaching a probe waits out the kernel's grace periods, and threads can wait together.
const DETACHING_THREADS: usize = 32;

pub struct Uprobes {
    program: UProbe,
    hits: Array<MapData, u64>,
}

/// Detached when dropped.
pub struct Uprobe(#[expect(dead_code, reason = "held for its drop")] UProbeLink);

impl Uprobes {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let loaded = ebpf.program("parser_site").context("there is no parser program")?.info()?;
        // SAFETY: that program is a uprobe for entries.
        let program =
            unsafe { UProbe::from_program_info(loaded, "parser_site".into(), ProbeKind::Entry) }?;
        Ok(Self { program, hits: take(ebpf, "HITS")? })
    }

    /// The probe binds to the file's inode, and so covers every process that maps it.
    pub fn attach(&mut self, file: &Path, offset: u64, site: Site) -> Result<Uprobe> {
        let point =
            UProbeAttachPoint { location: offset.into(), cookie: Some(zerocopy::transmute!(site)) };
        let link = self.program.attach(point, file, UProbeScope::AllProcesses)?;
        Ok(Uprobe(self.program.take_link(link)?))
    }

    pub fn hits(&self, slot: u16) -> u64 {
        self.hits.get(&slot.into(), 0).unwrap_or(0)
    }
}

impl Uprobe {
    pub fn detach_all(mut probes: Vec<Self>) {
        let share = probes.len().div_ceil(DETACHING_THREADS);
        thread::scope(|scope| {
            while !probes.is_empty() {
                let some = probes.split_off(probes.len().saturating_sub(share));
                scope.spawn(move || drop(some));
            }
        });
    }
}

/// The files whose mappings the kernel need not announce.
pub struct DullBinaries(HashMap<MapData, Plain<BinaryKey>, u8>);

impl DullBinaries {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        take(ebpf, "DULL_BINARIES").map(Self)
    }

    pub fn insert(&mut self, key: BinaryKey) {
        // The map evicts to make room, and a failure only means hearing of the file again.
        let _ = self.0.insert(Plain(key), 1, 0);
    }
}
