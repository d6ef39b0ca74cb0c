//! Deciding when to read each cgroup's memory.
//!
//! A whole sample is dear, so a quiet cgroup gets few and, in between, a glance at its usage.
//! Movement, a stall, a change in `memory.events` or a write to a limit brings the next one forward.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use agent_common::cgroup::V1;
use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use model::{
    Bytes, CgroupId, CpuSample, Fact, Loss, Losses, MemorySample, Moment, Observation, Pace,
    inotify::Resource,
};

use super::{
    controller::Limits,
    cpu::CpuFiles,
    files::{Files, UsageFile},
};
use crate::linux::{
    cgroup::{Mounts, is_absence, under},
    clock,
    inotify::user_limit,
};

const GLANCE: Duration = Duration::from_secs(1);
/// Between samples of a quiet cgroup, and of one whose usage has not changed by a page.
const QUIET: Duration = Duration::from_secs(20);
const STILL: Duration = Duration::from_secs(300);
/// The same, just after a change.
const UNSETTLED: Duration = Duration::from_secs(5);
/// The same, when no write to a limit would be noticed.
const UNWATCHED: Duration = Duration::from_secs(60);
/// Between readings of the throttling of a cgroup that has a quota, and of one that has not run.
const CPU_EVERY: Duration = Duration::from_secs(15);
const CPU_IDLE: Duration = Duration::from_secs(60);
/// A runtime starts a program just after it makes its cgroup, so the first samples come quickly.
const FIRST_GAPS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_millis(400), Duration::from_millis(200)];
/// Usage has moved when it changes by this fraction of itself.
const MOVED: u64 = 128;
/// Sampling gives way to the probes' rings after this long.
const TURN: Duration = Duration::from_millis(100);
/// Workloads that run as root draw on the same inotify watches, so the agent takes this fraction.
const WATCH_SHARE: u64 = 10;
/// The agent's watches outside this file.
const OTHER_WATCHES: usize = 2;

pub struct Sampler {
    mounts: Mounts,
    cgroups: HashMap<CgroupId, Sampled>,
    queue: BTreeSet<(Moment, CgroupId)>,
    /// `None` when the node has no inotify instance to spare.
    inotify: Option<Inotify>,
    watches: HashMap<WatchDescriptor, CgroupId>,
    max_watches: usize,
    losses: Arc<Losses>,
}

struct Sampled {
    files: Files,
    cpu_files: CpuFiles,
    usage_file: Option<UsageFile>,
    /// `None` when they have to be read.
    limits: Option<Limits>,
    cpu: Option<CpuSample>,
    cpu_at: Moment,
    /// Its place in the queue.
    visit_at: Moment,
    sample_at: Moment,
    /// When it is sampled even if it has been still.
    sample_by: Moment,
    usage: Bytes,
    pace: Pace,
    first_gaps_left: usize,
    writes: Option<WatchDescriptor>,
    events: Option<WatchDescriptor>,
}

impl Sampler {
    pub fn new(mounts: Mounts, losses: Arc<Losses>) -> Self {
        let advice = "raise fs.inotify.max_user_instances";
        let inotify = Inotify::init()
            .inspect_err(|error| tracing::warn!("cgroups will be polled: {error}; {advice}"))
            .ok();
        Self {
            mounts,
            cgroups: HashMap::new(),
            queue: BTreeSet::new(),
            inotify,
            watches: HashMap::new(),
            max_watches: ((user_limit(Resource::Watches).unwrap_or(0) / WATCH_SHARE) as usize)
                .saturating_sub(OTHER_WATCHES),
            losses,
        }
    }

    /// A cgroup that `is_new` has only just been made.
    pub fn add(&mut self, id: CgroupId, path: &Path, is_new: bool, now: Moment) {
        let is_v1 = id.0 & V1 != 0;
        // The root's figures are the node's, and on a hybrid host the v2 tree has none.
        if path.parent().is_none() || is_v1 != self.mounts.memory_v1.is_some() {
            return;
        }
        let Some(directory) = self.mounts.directory(id, path) else { return };
        let v2_directory = self.mounts.unified.as_ref().map(|mount| under(mount, path));
        let in_tree = |v1: &Option<PathBuf>| {
            v1.as_ref().or(self.mounts.unified.as_ref()).map(|mount| under(mount, path))
        };
        let cgroup = Sampled {
            cpu_files: CpuFiles {
                cpu: in_tree(&self.mounts.cpu_v1),
                cpuset: in_tree(&self.mounts.cpuset_v1),
            },
            writes: self.watch(id, &directory, WatchMask::CLOSE_WRITE),
            events: None,
            files: if is_v1 { Files::V1 { directory, v2_directory } } else { Files::V2(directory) },
            usage_file: None,
            limits: None,
            cpu: None,
            cpu_at: now,
            visit_at: now,
            sample_at: now,
            sample_by: now,
            usage: Bytes::ZERO,
            pace: Pace::Quiet,
            first_gaps_left: if is_new { FIRST_GAPS.len() } else { 1 },
        };
        self.cgroups.insert(id, cgroup);
        self.queue.insert((now, id));
    }

