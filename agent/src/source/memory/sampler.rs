//! Schedules the readings of each cgroup's memory.
//!
//! A full *sample* is expensive, so a quiet cgroup is sampled rarely. In between, the sampler
//! *visits* the cgroup every second or two, and reads only its usage. The next sample comes sooner
//! after a usage outside its [band](super::band), a stall, a change in `memory.events` or a write to
//! a limit. Inotify reports the last two. [`super::sampled`] has the intervals, and
//! [`super::turnover`] the exception for a page cache that keeps changing.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use agent_common::cgroup::V1;
use inotify::{Event, EventMask, Inotify, WatchDescriptor, WatchMask};
use model::{Bytes, CgroupId, Fact, Loss, Losses, Moment, Observation, Pace, inotify::Resource};

use super::{
    cpu::CpuFiles,
    files::Files,
    sampled::{Sampled, SampledCgroup},
};
use crate::linux::{
    cgroup::{Mounts, is_not_found, under},
    clock,
    inotify::user_limit,
};

/// Sampling pauses after this long, so that the probes' rings can be read.
const MAX_TURN_TIME: Duration = Duration::from_millis(100);
/// The agent uses at most the user's limit on inotify watches divided by this, because workloads
/// that run as root share that limit.
const WATCH_LIMIT_DIVISOR: u64 = 10;
/// How many watches the rest of the agent uses.
const OTHER_WATCHES: usize = 2;

pub struct Sampler {
    /// Without swap, each sample has one file less to read.
    pub node_has_swap: bool,
    mounts: Mounts,
    cgroups: HashMap<CgroupId, SampledCgroup>,
    /// The cgroups to visit at each time. Many share one. An entry is void if its cgroup has another time.
    queue: BTreeMap<Moment, VecDeque<CgroupId>>,
    /// `None` when the node has no inotify instance to spare.
    inotify: Option<Inotify>,
    watches: HashMap<WatchDescriptor, CgroupId>,
    max_watches: usize,
    losses: Arc<Losses>,
}

impl Sampler {
    pub fn new(mounts: Mounts, losses: Arc<Losses>) -> Self {
        let advice = "raise fs.inotify.max_user_instances";
        let inotify = Inotify::init()
            .inspect_err(|error| tracing::warn!("cgroups will be polled: {error}; {advice}"))
            .ok();
        let agent_watches = user_limit(Resource::Watches).unwrap_or(0) / WATCH_LIMIT_DIVISOR;
        Self {
            node_has_swap: true,
            mounts,
            cgroups: HashMap::new(),
            queue: BTreeMap::new(),
            inotify,
            watches: HashMap::new(),
            max_watches: (agent_watches as usize).saturating_sub(OTHER_WATCHES),
            losses,
        }
    }

    /// Starts to sample a cgroup. `is_new` says that the cgroup has only just been created.
    pub fn add(
        &mut self,
        id: CgroupId,
        parent: Option<CgroupId>,
        path: &Path,
        is_new: bool,
        now: Moment,
    ) {
        let is_v1 = id.0 & V1 != 0;
        // The root's figures are the node's, and on a hybrid host the v2 tree has no memory figures.
        if path.parent().is_none() || is_v1 != self.mounts.memory_v1.is_some() {
            return;
        }
        let Some(directory) = self.mounts.directory(id, path) else { return };
        let limits_watch = self.watch(id, &directory, WatchMask::CLOSE_WRITE);

        let v2_directory = self.mounts.unified.as_ref().map(|mount| under(mount, path));
        let controller_directory = |v1_mount: Option<&PathBuf>| match v1_mount {
            Some(mount) => Some(under(mount, path)),
            None => v2_directory.clone(),
        };
        let cpu_files = CpuFiles {
            cpu: controller_directory(self.mounts.cpu_v1.as_ref()),
            cpuset: controller_directory(self.mounts.cpuset_v1.as_ref()),
        };
        let files =
            if is_v1 { Files::V1 { directory, v2_directory } } else { Files::V2(directory) };

        let mut cgroup = SampledCgroup::new(files, cpu_files, is_new, now);
        cgroup.parent = parent;
        cgroup.limits_watch = limits_watch;
        self.cgroups.insert(id, cgroup);
        self.queue.entry(now).or_default().push_back(id);
    }

    pub fn remove(&mut self, id: CgroupId) {
        let Some(cgroup) = self.cgroups.remove(&id) else { return };
        for watch in [cgroup.limits_watch, cgroup.events_watch].into_iter().flatten() {
            // A later cgroup with the same name may have been given the same watch.
            if let Some(inotify) = &self.inotify
                && self.watches.get(&watch) == Some(&id)
            {
                self.watches.remove(&watch);
                let _ = inotify.watches().remove(watch);
            }
        }
    }

    /// Takes in a cgroup's waits for memory, and what was reclaimed for it under any limit.
    pub fn stalled(&mut self, id: CgroupId, reclaimed: Bytes, time: Duration) {
        if let Some(cgroup) = self.cgroups.get_mut(&id)
            && !cgroup.turnover.is_steady()
        {
            cgroup.sample_at_next_visit();
        }
        let mut next = Some(id);
        while let Some(cgroup) = next.and_then(|id| self.cgroups.get_mut(&id)) {
            cgroup.turnover.add(reclaimed, time);
            next = cgroup.parent;
        }
    }

