//! The parts that records of several kinds have.

use agent_common::EXECUTABLE_LEN;
use model::{CgroupId, Process, text};

pub fn process(process: &agent_common::Process) -> Process {
    let (comm, executable) = (until_nul(&process.comm), until_nul(&process.executable));
    let is_whole = (1..EXECUTABLE_LEN - 1).contains(&executable.len());
    Process {
        pid: (process.pid != 0).then_some(process.pid),
        thread: process.thread,
        comm: text(comm),
        executable: (is_whole && executable != comm).then(|| text(executable)),
        cgroup: cgroup(process.cgroup),
    }
}

/// The probes write 0 for "no cgroup".
pub fn cgroup(id: u64) -> Option<CgroupId> {
    (id != 0).then_some(CgroupId(id))
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}