    pub fn remove(&mut self, id: CgroupId) {
        let Some(cgroup) = self.cgroups.remove(&id) else { return };
        self.queue.remove(&(cgroup.visit_at, id));
        for watch in cgroup.writes.into_iter().chain(cgroup.events) {
            // A successor of the same name may have been given this very watch.
            if let Some(inotify) =
                self.inotify.as_ref().filter(|_| self.watches.get(&watch) == Some(&id))
            {
                self.watches.remove(&watch);
                let _ = inotify.watches().remove(watch);
            }
        }
    }

    /// Makes the cgroup's next visit, at most two seconds away, a whole sample.
    pub fn wake(&mut self, id: CgroupId) {
        if let Some(cgroup) = self.cgroups.get_mut(&id) {
            cgroup.sample_by = cgroup.visit_at;
        }
    }

    /// Samples the cgroup in the next turn.
    pub fn sample_next_turn(&mut self, id: CgroupId) {
        if let Some(cgroup) = self.cgroups.get_mut(&id) {
            self.queue.remove(&(cgroup.visit_at, id));
            (cgroup.visit_at, cgroup.sample_by) = (Moment(0), Moment(0));
            self.queue.insert((Moment(0), id));
        }
    }

    pub fn set_pace(&mut self, id: CgroupId, pace: Pace) {
        let Some(cgroup) = self.cgroups.get_mut(&id) else { return };
        cgroup.pace = pace;
        if pace != Pace::Quiet {
            self.sample_next_turn(id);
        }
    }

    /// Visits the cgroups whose time has come. Returns false if some had to wait for another turn.
    pub fn take_turn(&mut self, now: Moment, out: &mut Vec<Observation>) -> bool {
        self.read_wakes();
        let began = clock::now();
        while let Some(&(_, id)) = self.queue.first().filter(|(due, _)| *due <= now) {
            self.queue.pop_first();
            let before = out.len();
            self.visit(id, now, out);
            // Only a sample takes long enough to be worth a look at the clock.
            if out.len() > before && clock::now() - began > TURN {
                return false;
            }
        }
        true
    }

    fn visit(&mut self, id: CgroupId, now: Moment, out: &mut Vec<Observation>) -> Option<()> {
        let cgroup = self.cgroups.get_mut(&id)?;
        let sample = cgroup.is_due(now).then(|| cgroup.sample(now));
        let is_still = cgroup.sample_at <= now;
        cgroup.visit_at = cgroup.sample_by.min(now + if is_still { 2 * GLANCE } else { GLANCE });
        self.queue.insert((cgroup.visit_at, id));
        let cpu = cgroup.sample_cpu(now).map(|cpu| Observation(now, Fact::Cpu(id, cpu)));
        match sample {
            Some(Ok(sample)) => {
                out.push(Observation(clock::now(), Fact::Memory(id, sample.into())));
                // One-shot, because a cgroup whose page cache sits at the limit has events all the time.
                let needs_waking = cgroup.pace == Pace::Quiet && cgroup.events.is_none();
                // A watch on a limit saves more, so these leave the second half to those.
                let has_room = self.watches.len() < self.max_watches / 2;
                if needs_waking
                    && has_room
                    && let Some(events) = cgroup.files.events()
                {
                    self.cgroups.get_mut(&id)?.events =
                        self.watch(id, &events, WatchMask::MODIFY | WatchMask::ONESHOT);
                }
            }
            Some(Err(error)) if !is_absence(&error) => {
                tracing::debug!("cannot read the memory of cgroup {}: {error}", id.0);
                self.losses.add(Loss::UnreadableCgroup, 1);
            }
            _ => {}
        }
        out.extend(cpu);
        Some(())
    }

