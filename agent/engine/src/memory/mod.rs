//! Memory: how close each workload is to a kill, and the story of each kill.

mod earlier;
mod evidence;
mod history;
mod incident;
mod limits;
mod pace;
mod pressure;
#[cfg(test)]
mod tests;
mod track;
mod trend;
mod warning;

use std::collections::BTreeMap;

use model::{
    Bytes, CgroupId, Depth, Durations, MemorySample, MemorySnapshot, Moment, NodeSample, Request,
    event::ProcessSize, observation::Kill,
};

use self::{
    evidence::Evidence,
    incident::{Incidents, Prelude},
    limits::Pool,
    pace::Pacer,
    pressure::PressureTracker,
    track::Track,
    warning::Warnings,
};
use super::{cgroups::Cgroups, context::Context, seconds};

/// The growth metric's window when there is no forecast to give one, in seconds.
const GROWTH_WINDOW: f64 = 60.0;

type Tracks = BTreeMap<Pool, Track>;

#[derive(Default)]
pub struct Memory {
    tracks: Tracks,
    vitals: BTreeMap<CgroupId, (PressureTracker, Pacer)>,
    warnings: Warnings,
    incidents: Incidents,
}

impl Memory {
    pub fn sampled(
        &mut self,
        id: CgroupId,
        at: Moment,
        sample: MemorySample,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        if !cgroups.tree.is_alive(id) {
            return;
        }
        let (pool, level) = (Pool::Cgroup(id), limits::level(&sample));
        let breakdown = sample.breakdown;
        let (strain, pacer) = self.vitals.entry(id).or_default();
        strain.update(at, &sample);
        cgroups.sampled(id, sample);
        let former = cgroups.take_predecessor(id).and_then(|id| self.tracks.get(&Pool::Cgroup(id)));
        let inherited = former.map(|former| former.history.clone());
        let track = self.tracks.entry(pool).or_default();
        inherited.into_iter().for_each(|history| track.inherit(history, at));
        track.push(at, level, breakdown);

        if cgroups.root_cgroup_of(id) == Some(id) && !cgroups.tree.has_foreign_descendants(id) {
            strain.judge(id, cgroups, context);
        }
        let fills = Pool::above(id, cgroups).filter_map(|pool| pool.fill(cgroups));
        let pace = pacer.update(at, level, fills, !strain.is_calm());
        context.effects.requests.extend(pace.map(|pace| Request::SetPace(id, pace)));
        self.warnings.assess(pool, &self.tracks, cgroups, context);
    }

    pub fn node_sampled(
        &mut self,
        at: Moment,
        node: NodeSample,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        self.tracks.entry(Pool::Node).or_default().push(
            at,
            limits::node_level(&node),
            node.breakdown,
        );
        cgroups.node = Some(node);
        self.warnings.assess(Pool::Node, &self.tracks, cgroups, context);
    }

    pub fn stalled(&mut self, id: CgroupId, stalls: Durations, cgroups: &mut Cgroups) {
        *cgroups.workload_of(Some(id)).counters.stalls.get_or_insert_default() += stalls;
        for (id, _) in cgroups.tree.lineage(id) {
            if let Some((strain, _)) = self.vitals.get_mut(&id) {
                strain.timed_stalls_ns = strain.timed_stalls_ns.wrapping_add(stalls.sum_ns);
            }
        }
    }

    pub fn killed(&mut self, kill: Kill, cgroups: &mut Cgroups, context: &mut Context) {
        let Self { tracks, warnings, incidents, .. } = self;
        let (victim, time) = (kill.victim.cgroup, kill.time);
        let pool = incident::limit_hit(&kill);
        let prelude = Prelude {
            evidence: tracks
                .get(&pool)
                .map(|track| Evidence::take(track, warnings.forecast_for(pool), time))
                .unwrap_or_default(),
            warning: warnings.foretelling(victim, pool, cgroups),
            update: victim.and_then(|id| {
                earlier::update(id, time, warnings.forecast_for(pool), tracks, cgroups)
            }),
        };
        incidents.killed(kill, prelude, warnings.take(victim, cgroups), cgroups, context);
        for emptied in victim.into_iter().flat_map(|id| Pool::above(id, cgroups)) {
            tracks.entry(emptied).and_modify(|track| track.start_afresh(time));
            if emptied == pool {
                break;
            }
        }
    }

    pub fn listed(&mut self, id: CgroupId, processes: &[ProcessSize], context: &mut Context) {
        self.incidents.listed(id, processes, context);
    }

    /// Everything before `time` has been observed.
    pub fn tick(&mut self, time: Moment, cgroups: &Cgroups, context: &mut Context) {
        self.incidents.settle(time, &self.tracks, cgroups, context);
        let is_stalled = |id| self.vitals.get(&id).is_some_and(|(strain, _)| !strain.is_calm());
        self.warnings.review(is_stalled, cgroups, context);
    }

    pub fn forget(&mut self, id: CgroupId) {
        self.tracks.remove(&Pool::Cgroup(id));
        self.vitals.remove(&id);
    }

    pub fn snapshot(
        &self,
        id: CgroupId,
        depth: Depth,
        cgroups: &Cgroups,
        now: Moment,
    ) -> Option<MemorySnapshot> {
        let (pool, binding) = (Pool::Cgroup(id), cgroups.tree.binding_limit(id));
        let (track, (strain, _)) = (self.tracks.get(&pool)?, self.vitals.get(&id)?);
        let fills =
            Pool::above(id, cgroups).filter_map(|pool| pool.cgroup().and(pool.fill(cgroups)));
        let recent_growth =
            || track.growth(GROWTH_WINDOW.min(track.age())).filter(|rate| rate.is_finite());
        Some(MemorySnapshot {
            sample: cgroups.tree.sample(id)?.clone(),
            limit: binding.map(|(limit, _)| limit),
            limit_cgroup: cgroups.tree.path(binding.map(|(_, id)| id)),
            unreclaimable_ratio: fills.map(|fill| fill.share()).reduce(f64::max),
            growth_bytes_per_second: self
                .warnings
                .forecast_for(pool)
                .map(|forecast| forecast.rate)
                .or_else(recent_growth),
            seconds_to_oom: self.warnings.eta(id, now),
            state: strain.state,
            refaults_per_second: strain.refaults.per_second,
            major_faults_per_second: strain.major_faults.per_second,
            history: if depth == Depth::Whole { recent_levels(track, now) } else { Vec::new() },
        })
    }

    pub fn warnings(&self) -> &Warnings {
        &self.warnings
    }
}

fn recent_levels(track: &Track, now: Moment) -> Vec<Bytes> {
    let history = &track.history;
    let ages =
        (0..MemorySnapshot::HISTORY_POINTS).rev().map(|steps| MemorySnapshot::HISTORY_STEP * steps);
    let levels = ages.filter(|age| *age <= now - history.start()).filter_map(|age| {
        history.level_before(age.saturating_sub(now - history.end()).as_secs_f64())
    });
    levels.map(|level| Bytes(level as u64)).collect()
}
