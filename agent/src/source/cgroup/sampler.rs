//! Deciding when to read each cgroup's memory.
//!
//! A whole sample is dear, so a quiet cgroup gets one every few seconds and, in between, a glance
//! at its usage. Movement, a stall or a change in `memory.events` brings the next sample forward.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use agent_common::cgroup::V1;
use inotify::{Inotify, WatchDescriptor, WatchMask};
use rustix::io::Errno;

use super::{Mounts, cpu::CpuFiles, files::Files, mounts::under};
use crate::{
    model::{Bytes, CgroupId, Fact, Loss, Losses, Moment, Observation, Pace},
    source::clock,
};

const CPU_EVERY: Duration = Duration::from_secs(5);
const GLANCE: Duration = Duration::from_secs(1);
/// A runtime sets a cgroup's limits just after it makes it, so the first samples come quickly.
const FIRST_GAPS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_millis(400), Duration::from_millis(200)];
/// Usage has moved when it changes by this fraction of itself.
const MOVED: u64 = 128;
/// Sampling gives way to the probes' rings after this long.
const TURN: Duration = Duration::from_millis(100);

pub struct Sampler {
    mounts: Mounts,
    cgroups: HashMap<CgroupId, Sampled>,
    queue: BTreeSet<(Moment, CgroupId)>,
    /// `None` when the node has no inotify instance to spare.
    inotify: Option<Inotify>,
    watches: HashMap<WatchDescriptor, CgroupId>,
    losses: Arc<Losses>,
}

struct Sampled {
    files: Files,
    cpu_files: CpuFiles,
    cpu_at: Moment,
    /// Its place in the queue.
    visit_at: Moment,
    sample_at: Moment,
    usage: Bytes,
    pace: Pace,
    first_gaps_left: usize,
    watch: Option<WatchDescriptor>,
}

impl Sampler {
    pub fn new(mounts: Mounts, losses: Arc<Losses>) -> Self {
        let inotify = Inotify::init()
            .inspect_err(|error| tracing::warn!("memory.events cannot wake the sampler: {error}; raise fs.inotify.max_user_instances"))
            .ok();
        Self {
            mounts,
            cgroups: HashMap::new(),
            queue: BTreeSet::new(),
            inotify,
            watches: HashMap::new(),
            losses,
        }
    }

    pub fn add(&mut self, id: CgroupId, path: &Path, now: Moment) {
        let is_v1 = id.0 & V1 != 0;
        // The root's figures are the node's, and on a hybrid host the v2 tree has none.
        if path.parent().is_none() || is_v1 != self.mounts.memory_v1.is_some() {
            return;
        }
        let Some(folder) = self.mounts.folder(id, path) else { return };
        let twin = self.mounts.unified.as_ref().map(|mount| under(mount, path));
        let in_tree = |v1: &Option<PathBuf>| {
            v1.as_ref().or(self.mounts.unified.as_ref()).map(|mount| under(mount, path))
        };
        let cpu_files =
            CpuFiles { cpu: in_tree(&self.mounts.cpu_v1), cpuset: in_tree(&self.mounts.cpuset_v1) };
        let files = if is_v1 { Files::V1 { folder, twin } } else { Files::V2(folder) };
        let first_gaps_left = FIRST_GAPS.len();
        self.cgroups.insert(
            id,
            Sampled {
                files,
                cpu_files,
                cpu_at: now,
                visit_at: now,
                sample_at: now,
                usage: Bytes::ZERO,
                pace: Pace::Quiet,
                first_gaps_left,
                watch: None,
            },
        );
        self.queue.insert((now, id));
    }

    pub fn remove(&mut self, id: CgroupId) {
        let Some(cgroup) = self.cgroups.remove(&id) else { return };
        self.queue.remove(&(cgroup.visit_at, id));
        if let Some((watch, inotify)) = cgroup.watch.zip(self.inotify.as_ref()) {
            self.watches.remove(&watch);
            let _ = inotify.watches().remove(watch);
        }
    }

    /// Makes the cgroup's next visit, at most a second away, a whole sample.
    pub fn wake(&mut self, id: CgroupId) {
        if let Some(cgroup) = self.cgroups.get_mut(&id) {
            cgroup.sample_at = cgroup.visit_at;
        }
    }

