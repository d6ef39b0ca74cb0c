//! The parts of the probes that the parser workers drive from their own threads.

use std::{
    num::NonZeroU32,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
};

use agent_common::parse::{BinaryKey, Site};
use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData, RingBuf},
    programs::{
        ProbeKind, UProbe,
        uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope},
    },
};
use zerocopy::FromBytes;

use super::{
    load::{Plain, take},
    multi::MultiProgram,
};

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
        let program = uprobe_program(loaded)?;
        let multi = MultiProgram::load(ebpf, PROGRAM)
            .inspect_err(|error| tracing::debug!("attaching uprobes one by one: {error:#}"));
        Ok(Self { program, multi: multi.ok(), hits: take(ebpf, "HITS")? })
    }

    /// Attaches at each offset, in order. A probe binds to the file's inode. Without a `pid` it
    /// covers every process that maps that inode, now or later.
    pub fn attach(
        &self,
        file: &Path,
        pid: Option<u32>,
        sites: &[(u64, Site)],
    ) -> Result<Vec<Uprobe>> {
        let points = sites.iter().map(|(offset, site)| (*offset, zerocopy::transmute!(*site)));
        if let Some(multi) = &self.multi {
            let (offsets, cookies): (Vec<u64>, Vec<u64>) = points.unzip();
            let link = multi.attach(file, pid.unwrap_or(0), &offsets, &cookies)?;
            return Ok(vec![Uprobe::Many(link)]);
        }
        // A handle of its own, so that no thread waits for another that hangs here.
        let mut program = uprobe_program(self.program.info()?)?;
        let attach = |(offset, cookie): (u64, u64)| {
            let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
            let scope = pid.and_then(NonZeroU32::new).map(UProbeScope::OneProcess);
            let link = program.attach(point, file, scope.unwrap_or(UProbeScope::AllProcesses))?;
            Ok(Uprobe::One(program.take_link(link)?))
        };
        points.map(attach).collect()
    }

    pub(super) fn second_program(&self) -> Option<BorrowedFd<'_>> {
        self.multi.as_ref().map(MultiProgram::descriptor)
    }

    pub fn hits(&self, slot: u16) -> u64 {
        self.hits.get(&slot.into(), 0).unwrap_or(0)
    }
}

fn uprobe_program(loaded: aya::programs::ProgramInfo) -> Result<UProbe> {
    // SAFETY: both callers pass the parsers' program, which is a uprobe for entries.
    Ok(unsafe { UProbe::from_program_info(loaded, PROGRAM.into(), ProbeKind::Entry) }?)
}

/// Which mappings and forks the kernel announces. A failure to write here only changes that.
pub struct Announcements {
    dull: HashMap<MapData, Plain<BinaryKey>, u8>,
    followed: HashMap<MapData, u32, u64>,
}

impl Announcements {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self { dull: take(ebpf, "DULL_BINARIES")?, followed: take(ebpf, "FOLLOWED_PROCESSES")? })
    }

    pub fn ignore_file(&mut self, key: BinaryKey) {
        let _ = self.dull.insert(Plain(key), 1, 0);
    }

    pub fn follow_forks(&mut self, pid: u32, is_followed: bool) {
        let _ =
            if is_followed { self.followed.insert(pid, 0, 0) } else { self.followed.remove(&pid) };
    }
}

/// The processes whose next exec the kernel reports.
pub struct ExecWatches(HashMap<MapData, u32, u8>);

impl ExecWatches {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        take(ebpf, "PROBED_PROCESSES").map(Self)
    }

    pub fn add(&mut self, pid: u32) -> Result<()> {
        Ok(self.0.insert(pid, 1, 0)?)
    }

    pub fn remove(&mut self, pid: u32) {
        // An exec removes it too.
        let _ = self.0.remove(&pid);
    }
}

/// Those reports.
pub struct Execs(RingBuf<MapData>);

impl Execs {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        take(ebpf, "EXEC_RECORDS").map(Self)
    }

    pub fn next_pid(&mut self) -> Option<u32> {
        u32::read_from_bytes(&self.0.next()?).ok()
    }
}

impl AsFd for Execs {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// All that the parser workers need of the kernel.
pub struct ParserMaps {
    /// `None` where only the Go runtime advice is to be had.
    pub uprobes: Option<Uprobes>,
    pub announcements: Announcements,
    pub exec_watches: ExecWatches,
    pub execs: Execs,
}
