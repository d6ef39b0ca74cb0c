//! Shows a cgroup's memory, for metrics and status pages.

use model::{
    Bytes, CgroupId, Depth, MemorySnapshot, Moment, Workload,
    event::{Diagnosis, MemorySites},
    forecast::Pool,
};

use super::{
    Memory,
    limits::{self, Fill},
    track::Track,
};
use crate::cgroups::Cgroups;

/// The growth metric's window when there is no forecast to give one, in seconds.
const GROWTH_WINDOW: f64 = 60.0;

impl Memory {
    pub fn snapshot(
        &self,
        id: CgroupId,
        depth: Depth,
        cgroups: &Cgroups,
        now: Moment,
    ) -> Option<MemorySnapshot> {
        let pool = Pool::Cgroup(id);
        let track = self.known.tracks.get(&pool)?;
        let pressure = &self.monitors.get(&id)?.pressure;
        let sample = cgroups.tree.sample(id)?;

        let binding = cgroups.tree.binding_limit(id);
        let cgroup_pools = cgroups.pools_above(id).filter(|pool| *pool != Pool::Node);
        let fills = cgroup_pools.filter_map(|pool| cgroups.fill(pool));
        let growth = match self.warnings.forecast_for(pool) {
            Some(forecast) => Some(forecast.rate),
            None => track.growth(GROWTH_WINDOW.min(track.age())).filter(|rate| rate.is_finite()),
        };
        Some(MemorySnapshot {
            sample: sample.clone(),
            limit: binding.map(|(limit, _)| limit),
            limit_cgroup: cgroups.tree.path(binding.map(|(_, id)| id)),
            unreclaimable_ratio: fills.map(|fill| fill.share()).reduce(f64::max),
            own_ratio: binding
                .and_then(|(_, id)| cgroups.fill(Pool::Cgroup(id)))
                .map(|fill| Fill { level: limits::level(sample), ..fill }.share()),
            peak_bytes: Some(track.peak),
            settled_bytes: track.settled(now),
            growth_bytes_per_second: growth,
            seconds_to_oom: self.warnings.eta(id, &self.known.tracks, now),
            state: pressure.state,
            refaults_per_second: pressure.refaults.per_second,
            major_faults_per_second: pressure.major_faults.per_second,
            history: if depth == Depth::Full { recent_levels(track, now) } else { Vec::new() },
        })
    }

    /// The seconds until a limit is reached, if a warning stands or the growth is more than a start.
    pub fn seconds_left(&self, id: CgroupId, now: Moment) -> Option<f64> {
        let is_told = self.warnings.is_active(id) || self.creeps.of(id, now).is_some();
        if is_told { self.warnings.eta(id, &self.known.tracks, now) } else { None }
    }

    /// The level at some time in this run or an earlier one.
    pub fn level_at(&self, id: CgroupId, time: Moment) -> Option<Bytes> {
        let history = &self.known.tracks.get(&Pool::Cgroup(id))?.history;
        if time < history.start() {
            None
        } else {
            history.level_at(time).map(|level| Bytes(level as u64))
        }
    }

    pub fn search(&self, id: CgroupId) -> Option<Box<MemorySites>> {
        self.known.searches.of_warned(id).map(Box::new)
    }

    pub fn stall_diagnosis(&self, id: CgroupId) -> Option<&Diagnosis> {
        self.stalls.diagnosis_of(id)
    }

    /// The diagnosis of the workload's active warning, if it has one.
    pub fn warning_diagnosis(&self, workload: &Workload, cgroups: &Cgroups) -> Option<&Diagnosis> {
        self.warnings.diagnosis_of(workload, cgroups)
    }
}

/// The levels at regular steps up to `now`, oldest first.
fn recent_levels(track: &Track, now: Moment) -> Vec<Bytes> {
    let history = &track.history;
    let mut levels = Vec::new();
    for steps in (0..MemorySnapshot::HISTORY_POINTS).rev() {
        let age = MemorySnapshot::HISTORY_STEP * steps;
        if age > now - history.start() {
            continue;
        }
        // The history counts ages from its latest reading, and not from `now`.
        let age_in_history = age.saturating_sub(now - history.end());
        if let Some(level) = history.level_before(age_in_history.as_secs_f64()) {
            levels.push(Bytes(level as u64));
        }
    }
    levels
}
