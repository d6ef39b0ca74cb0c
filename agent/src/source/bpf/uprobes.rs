//! Attaches a program to places in workloads' binaries. Any thread may do this.

use std::{
    num::NonZeroU32,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    programs::{
        ProbeKind, ProgramInfo, UProbe,
        uprobe::{UProbeAttachPoint, UProbeLink, UProbeScope},
    },
};

use super::multi::MultiProgram;

/// One loaded uprobe program.
pub struct Uprobes {
    name: &'static str,
    program: UProbe,
    /// The copy of the program for multi-uprobe links; `None` before Linux 6.6.
    multi: Option<MultiProgram>,
}

/// An attached uprobe, or a group of them. Dropping it detaches them.
#[expect(dead_code, reason = "held for their drops")]
pub enum Uprobe {
    One(UProbeLink),
    Many(OwnedFd),
}

impl Uprobes {
    /// `name` is a uprobe program, and `ebpf` must still hold all its maps.
    pub(super) fn new(ebpf: &Ebpf, name: &'static str) -> Result<Self> {
        let loaded = ebpf.program(name).context("there is no such program")?.info()?;
        let program = uprobe_program(loaded, name)?;
        let multi = MultiProgram::load(ebpf, name)
            .inspect_err(|error| tracing::debug!("attaching uprobes one by one: {error:#}"));
        Ok(Self { name, program, multi: multi.ok() })
    }

    /// Attaches at each point, in order. A point is an offset in the file, and the cookie that the
    /// program gets there.
    ///
    /// A probe binds to the file's inode. Without a `pid` it covers every process that maps that
    /// inode, now or later.
    pub fn attach(
        &self,
        file: &Path,
        pid: Option<u32>,
        points: &[(u64, u64)],
    ) -> Result<Vec<Uprobe>> {
        if let Some(multi) = &self.multi {
            let (offsets, cookies): (Vec<u64>, Vec<u64>) = points.iter().copied().unzip();
            let link = multi.attach(file, pid.unwrap_or(0), &offsets, &cookies)?;
            return Ok(vec![Uprobe::Many(link)]);
        }
        // Each call uses its own handle, so that a thread that hangs here blocks no other thread.
        let mut program = uprobe_program(self.program.info()?, self.name)?;
        let mut links = Vec::new();
        for &(offset, cookie) in points {
            let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
            let scope = match pid.and_then(NonZeroU32::new) {
                Some(pid) => UProbeScope::OneProcess(pid),
                None => UProbeScope::AllProcesses,
            };
            let link = program.attach(point, file, scope)?;
            links.push(Uprobe::One(program.take_link(link)?));
        }
        Ok(links)
    }

    /// The name and descriptor of the second copy of the program, if there is one.
    pub(super) fn multi_program(&self) -> Option<(String, BorrowedFd<'_>)> {
        Some((format!("{}_multi", self.name), self.multi.as_ref()?.descriptor()))
    }
}

fn uprobe_program(loaded: ProgramInfo, name: &'static str) -> Result<UProbe> {
    // SAFETY: both callers pass the program of a `Site::Uprobe`, which is a uprobe for entries.
    Ok(unsafe { UProbe::from_program_info(loaded, name.into(), ProbeKind::Entry) }?)
}
