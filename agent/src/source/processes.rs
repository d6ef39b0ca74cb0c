//! Processes, from `/proc`. Its files can block while their process is short of memory, so the
//! thread that reads events asks a [`Lister`].

use std::{
    cmp::Reverse,
    fs,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::mpsc::{Receiver, SyncSender, channel, sync_channel},
    thread,
};

use procfs::process::Process;

use crate::model::{Bytes, CgroupId, Fact, event::ProcessSize, text};

const MAX_PROCESSES: usize = 4096;
/// More than an event lists, since some will be its victims.
const KEPT: usize = 10;

pub struct Lister {
    questions: SyncSender<(CgroupId, PathBuf)>,
    answers: Receiver<Fact>,
}

impl Lister {
    pub fn start() -> Self {
        let (questions, asked) = sync_channel(16);
        let (answer, answers) = channel();
        thread::spawn(move || {
            asked
                .iter()
                .try_for_each(|(id, folder)| answer.send(Fact::Processes(id, largest(folder))))
        });
        Self { questions, answers }
    }

    /// While the thread is stuck the question goes unanswered, and the kill lists only victims.
    pub fn ask(&self, id: CgroupId, folder: PathBuf) {
        let _ = self.questions.try_send((id, folder));
    }

    pub fn answers(&self) -> impl Iterator<Item = Fact> {
        self.answers.try_iter()
    }
}

/// The processes at or below a cgroup, each with its own cgroup. `bit` is what ids in this tree
/// carry.
pub fn members(folder: PathBuf, bit: u64) -> Vec<(CgroupId, u32)> {
    let (mut folders, mut members) = (vec![folder], Vec::new());
    while let Some(folder) = folders.pop() {
        let Ok(id) = folder.metadata().map(|folder| CgroupId(folder.ino() | bit)) else { continue };
        let pids = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        // One outside the agent's PID namespace is listed as 0.
        members.extend(
            pids.lines().filter_map(|pid| Some((id, pid.parse().ok().filter(|pid| *pid != 0)?))),
        );
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    members
}

pub fn largest(folder: PathBuf) -> Vec<ProcessSize> {
    let resident = |pid: u32| {
        Some(Process::new(pid as i32).ok()?.statm().ok()?.resident).filter(|pages| *pages > 0)
    };
    let pids = members(folder, 0).into_iter().map(|(_, pid)| pid).take(MAX_PROCESSES);
    let mut sizes: Vec<_> = pids.filter_map(|pid| Some((Reverse(resident(pid)?), pid))).collect();
    sizes.sort_unstable();
    let described = sizes.into_iter().filter_map(|(Reverse(pages), pid)| {
        Some(ProcessSize {
            pid: Some(pid),
            comm: comm(pid)?,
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
    let pid = rustix::process::Pid::from_raw(pid as i32);
    pid.is_some_and(|pid| {
        rustix::process::getpriority_process(Some(pid)) != Err(rustix::io::Errno::SRCH)
    })
}
