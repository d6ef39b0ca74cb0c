//! Counting inotify instances and watches in `/proc`, for the processes that the probes point to.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, Sender, SyncSender, channel, sync_channel},
    },
    thread,
    time::{Duration, Instant},
};

use super::processes;
use crate::model::{
    CgroupId, Fact, Loss, Losses,
    inotify::{Census, Holder, Refusal, Resource, Usage},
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
pub struct Asked {
    pub request: Refusal,
    pub was_refused: bool,
}

pub struct Counter {
    asked: SyncSender<Asked>,
    facts: Receiver<Fact>,
    losses: Arc<Losses>,
}

impl Counter {
    /// `roots` are the watched cgroups' folders. With none, only refusals are passed on.
    pub fn start(roots: Option<Vec<(PathBuf, u64)>>, losses: Arc<Losses>) -> Self {
        let ((asked, to_count), (tell, facts)) = (sync_channel(1024), channel());
        thread::spawn(move || count(roots, &to_count, &tell));
        Self { asked, facts, losses }
    }

    pub fn tell(&self, asked: Asked) {
        if self.asked.try_send(asked).is_err() {
            self.losses.add(Loss::InotifyQueueFull, 1);
        }
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.facts.try_iter()
    }
}

#[derive(Default)]
struct Holders {
    /// By process, with its instances' descriptors.
    known: BTreeMap<u32, (Holder, Vec<u32>)>,
    /// The processes whose descriptors must be listed again.
    to_list: BTreeMap<u32, CgroupId>,
    to_recount: BTreeSet<u32>,
    /// Those with many watches, and when they may be counted again.
    resting: BTreeMap<u32, Instant>,
}

fn count(roots: Option<Vec<(PathBuf, u64)>>, asked: &Receiver<Asked>, tell: &Sender<Fact>) {
    let (can_look, mut holders, mut last) = (roots.is_some(), Holders::default(), None);
    let members =
        roots.into_iter().flatten().flat_map(|(folder, bit)| processes::members(folder, bit));
    members.for_each(|(cgroup, pid)| _ = holders.to_list.entry(pid).or_insert(cgroup));
    let (mut due, mut rested, mut recounted) = (Instant::now(), Instant::now(), Instant::now());
    let mut refusals = Vec::new();
    loop {
        match asked.recv_timeout(due.saturating_duration_since(Instant::now())) {
            Ok(Asked { request, was_refused }) => {
                holders.note(&request);
                due = due.min(rested.max(Instant::now() + DELAY));
                if was_refused && refusals.len() < MAX_HOLDERS {
                    // The holders may not live long.
                    due = due.min(recounted + DELAY);
                    refusals.push(request);
                }
                if Instant::now() < due {
                    continue;
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }

        let began = Instant::now();
        if !refusals.is_empty() || began - recounted >= RECOUNT {
            holders.to_recount.extend(holders.known.keys());
            recounted = began;
        }
        holders.resting.retain(|_, until| began < *until && refusals.is_empty());
        let census = can_look.then(|| holders.census()).flatten();
        if census != last {
            census.iter().for_each(|census| _ = tell.send(Fact::Inotify(census.clone().into())));
            last = census;
        }
        (holders.to_list, holders.to_recount) = Default::default();
        refusals.drain(..).for_each(|refusal| _ = tell.send(Fact::InotifyRefused(refusal.into())));
        rested = Instant::now() + (began.elapsed() * REST).min(RECOUNT);
        due = rested.max(recounted + RECOUNT);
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

    fn census(&mut self) -> Option<Census> {
        for (&pid, &cgroup) in &self.to_list {
            let fds = instances(pid);
            if !fds.is_empty() && self.known.len() < MAX_HOLDERS {
                self.known.extend(describe(pid, cgroup).map(|holder| (pid, (holder, fds))));
                self.resting.remove(&pid);
                self.to_recount.insert(pid);
            }
        }
        self.known.retain(|pid, (holder, fds)| {
            if self.to_recount.contains(pid) && !self.resting.contains_key(pid) {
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
        let limit = |name| {
            fs::read_to_string(format!("/proc/sys/fs/inotify/max_user_{name}"))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        Some(Census {
            limits: Usage { instances: limit("instances")?, watches: limit("watches")? },
            holders: self.known.values().map(|(holder, _)| holder.clone()).collect(),
        })
    }
}

fn describe(pid: u32, cgroup: CgroupId) -> Option<Holder> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let uid = String::from_utf8_lossy(&status)
        .split_once("\nUid:")?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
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
