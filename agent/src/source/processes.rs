//! The largest processes in a cgroup, listed on a thread of its own because a process's `/proc`
//! files can block while it is short of memory.

use std::{
    cmp::Reverse,
    fs,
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

fn largest(folder: PathBuf) -> Vec<ProcessSize> {
    let (mut folders, mut pids) = (vec![folder], Vec::new());
    while let Some(folder) = folders.pop().filter(|_| pids.len() < MAX_PROCESSES) {
        let members = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
        pids.extend(members.lines().filter_map(|pid| pid.parse::<u32>().ok()));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    let resident = |pid: u32| {
        Some(Process::new(pid as i32).ok()?.statm().ok()?.resident).filter(|pages| *pages > 0)
    };
    let mut sizes: Vec<_> = pids
        .into_iter()
        .take(MAX_PROCESSES)
        .filter_map(|pid| Some((Reverse(resident(pid)?), pid)))
        .collect();
    sizes.sort_unstable();
    let described = sizes.into_iter().filter_map(|(Reverse(pages), pid)| {
        let comm = fs::read(format!("/proc/{pid}/comm")).ok()?;
        Some(ProcessSize {
            pid: Some(pid),
            comm: text(comm.strip_suffix(b"\n")?),
            rss_bytes: Bytes(pages * procfs::page_size()),
        })
    });
    described.take(KEPT).collect()
}
