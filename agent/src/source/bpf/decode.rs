//! Decodes the fields that several kinds of record have in common.

use agent_common::EXECUTABLE_LEN;
use model::{CgroupId, Process, text};

pub fn process(process: &agent_common::Process) -> Process {
    let comm = until_nul(&process.comm);
    let executable = until_nul(&process.executable);
    // A name that fills its buffer may be truncated.
    let is_whole = (1..EXECUTABLE_LEN - 1).contains(&executable.len());
    Process {
        pid: if process.pid == 0 { None } else { Some(process.pid) },
        thread: process.thread,
        comm: text(comm),
        executable: if is_whole && executable != comm { Some(text(executable)) } else { None },
        cgroup: cgroup(process.cgroup),
    }
}

/// The probes write 0 for "no cgroup".
pub fn cgroup(id: u64) -> Option<CgroupId> {
    if id == 0 { None } else { Some(CgroupId(id)) }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}