    /// Samples the cgroup in the next turn.
    pub fn hurry(&mut self, id: CgroupId) {
        if let Some(cgroup) = self.cgroups.get_mut(&id) {
            self.queue.remove(&(cgroup.visit_at, id));
            (cgroup.visit_at, cgroup.sample_at) = (Moment(0), Moment(0));
            self.queue.insert((Moment(0), id));
        }
    }

    pub fn set_pace(&mut self, id: CgroupId, pace: Pace) {
        let Some(cgroup) = self.cgroups.get_mut(&id) else { return };
        cgroup.pace = pace;
        if pace != Pace::Quiet {
            self.hurry(id);
        }
    }

    /// Visits the cgroups whose time has come. Returns false if some had to wait for another turn.
    pub fn take_turn(&mut self, now: Moment, out: &mut Vec<Observation>) -> bool {
        self.read_wakes();
        let began = clock::now();
        while let Some(&(_, id)) = self.queue.first().filter(|(due, _)| *due <= now) {
            if clock::now() - began > TURN {
                return false;
            }
            self.queue.pop_first();
            out.extend(self.visit(id, now));
            out.extend(self.visit_cpu(id, now));
        }
        true
    }

    fn visit(&mut self, id: CgroupId, now: Moment) -> Option<Observation> {
        let cgroup = self.cgroups.get_mut(&id)?;
        let has_moved = |usage: Bytes| usage.0.abs_diff(cgroup.usage.0) > cgroup.usage.0 / MOVED;
        let sample =
            (cgroup.sample_at <= now || cgroup.files.usage().is_ok_and(has_moved)).then(|| {
                cgroup.sample_at = now + cgroup.next_gap();
                cgroup.files.sample()
            });
        cgroup.visit_at = cgroup.sample_at.min(now + GLANCE);
        self.queue.insert((cgroup.visit_at, id));
        match sample? {
            Ok(sample) => {
                cgroup.usage = sample.usage;
                self.watch(id);
                Some(Observation(clock::now(), Fact::Memory(id, sample.into())))
            }
            Err(error) => {
                if !is_absence(&error) {
                    tracing::debug!("cannot read the memory of cgroup {}: {error}", id.0);
                    self.losses.add(Loss::UnreadableCgroup, 1);
                }
                None
            }
        }
    }

    fn visit_cpu(&mut self, id: CgroupId, now: Moment) -> Option<Observation> {
        let cgroup = self.cgroups.get_mut(&id).filter(|cgroup| cgroup.cpu_at <= now)?;
        cgroup.cpu_at = now + if cgroup.first_gaps_left > 0 { GLANCE } else { CPU_EVERY };
        Some(Observation(now, Fact::Cpu(id, cgroup.cpu_files.sample())))
    }

    /// One-shot, because a cgroup whose page cache sits at the limit has events all the time.
    fn watch(&mut self, id: CgroupId) -> Option<()> {
        let cgroup = self.cgroups.get_mut(&id).filter(|cgroup| cgroup.watch.is_none())?;
        let mask = WatchMask::MODIFY | WatchMask::ONESHOT;
        let watch = self.inotify.as_ref()?.watches().add(cgroup.files.events()?, mask).ok()?;
        cgroup.watch = Some(watch.clone());
        self.watches.insert(watch, id);
        Some(())
    }

    fn read_wakes(&mut self) {
        let mut buffer = [0; 4096];
        while let Some(Ok(events)) =
            self.inotify.as_mut().map(|inotify| inotify.read_events(&mut buffer))
        {
            for event in events {
                let Some(id) = self.watches.remove(&event.wd) else { continue };
                self.cgroups.entry(id).and_modify(|cgroup| cgroup.watch = None);
                self.wake(id);
            }
        }
    }
}

impl Sampled {
    fn next_gap(&mut self) -> Duration {
        let usual = Duration::from_millis(match self.pace {
            Pace::Quiet => 5000,
            Pace::Close => 1000,
            Pace::Urgent => 200,
        });
        let Some(left) = self.first_gaps_left.checked_sub(1) else { return usual };
        self.first_gaps_left = left;
        usual.min(FIRST_GAPS[left])
    }
}

/// The cgroup has just gone, or has no memory controller.
fn is_absence(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NODEV))
}
