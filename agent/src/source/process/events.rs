//! The kernel's reports of processes that map code, and the maps that filter those reports.

use agent_common::parse::{BinaryKey, BinaryRecord, IGNORED_FOR_GOOD, mapping};
use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use model::{CgroupId, Moment};
use zerocopy::FromBytes;

use crate::{
    linux::clock,
    source::bpf::{Plain, take},
};

/// A report that a process has mapped code, or has been forked from a followed process.
#[derive(Clone)]
pub struct MappingEvent {
    pub pid: u32,
    pub cgroup: CgroupId,
    pub at: Moment,
    /// The files that the process mapped. The list is empty for a fork.
    pub files: Vec<BinaryKey>,
    /// Most such processes exec or exit at once, so this one is inspected only if it lasts.
    pub can_wait: bool,
}

pub fn decode(bytes: &[u8]) -> Option<MappingEvent> {
    let BinaryRecord { key, cgroup, pid, kind } = BinaryRecord::read_from_bytes(bytes).ok()?;
    let files = if kind == mapping::FORK { Vec::new() } else { vec![key] };
    let can_wait = kind != mapping::NEW;
    Some(MappingEvent { pid, cgroup: CgroupId(cgroup), at: clock::now(), files, can_wait })
}

/// Decides which mappings and forks the kernel reports. A failed write only changes which events
/// arrive, so errors are ignored.
pub struct EventFilter {
    ignored_binaries: HashMap<MapData, Plain<BinaryKey>, u64>,
    followed_processes: HashMap<MapData, u32, u64>,
}

impl EventFilter {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            ignored_binaries: take(ebpf, "IGNORED_BINARIES")?,
            followed_processes: take(ebpf, "FOLLOWED_PROCESSES")?,
        })
    }

    /// Stops the reports of mappings of this file.
    pub fn ignore_file(&mut self, key: BinaryKey) {
        let _ = self.ignored_binaries.insert(Plain(key), IGNORED_FOR_GOOD, 0);
    }

    /// Lets the reports of this file wait until a time, unless the file is ignored.
    pub fn defer_file(&mut self, key: BinaryKey, until: Moment) {
        if self.ignored_binaries.get(&Plain(key), 0).ok() != Some(IGNORED_FOR_GOOD) {
            let _ = self.ignored_binaries.insert(Plain(key), until.0, 0);
        }
    }

    /// Sets whether the kernel reports the forks of this process.
    pub fn follow_forks(&mut self, pid: u32, is_followed: bool) {
        if is_followed {
            let _ = self.followed_processes.insert(pid, 0, 0);
        } else {
            let _ = self.followed_processes.remove(&pid);
        }
    }
}