    /// Moves the cgroup to the front of the queue, for a full sample.
    pub fn sample_next_turn(&mut self, id: CgroupId) {
        if let Some(cgroup) = self.cgroups.get_mut(&id) {
            cgroup.visit_at = Moment(0);
            cgroup.sample_at_next_visit();
            self.queue.entry(cgroup.visit_at).or_default().push_back(id);
        }
    }

    pub fn set_pace(&mut self, id: CgroupId, pace: Pace) {
        let Some(cgroup) = self.cgroups.get_mut(&id) else { return };
        cgroup.set_pace(pace);
        if matches!(pace, Pace::Close | Pace::Urgent) {
            self.sample_next_turn(id);
        }
    }

    /// Visits the cgroups that are due. Returns false if it ran out of time.
    pub fn take_turn(&mut self, now: Moment, out: &mut Vec<Observation>) -> bool {
        self.read_inotify_events();
        let began = clock::now();
        while let Some(mut first) = self.queue.first_entry()
            && *first.key() <= now
        {
            let Some(id) = first.get_mut().pop_front() else {
                first.remove();
                continue;
            };
            let (due, before) = (*first.key(), out.len());
            self.visit(id, due, now, out);
            // Only a sample takes long enough to be worth reading the clock for.
            let has_sampled = out.len() > before;
            if has_sampled && clock::now() - began > MAX_TURN_TIME {
                return false;
            }
        }
        true
    }

    /// Takes whichever samples of a cgroup are due, and queues its next visit.
    fn visit(&mut self, id: CgroupId, due: Moment, now: Moment, out: &mut Vec<Observation>) {
        let Some(cgroup) = self.cgroups.get_mut(&id).filter(|cgroup| cgroup.visit_at == due) else {
            return;
        };
        let memory =
            if cgroup.visit(now) { Some(cgroup.sample(now, self.node_has_swap)) } else { None };
        cgroup.visit_at = cgroup.next_visit(now);
        self.queue.entry(cgroup.visit_at).or_default().push_back(id);
        let cpu = cgroup.sample_cpu(now);

        match memory {
            Some(Ok(Sampled { usages, sample })) => {
                if !usages.is_empty() {
                    out.push(Observation(now, Fact::Usages(id, usages)));
                }
                out.push(Observation(clock::now(), Fact::Memory(id, sample.into())));
                self.watch_memory_events(id);
            }
            Some(Err(error)) if !is_not_found(&error) => {
                tracing::debug!("cannot read the memory of cgroup {}: {error}", id.0);
                self.losses.add(Loss::UnreadableCgroup, 1);
            }
            _ => {}
        }
        if let Some(cpu) = cpu {
            out.push(Observation(now, Fact::Cpu(id, cpu)));
        }
    }

    /// Watches `memory.events` of a quiet cgroup, unless it is watched already.
    fn watch_memory_events(&mut self, id: CgroupId) {
        let Some(cgroup) = self.cgroups.get(&id) else { return };
        let needs_watch = cgroup.pace == Pace::Quiet
            && cgroup.events_watch.is_none()
            && !cgroup.turnover.is_reclaiming();
        // A watch on the limits saves more reads, so half of the watches are reserved for those.
        let has_room = self.watches.len() < self.max_watches / 2;
        if !needs_watch || !has_room {
            return;
        }
        let Some(path) = cgroup.files.events() else { return };

        // The watch is one-shot, because a cgroup whose page cache fills its limit has constant events.
        let watch = self.watch(id, &path, WatchMask::MODIFY | WatchMask::ONESHOT);
        if let Some(cgroup) = self.cgroups.get_mut(&id) {
            cgroup.events_watch = watch;
        }
    }

    fn watch(&mut self, id: CgroupId, path: &Path, mask: WatchMask) -> Option<WatchDescriptor> {
        if self.watches.len() >= self.max_watches {
            return None;
        }
        let watch = self.inotify.as_ref()?.watches().add(path, mask).ok()?;
        self.watches.insert(watch.clone(), id);
        Some(watch)
    }

    fn read_inotify_events(&mut self) {
        let mut buffer = [0; 4096];
        while let Some(inotify) = &mut self.inotify
            && let Ok(events) = inotify.read_events(&mut buffer)
        {
            for event in events {
                self.handle_inotify_event(&event);
            }
        }
    }

    fn handle_inotify_event(&mut self, event: &Event<&OsStr>) {
        if event.mask.contains(EventMask::Q_OVERFLOW) {
            // Events were lost, so any limit may have changed.
            for cgroup in self.cgroups.values_mut() {
                cgroup.forget_limits();
            }
        }

        let Some(id) = self.watches.get(&event.wd) else { return };
        let Some(cgroup) = self.cgroups.get_mut(id) else { return };
        if cgroup.events_watch.as_ref() == Some(&event.wd) {
            // The kernel has removed this one-shot watch.
            cgroup.events_watch = None;
            self.watches.remove(&event.wd);
            cgroup.sample_at_next_visit();
        } else if let Some(name) = event.name
            // Files such as `cgroup.procs` are written too, but they hold no memory or CPU limit.
            && !name.as_encoded_bytes().starts_with(b"cgroup.")
        {
            cgroup.forget_limits();
        }
    }
}
