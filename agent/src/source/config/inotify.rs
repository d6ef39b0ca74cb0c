//! Counting inotify instances and watches in `/proc`, for the processes that the probes point to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use model::{
    self, CgroupId, Fact, FairMap, Loss,
    inotify::{Census, Holder, Refusal, Resource, Usage},
};

use crate::{
    linux::{inotify::user_limit, processes, users},
    worker::{Spec, Task, Work},
};

/// The probes are silent for a second after each record, so a count waits that out.
const DELAY: Duration = Duration::from_millis(1100);
/// No probe tells of a close.
const RECOUNT: Duration = Duration::from_secs(15);
/// Counting rests this many times as long as it took.
const REST: u32 = 200;
/// The kernel formats every watch several times over. So a process with this many, as the agent is,
/// is left for a while in proportion, unless someone is refused.
const MANY: u64 = 100;
const REST_FOR_EACH: Duration = Duration::from_millis(100);
const MAX_REST: Duration = Duration::from_secs(120);
const MAX_HOLDERS: usize = 4096;

/// A process has asked for an instance or a watch.
pub struct InotifyCall {
    pub request: Refusal,
    pub was_refused: bool,
}

impl InotifyCall {
    pub fn holder(&self) -> model::Holder {
        self.request.process.cgroup.map_or(model::Holder::NODE, Into::into)
    }
}

pub struct Counter {
    /// The watched cgroups' directories. With none, only refusals are passed on.
    roots: Option<Vec<(PathBuf, u64)>>,
    is_scanned: bool,
    holders: Holders,
    /// By serial number.
    refusals: FairMap<u64, Refusal>,
    refused: u64,
    last_census: Option<Census>,
    due: Instant,
    /// When it may count again.
    rested: Instant,
    recounted: Instant,
}

#[derive(Default)]
struct Holders {
    /// By process, with its instances' descriptors.
    known: FairMap<u32, (Holder, Vec<u32>)>,
    /// The processes whose descriptors must be listed again.
    to_list: BTreeMap<u32, CgroupId>,
    to_recount: BTreeSet<u32>,
    /// Those with many watches, and when they may be counted again.
    resting: BTreeMap<u32, Instant>,
}

impl Counter {
    pub fn new(roots: Option<Vec<(PathBuf, u64)>>) -> Self {
        let now = Instant::now();
        Self {
            roots,
            is_scanned: false,
            holders: Holders::default(),
            refusals: FairMap::default(),
            refused: 0,
            last_census: None,
            due: now,
            rested: now,
            recounted: now,
        }
    }
}

impl Work for Counter {
    type Job = InotifyCall;
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "inotify",
        queue: 1024,
        timeout: Duration::from_secs(10),
        queue_full: Loss::InotifyQueueFull,
        timed_out: Some(Loss::InotifyTimedOut),
    };

    fn run(&mut self, asked: InotifyCall, task: &Task<Self>) {
        self.holders.note(&asked.request);
        self.due = self.due.min(self.rested.max(Instant::now() + DELAY));
        if asked.was_refused {
            // The holders may not live long.
            self.due = self.due.min(self.recounted + DELAY);
            self.refused += 1;
            self.refusals.insert(asked.holder(), self.refused, asked.request);
            if self.refusals.evict_beyond(MAX_HOLDERS).is_some() {
                task.lose(Loss::TooManyInotifyUsers, 1);
            }
        }
    }

    fn next_wake(&self) -> Option<Instant> {
        Some(self.due)
    }

    fn wake(&mut self, task: &Task<Self>) {
        if !std::mem::replace(&mut self.is_scanned, true) {
            for (directory, bit) in self.roots.iter().flatten() {
                for (cgroup, pid) in
                    processes::members(directory.clone(), *bit, || _ = task.progress())
                {
                    self.holders.to_list.entry(pid).or_insert(cgroup);
                }
            }
        }
        let began = Instant::now();
        let holders = &mut self.holders;
        if !self.refusals.is_empty() || began - self.recounted >= RECOUNT {
            holders.to_recount.extend(holders.known.iter().map(|(pid, _)| *pid));
            self.recounted = began;
        }
        holders.resting.retain(|_, until| began < *until && self.refusals.is_empty());
        let census = if self.roots.is_some() { holders.census(task) } else { None };
        if census != self.last_census {
            census.iter().for_each(|census| task.answer(Fact::Inotify(census.clone().into())));
            self.last_census = census;
        }
        holders.to_list.clear();
        holders.to_recount.clear();
        for (_, refusal) in self.refusals.extract(.., |_, _| true) {
            task.answer(Fact::InotifyRefused(refusal.into()));
        }
        self.rested = Instant::now() + (began.elapsed() * REST).min(RECOUNT);
        self.due = self.rested.max(self.recounted + RECOUNT);
    }

    fn successor(&self) -> Option<Self> {
        Some(Self::new(self.roots.clone()))
    }
}

