//! The processes that have mapped something of interest.

use std::{collections::HashSet, time::Duration};

use model::{CgroupId, Fact, FairMap, Loss, Moment};

use super::{Shared, go_process, go_process::GoTraits, inspector::Inspector, locate::FileId};
use crate::{
    source::processes,
    worker::{Task, lock},
};

/// A Go process is described once it has lived this long, since few that end sooner need advice.
const DESCRIBE_AFTER: Duration = Duration::from_secs(2);
/// Telling a process from a zombie, or from a later one with its id, takes an expensive read.
const IDENTIFY_INTERVAL: Duration = Duration::from_secs(60);
const MAX_USERS: usize = 8192;

#[derive(Default)]
pub struct Users {
    by_pid: FairMap<u32, User>,
    identified: Moment,
}

pub struct User {
    pub cgroup: CgroupId,
    /// Tells it from a later process with its id.
    pub start_time: u64,
    pub files: HashSet<FileId>,
    /// When it is to be described as a Go process.
    describe: Option<(Moment, GoTraits)>,
}

impl User {
    pub fn new(cgroup: CgroupId, start_time: u64) -> Self {
        Self { cgroup, start_time, files: HashSet::new(), describe: None }
    }

    pub fn describe_soon(&mut self, go: &GoTraits, now: Moment) {
        self.describe = Some((now + DESCRIBE_AFTER, go.clone()));
    }
}

impl Users {
    pub fn take(&mut self, pid: u32) -> Option<User> {
        self.by_pid.remove(&pid)
    }

    /// Returns the process that lost its place, if there were too many.
    pub fn insert(&mut self, pid: u32, user: User) -> Option<u32> {
        self.by_pid.insert(user.cgroup.into(), pid, user);
        self.by_pid.evict_beyond(MAX_USERS).map(|(pid, _)| pid)
    }

    pub fn files(&self) -> HashSet<FileId> {
        self.by_pid.values().flat_map(|user| &user.files).copied().collect()
    }

    pub fn of_any(&self, files: &HashSet<FileId>) -> Vec<(u32, CgroupId)> {
        let users = self.by_pid.iter().filter(|(_, user)| !user.files.is_disjoint(files));
        users.map(|(pid, user)| (*pid, user.cgroup)).collect()
    }
}

pub fn report_evicted(pid: u32, task: &Task<Inspector>) {
    task.lose(Loss::TooManyProcesses, 1);
    task.answer(Fact::ProcessGone(pid));
}

/// Reports the processes that have ended, and describes the Go processes that are due.
pub fn review(shared: &Shared, now: Moment, task: &Task<Inspector>) {
    let mut users = lock(&shared.users);
    let is_thorough = now - users.identified >= IDENTIFY_INTERVAL;
    if is_thorough {
        users.identified = now;
    }
    let mut to_read = Vec::new();
    let mut gone = Vec::new();
    for (&pid, user) in users.by_pid.range_mut(..) {
        let go = user.describe.take_if(|(at, _)| *at <= now).map(|(_, go)| go);
        if !processes::exists(pid) {
            gone.push(pid);
        } else if is_thorough || go.is_some() {
            to_read.push((pid, user.cgroup, user.start_time, go));
        }
    }
    // A process's files in /proc can hang, so they are read without the lock.
    drop(users);
    for (pid, cgroup, start_time, go) in to_read {
        task.charge(cgroup.into());
        if !task.begin(format_args!("process {pid}")) {
            continue;
        }
        if processes::start_time(pid) != Some(start_time) {
            gone.push(pid);
        } else if let Some(process) = go.and_then(|go| go_process::describe(pid, cgroup, &go)) {
            task.answer(Fact::GoProcess(process.into()));
        }
    }
    // A thread that has been replaced cannot answer, so it leaves these to its successor.
    if task.progress() {
        for pid in gone {
            lock(&shared.users).take(pid);
            task.answer(Fact::ProcessGone(pid));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_with_too_many_processes_loses_only_its_own() {
        let mut users = Users::default();
        let mut add = |cgroup, pid| users.insert(pid, User::new(CgroupId(cgroup), 0));
        assert_eq!(add(1, 100_000), None);
        assert_eq!((1..=MAX_USERS as u32).filter_map(|pid| add(2, pid)).count(), 1);
        assert!(add(1, 100_001).is_some_and(|evicted| evicted < 100_000));
    }
}
