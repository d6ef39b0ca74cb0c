//! The maps that the parser workers use from their own threads.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{Array, HashMap, MapData, RingBuf},
};
use zerocopy::FromBytes;

use crate::source::bpf::take;

/// How often each probed function has been hit, indexed by its slot.
pub struct Hits(Array<MapData, u64>);

impl Hits {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        take(ebpf, "HITS").map(Self)
    }

    pub fn of(&self, slot: u16) -> u64 {
        self.0.get(&slot.into(), 0).unwrap_or(0)
    }
}

/// The processes whose next exec the kernel reports.
pub struct ExecWatches(HashMap<MapData, u32, u8>);

impl ExecWatches {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        take(ebpf, "PROBED_PROCESSES").map(Self)
    }

    pub fn add(&mut self, pid: u32) -> Result<()> {
        Ok(self.0.insert(pid, 1, 0)?)
    }

    pub fn remove(&mut self, pid: u32) {
        // The entry may be gone already, because an exec removes it too.
        let _ = self.0.remove(&pid);
    }
}

/// The kernel's reports of the execs that [`ExecWatches`] asks for.
pub struct Execs(RingBuf<MapData>);

impl Execs {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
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
