//! The parts of the probes that the parser worker drives from its own thread.

use std::{
    os::fd::{OwnedFd, RawFd},
    path::Path,
    thread,
};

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

use super::{
    load::{Plain, take},
    multi::MultiProgram,
};

/// Detaching a probe waits out the kernel's grace periods, and threads can wait together.
const DETACHING_THREADS: usize = 32;

const PROGRAM: &str = "parser_site";

pub struct Uprobes {
    program: UProbe,
    /// `None` before Linux 6.6.
    multi: Option<MultiProgram>,
    hits: Array<MapData, u64>,
}

/// Detached when dropped.
#[expect(dead_code, reason = "held for their drops")]
pub enum Uprobe {
    One(UProbeLink),
    Many(OwnedFd),
}

impl Uprobes {
    /// Comes before any other map is taken from `ebpf`.
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let loaded = ebpf.program(PROGRAM).context("there is no parser program")?.info()?;
        // SAFETY: that program is a uprobe for entries.
        let program =
            unsafe { UProbe::from_program_info(loaded, PROGRAM.into(), ProbeKind::Entry) }?;
        let multi = MultiProgram::load(ebpf, PROGRAM)
            .inspect_err(|error| tracing::debug!("attaching uprobes one by one: {error:#}"));
        Ok(Self { program, multi: multi.ok(), hits: take(ebpf, "HITS")? })
    }

    /// Attaches at each offset, in order. A probe binds to the file's inode, and so covers every
    /// process that maps it.
    pub fn attach(&mut self, file: &Path, sites: &[(u64, Site)]) -> Result<Vec<Uprobe>> {
        let points = sites.iter().map(|(offset, site)| (*offset, zerocopy::transmute!(*site)));
        if let Some(multi) = &self.multi {
            let (offsets, cookies): (Vec<u64>, Vec<u64>) = points.unzip();
            return Ok(vec![Uprobe::Many(multi.attach(file, &offsets, &cookies)?)]);
        }
        let attach = |(offset, cookie): (u64, u64)| {
            let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
            let link = self.program.attach(point, file, UProbeScope::AllProcesses)?;
            Ok(Uprobe::One(self.program.take_link(link)?))
        };
        points.map(attach).collect()
    }

    pub(super) fn second_program(&self) -> Option<RawFd> {
        self.multi.as_ref().map(MultiProgram::descriptor)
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
