//! Decides when each runtime is read next.

use std::{collections::HashMap, sync::Arc, time::Duration};

use model::{CgroupId, FairMap, Moment, Pace, RuntimeFigures};
use runtimes::ErrorFinder;
use rustix::process::{Resource, getrlimit};

use super::reader::Target;

const MAX_TARGETS: u64 = 1024;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const URGENT_INTERVAL: Duration = Duration::from_millis(400);
/// A heap is filling if its old generation has reached a new high by this share of its limit.
const FILLING_STEP: f64 = 0.02;
/// Its process is read at the urgent pace for this long after each such step.
const FILLING_HOLD: Duration = Duration::from_secs(15);
/// A JVM or Node.js whose old generation is this full could give up at any time, so its figures must be fresh.
const NEARLY_FULL: f64 = 0.85;
/// A process is given up after this many failed readings in a row. At the quiet pace, that leaves
/// a JVM over a minute to start.
const MAX_FAILURES: u32 = 12;

/// No method waits, so the engine's thread may share this with a worker.
pub struct Schedule {
    by_pid: FairMap<u32, Entry>,
    capacity: usize,
    /// The pace of each cgroup that is not quiet.
    paces: HashMap<CgroupId, Pace>,
}

struct Entry {
    target: Arc<Target>,
    added: Moment,
    last_read: Moment,
    failures: u32,
    /// How full the old generation is, how full it has been at most, and when that last rose.
    old_share: f64,
    highest_old_share: f64,
    filled_at: Option<Moment>,
}

impl Default for Schedule {
    fn default() -> Self {
        // Each target holds two descriptors, and the cgroups may take half of them.
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self::with_capacity(MAX_TARGETS.min(descriptors / 8) as usize)
    }
}

impl Schedule {
    fn with_capacity(capacity: usize) -> Self {
        Self { by_pid: FairMap::default(), capacity, paces: HashMap::new() }
    }

    /// Returns the target that was evicted, if there were too many.
    pub fn add(&mut self, target: Target, now: Moment) -> Option<Arc<Target>> {
        let Target { pid, cgroup, .. } = target;
        let entry = Entry {
            target: target.into(),
            added: now,
            last_read: now,
            failures: 0,
            old_share: 0.0,
            highest_old_share: 0.0,
            filled_at: None,
        };
        self.by_pid.insert(cgroup.into(), pid, entry);
        self.by_pid.evict_beyond(self.capacity).map(|(_, entry)| entry.target)
    }

    pub fn remove(&mut self, pid: u32) {
        self.by_pid.remove(&pid);
    }

    pub fn remove_in(&mut self, is_removed: impl Fn(CgroupId) -> bool) {
        self.by_pid.retain(|_, entry| !is_removed(entry.target.cgroup));
    }

    pub fn set_pace(&mut self, id: CgroupId, pace: Pace) {
        if matches!(pace, Pace::Quiet | Pace::Dormant) {
            self.paces.remove(&id);
        } else {
            self.paces.insert(id, pace);
        }
    }

    /// Whether `target` is still to be read. Another program may have its pid by now.
    pub fn contains(&self, target: &Arc<Target>) -> bool {
        self.by_pid.get(&target.pid).is_some_and(|entry| Arc::ptr_eq(&entry.target, target))
    }

    pub fn record_success(&mut self, pid: u32, figures: &RuntimeFigures) {
        let Some(entry) = self.by_pid.get_mut(&pid) else { return };
        entry.failures = 0;
        entry.old_share = figures.old_generation_share().unwrap_or(0.0);
        if entry.old_share >= entry.highest_old_share + FILLING_STEP {
            entry.highest_old_share = entry.old_share;
            entry.filled_at = Some(entry.last_read);
        }
    }

    /// Returns whether the process has failed too often to be tried again.
    pub fn record_failure(&mut self, pid: u32) -> bool {
        let Some(entry) = self.by_pid.get_mut(&pid) else { return false };
        entry.failures += 1;
        entry.failures >= MAX_FAILURES
    }

    pub fn read_soon(&mut self, pid: u32) {
        if let Some(entry) = self.by_pid.get_mut(&pid) {
            entry.last_read = Moment::default();
        }
    }

    /// The processes that report a lack of memory in their output.
    pub fn error_finders(&self) -> Vec<(u32, CgroupId, ErrorFinder)> {
        let targets = self.by_pid.iter().map(|(_, entry)| &entry.target);
        targets.filter_map(|one| Some((one.pid, one.cgroup, one.error_finder()?))).collect()
    }

    pub fn take_due(&mut self, now: Moment) -> Vec<Arc<Target>> {
        let mut due = Vec::new();
        for entry in self.by_pid.values_mut() {
            let pace = self.paces.get(&entry.target.cgroup).copied().unwrap_or_default();
            if now - entry.last_read >= entry.interval(pace) {
                entry.last_read = now;
                due.push(entry.target.clone());
            }
        }
        due
    }
}

impl Entry {
    fn interval(&self, pace: Pace) -> Duration {
        let is_filling = self.filled_at.is_some_and(|at| self.last_read - at < FILLING_HOLD);
        // A starting JVM would use up its failures within seconds at a faster pace.
        if self.failures == 0 && (pace == Pace::Urgent || is_filling) {
            return URGENT_INTERVAL;
        }
        let longest = if self.old_share >= NEARLY_FULL {
            Duration::from_secs(3)
        } else if pace == Pace::Close {
            Duration::from_secs(10)
        } else {
            Duration::from_secs(30)
        };
        // A young process is read more often, because its figures change most while it starts.
        ((self.last_read - self.added) / 2).clamp(MIN_INTERVAL, longest)
    }
}

#[cfg(test)]
mod tests {
    use runtimes::{Instance, memory::Error};

    use super::*;

    struct Unread;

    impl Instance for Unread {
        fn figures(&self, _: &dyn binary::Source) -> Result<RuntimeFigures, Error> {
            Err(Error::Implausible)
        }
    }

    fn target(cgroup: u64, pid: u32) -> Target {
        let mut target =
            Target::open(std::process::id(), CgroupId(cgroup), Box::new(Unread)).unwrap();
        target.pid = pid;
        target
    }

    #[test]
    fn a_workload_with_too_many_runtimes_loses_only_its_own() {
        let mut schedule = Schedule::with_capacity(8);
        let mut add = |cgroup, pid| {
            schedule.add(target(cgroup, pid), Moment(0)).map(|evicted| evicted.cgroup)
        };
        assert_eq!(add(1, 100), None);
        assert_eq!((1..=9).filter_map(|pid| add(2, pid)).collect::<Vec<_>>(), [CgroupId(2); 2]);
        assert_eq!(add(1, 101), Some(CgroupId(2)));
    }

    #[test]
    fn a_runtime_is_read_often_only_while_it_is_young_or_at_risk() {
        let mut schedule = Schedule::with_capacity(8);
        schedule.add(target(1, 7), Moment(0));
        let mut now = Moment(0);
        let readings_each_minute =
            [Pace::Quiet, Pace::Quiet, Pace::Urgent, Pace::Close].map(|pace| {
                schedule.set_pace(CgroupId(1), pace);
                let mut readings = 0;
                for _ in 0..60 {
                    now = now + Duration::from_secs(1);
                    readings += schedule.take_due(now).len();
                }
                readings
            });
        assert_eq!(readings_each_minute, [9, 2, 60, 6]);
    }
}