    fn watch(&mut self, id: CgroupId, path: &Path, mask: WatchMask) -> Option<WatchDescriptor> {
        if self.watches.len() >= self.max_watches {
            return None;
        }
        let watch = self.inotify.as_ref()?.watches().add(path, mask).ok()?;
        self.watches.insert(watch.clone(), id);
        Some(watch)
    }

    fn read_wakes(&mut self) {
        let mut buffer = [0; 4096];
        while let Some(Ok(events)) =
            self.inotify.as_mut().map(|inotify| inotify.read_events(&mut buffer))
        {
            for event in events {
                if event.mask.contains(EventMask::Q_OVERFLOW) {
                    self.cgroups.values_mut().for_each(Sampled::forget_limits);
                }
                let Some(cgroup) =
                    self.watches.get(&event.wd).and_then(|id| self.cgroups.get_mut(id))
                else {
                    continue;
                };
                if cgroup.events.take_if(|watch| *watch == event.wd).is_some() {
                    self.watches.remove(&event.wd);
                    cgroup.sample_by = cgroup.visit_at;
                } else if event
                    .name
                    .is_some_and(|name| !name.as_encoded_bytes().starts_with(b"cgroup."))
                {
                    cgroup.forget_limits();
                }
            }
        }
    }
}

impl Sampled {
    fn forget_limits(&mut self) {
        (self.limits, self.cpu, self.cpu_at, self.sample_by) =
            (None, None, self.visit_at, self.visit_at);
    }

    fn is_due(&self, now: Moment) -> bool {
        let allowed = if self.sample_at <= now { 0 } else { self.usage.0 / MOVED };
        let has_changed = |usage: Bytes| usage.0.abs_diff(self.usage.0) > allowed;
        self.sample_by <= now || self.glance().is_some_and(has_changed)
    }

    fn glance(&self) -> Option<Bytes> {
        match &self.usage_file {
            Some(usage_file) => usage_file.usage().ok(),
            None => self.limits.and_then(|_| self.files.usage_file().ok()?.usage().ok()),
        }
    }

    fn sample(&mut self, now: Moment) -> io::Result<MemorySample> {
        let first = self.first_gaps_left.checked_sub(1).map(|left| FIRST_GAPS[left]);
        self.first_gaps_left = self.first_gaps_left.saturating_sub(1);
        let (before, sample) = (self.usage, self.read());
        let gap = match (self.pace, &sample) {
            (Pace::Urgent, _) => Duration::from_millis(200),
            (Pace::Close, _) => GLANCE,
            // The memory controller may yet be turned on for it.
            (_, Err(_)) => UNSETTLED,
            // Growth that has stopped, and an average that is falling, have to be seen to.
            (_, Ok(sample)) if sample.usage.0.abs_diff(before.0) > before.0 / MOVED => UNSETTLED,
            (_, Ok(sample)) if sample.pressure.is_some_and(|psi| psi.some_avg10 > 0) => UNSETTLED,
            _ if self.writes.is_none() => UNWATCHED,
            _ => STILL,
        };
        (self.sample_at, self.sample_by) = (now + QUIET, now + gap.min(first.unwrap_or(gap)));
        sample
    }

    fn read(&mut self) -> io::Result<MemorySample> {
        let usage_file = self.usage_file.take().map_or_else(|| self.files.usage_file(), Ok)?;
        let limits = self
            .limits
            .take()
            .filter(|_| self.writes.is_some())
            .map_or_else(|| self.files.limits(), Ok)?;
        let sample = self.files.sample(&usage_file, limits)?;
        self.usage_file = Some(usage_file).filter(UsageFile::may_stay_open);
        (self.limits, self.usage) = (Some(limits), sample.usage);
        Ok(sample)
    }

    fn sample_cpu(&mut self, now: Moment) -> Option<CpuSample> {
        if now < self.cpu_at {
            return None;
        }
        // On cgroup v1 the limits are in other trees, where no write is noticed.
        let is_watched = self.writes.is_some() && matches!(self.files, Files::V2(_));
        let sample = self.cpu_files.sample(self.cpu.filter(|_| is_watched));
        let is_idle = self.cpu.replace(sample) == Some(sample);
        self.cpu_at = now
            + match sample.quota_millicpus {
                _ if self.first_gaps_left > 0 && !is_watched => GLANCE,
                None if is_watched => STILL,
                _ if is_idle && matches!(self.files, Files::V2(_)) => CPU_IDLE,
                _ => CPU_EVERY,
            };
        Some(sample)
    }
}
