//! Processes, from `/proc`. Reading a process's files can block while it is short of memory, so
//! only workers call these functions.

use std::{
    cmp::Reverse,
    fs,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
};

use model::{Bytes, CgroupId, event::ProcessSize, text};
use procfs::process::Process;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{Pid, PidfdFlags, pidfd_open},
};

/// More than an event lists, since some will be its victims.
const KEPT: usize = 10;

/// The processes at or below a cgroup, each with its own cgroup. `bit` is what ids in this tree
/// carry. `on_progress` is called for each cgroup.
pub fn members(directory: PathBuf, bit: u64, on_progress: impl Fn()) -> Vec<(CgroupId, u32)> {
    let (mut directories, mut members) = (vec![directory], Vec::new());
    while let Some(directory) = directories.pop() {
        on_progress();
        let Ok(id) = directory.metadata().map(|directory| CgroupId(directory.ino() | bit)) else {
            continue;
        };
        let pids = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
        // One outside the agent's PID namespace is listed as 0.
        members.extend(
            pids.lines().filter_map(|pid| Some((id, pid.parse().ok().filter(|pid| *pid != 0)?))),
        );
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        directories.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    members
}

pub fn largest(directory: PathBuf, on_progress: impl Fn()) -> Vec<ProcessSize> {
    let resident = |pid: u32| {
        on_progress();
        Some(Process::new(pid as i32).ok()?.statm().ok()?.resident).filter(|pages| *pages > 0)
    };
    let pids = members(directory, 0, &on_progress).into_iter().map(|(_, pid)| pid);
    let mut sizes: Vec<_> = pids.filter_map(|pid| Some((Reverse(resident(pid)?), pid))).collect();
    sizes.sort_unstable();
    let described = sizes.into_iter().filter_map(|(Reverse(pages), pid)| {
        Some(ProcessSize {
            pid: Some(pid),
            comm: comm(pid)?,
            executable: None,
            rss_bytes: Bytes(pages * procfs::page_size()),
        })
    });
    described.take(KEPT).collect()
}

pub fn comm(pid: u32) -> Option<String> {
    Some(text(fs::read(format!("/proc/{pid}/comm")).ok()?.strip_suffix(b"\n")?))
}

/// `None` once it has ended, even if its parent has yet to notice.
pub fn start_time(pid: u32) -> Option<u64> {
    let stat = Process::new(pid as i32).ok()?.stat().ok()?;
    (stat.state != 'Z' || stat.num_threads > 1).then_some(stat.starttime)
}

pub fn exists(pid: u32) -> bool {
    let pid = Pid::from_raw(pid as i32);
    pid.is_some_and(|pid| {
        rustix::process::getpriority_process(Some(pid)) != Err(rustix::io::Errno::SRCH)
    })
}

/// A descriptor that stands for this process and no later one. `None` if it has gone.
pub fn pidfd(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid as i32)?, PidfdFlags::empty()).ok()
}

pub fn has_ended(pidfd: &impl AsFd) -> bool {
    poll(&mut [PollFd::new(pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}