impl Holders {
    fn note(&mut self, Refusal { process, resource, .. }: &Refusal) {
        let Some((pid, cgroup)) = process.pid.zip(process.cgroup) else { return };
        if *resource == Resource::Watches && self.known.contains_key(&pid) {
            self.to_recount.insert(pid);
        } else {
            self.to_list.insert(pid, cgroup);
        }
    }

    fn census(&mut self, task: &Task<Counter>) -> Option<Census> {
        let may_read = |pid: u32, cgroup: CgroupId| {
            task.charge(cgroup.into());
            task.begin(format_args!("process {pid}"))
        };
        for (&pid, &cgroup) in &self.to_list {
            if !may_read(pid, cgroup) {
                continue;
            }
            let fds = instances(pid);
            if !fds.is_empty()
                && let Some(holder) = describe(pid, cgroup)
            {
                self.known.insert(cgroup.into(), pid, (holder, fds));
                self.resting.remove(&pid);
                self.to_recount.insert(pid);
                if self.known.evict_beyond(MAX_HOLDERS).is_some() {
                    task.lose(Loss::TooManyInotifyUsers, 1);
                }
            }
        }
        self.known.retain(|pid, (holder, fds)| {
            let is_due = self.to_recount.contains(pid) && !self.resting.contains_key(pid);
            if is_due && may_read(*pid, holder.cgroup) {
                fds.retain(|fd| is_instance(&format!("/proc/{pid}/fd/{fd}")));
                let watches = fds.iter().map(|fd| watches(*pid, *fd)).sum();
                holder.usage = Usage { instances: fds.len() as u64, watches };
                if watches >= MANY {
                    self.resting.insert(
                        *pid,
                        Instant::now() + MAX_REST.min(REST_FOR_EACH * watches as u32),
                    );
                }
            }
            !fds.is_empty()
        });
        Some(Census {
            limits: Usage {
                instances: user_limit(Resource::Instances)?,
                watches: user_limit(Resource::Watches)?,
            },
            holders: self.known.values().map(|(holder, _)| holder.clone()).collect(),
        })
    }
}

fn describe(pid: u32, cgroup: CgroupId) -> Option<Holder> {
    let uid = users::charged_user(pid)?;
    Some(Holder { pid, comm: processes::comm(pid)?, cgroup, uid, usage: Usage::default() })
}

fn is_instance(descriptor: &(impl AsRef<Path> + ?Sized)) -> bool {
    fs::read_link(descriptor).is_ok_and(|target| target == Path::new("anon_inode:inotify"))
}

fn instances(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    entries
        .filter(|entry| is_instance(&entry.path()))
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

fn watches(pid: u32, fd: u32) -> u64 {
    let Ok(info) = File::open(format!("/proc/{pid}/fdinfo/{fd}")) else { return 0 };
    BufReader::new(info)
        .lines()
        .map_while(Result::ok)
        .filter(|line| line.starts_with("inotify "))
        .count() as u64
}
