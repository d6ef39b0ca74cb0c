//! Forecasts OOM kills, warns of them, and describes each kill that happens.
//!
//! # Terms
//!
//! - A **pool** is memory that can run out: a cgroup's limit, the node's memory, what kubelet allows
//!   before it evicts, or a JVM's heap.
//! - A pool's **level** is its unreclaimable memory plus what it has in swap. The page cache is
//!   left out, because the kernel reclaims that before it kills.
//! - An **incident** is one run of the OOM killer, or one other death. It can have several victims.
//!
//! # After each sample
//!
//! 1. `track` adds the level to the pool's `history`.
//! 2. `pressure` checks whether the workload is thrashing or throttled, and `stalls` tells why.
//! 3. `pace` decides how often the cgroup is sampled from now on.
//! 4. `trend` looks for steady growth, and forecasts when it reaches the capacity from `limits`.
//! 5. `warning` raises an `oom.warning` on the `culprits` if that time is near, unless their growth is
//!    `garbage`, and later clears it. It also warns from earlier `lives`. A `threat` describes the
//!    warning, and `revisions` keeps that up to date.
//! 6. `processes` has the workload's processes sampled, if it is at risk and has moved.
//! 7. `search` has a process that is heading for a limit searched for the code that leaks. So has `creep`
//!    one that grows steadily, far from any limit.
//!
//! # After a death
//!
//! `endings` takes each death in. `deaths` and `thrown` recognise those that are not the kernel's kills.
//! `evidence` saves what was known of the pool, and `earlier` finds a config update that came before.
//! `incidents` waits for further victims, `verdict` finds the cause, and `incident` reports one
//! `oom.kill` or `memory.death`.

mod checkpoint;
mod creep;
mod culprits;
mod deaths;
mod dying;
mod earlier;
mod endings;
mod evidence;
mod garbage;
mod history;
mod incident;
mod incidents;
mod limits;
mod lives;
mod pace;
mod pressure;
mod processes;
mod revisions;
mod search;
mod snapshot;
mod stalls;
#[cfg(test)]
mod tests;
mod threat;
mod thrown;
mod timeline;
mod track;
mod trend;
mod verdict;
mod warning;

use std::collections::{BTreeMap, BTreeSet};

use model::{
    Breakdown, Bytes, CgroupId, Durations, MemorySample, Moment, NodeSample, Pace, Request,
    event::Scope, forecast::Pool,
};

use self::{
    creep::Creeps, incidents::Incidents, pace::Pacer, pressure::PressureTracker,
    processes::Processes, revisions::Revisions, search::Searches, stalls::Stalls, thrown::Errors,
    track::Tracks, verdict::Records, warning::Warnings,
};
use crate::{cgroups::Cgroups, context::Context, events::emit, runtime::Runtimes};

pub use self::{
    creep::{Creep, site_name},
    limits::level,
    search::Ranking,
};

/// A JVM's heap is forecast once a collection has left its old generation this full.
const MIN_LIVE_OLD_SHARE: f64 = 0.5;

#[derive(Default)]
pub struct Memory {
    pub known: Known,
    monitors: BTreeMap<CgroupId, Box<Monitor>>,
    warnings: Warnings,
    revisions: Revisions,
    stalls: Stalls,
    pub creeps: Creeps,
    incidents: Incidents,
    errors: Errors,
    /// The cgroups of the pods whose eviction has been reported.
    evicted_pods: BTreeSet<CgroupId>,
}

/// What has been measured of the pools and their processes.
#[derive(Default)]
pub struct Known {
    tracks: Tracks,
    pub processes: Processes,
    pub searches: Searches,
}

impl Known {
    fn records<'a>(&'a self, runtimes: &'a Runtimes, cgroups: &'a Cgroups) -> Records<'a> {
        let Self { tracks, processes, searches } = self;
        Records { tracks, processes, searches, runtimes, cgroups }
    }
}

/// The state that each sampled cgroup has besides its [`Track`].
#[derive(Default)]
struct Monitor {
    pressure: PressureTracker,
    pacer: Pacer,
}

impl Memory {
    pub fn sampled(
        &mut self,
        id: CgroupId,
        at: Moment,
        sample: MemorySample,
        runtimes: &Runtimes,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        if !cgroups.tree.is_alive(id) {
            return;
        }
        let pool = Pool::Cgroup(id);
        let level = limits::level(&sample);
        let breakdown = sample.breakdown;
        let working_set = limits::working_set(&sample);
        let Monitor { pressure, pacer } = &mut **self.monitors.entry(id).or_default();
        pressure.update(at, &sample);
        cgroups.sampled(id, sample);

        // A third of a node's cgroups hold only a pod's pause process. Their histories and open
        // files would take a sixth of the agent's memory, and answer no question.
        if cgroups.is_dormant(id, at) {
            self.known.tracks.remove(&pool);
            if let Some(pace) = pacer.change_to(Pace::Dormant) {
                context.effects.requests.push(Request::SetPace(id, pace));
            }
            return;
        }

        // A restarted container continues the history of the container that it replaced.
        if let Some(predecessor) = cgroups.take_predecessor(id)
            && let Some(former) = self.known.tracks.get(&Pool::Cgroup(predecessor))
        {
            let ended = cgroups.tree.get(predecessor).and_then(|cgroup| cgroup.died).unwrap_or(at);
            self.known.tracks.insert(pool, former.successor(ended, at).into());
        }
        self.known.tracks.entry(pool).or_default().push(at, level, breakdown);

        let is_one_workload =
            cgroups.root_cgroup_of(id) == Some(id) && !cgroups.tree.has_foreign_descendants(id);
        if is_one_workload && let Some(body) = pressure.enter_state(id, cgroups, context.now) {
            if self.warnings.is_active(id) {
                emit(Some(id), context.now, body, None, cgroups, context);
            } else {
                let records = self.known.records(runtimes, cgroups);
                self.stalls.report(id, body, records, context);
            }
        }

        let fills = cgroups.pools_above(id).filter_map(|pool| cgroups.fill(pool));
        if let Some(pace) = pacer.update(at, level, fills, !pressure.is_calm()) {
            context.effects.requests.push(Request::SetPace(id, pace));
        }

        if is_one_workload
            && cgroups.tree.workload(Some(id)).is_some_and(|workload| !workload.is_ignored)
        {
            let pools = cgroups.pools_above(id).chain([Pool::Eviction(None)]);
            let fills = pools.filter_map(|pool| cgroups.fill(pool)).chain(cgroups.fill_of_high(id));
            self.known.processes.follow(id, (level, &breakdown), pacer.pace, fills, context);
        }

        if let Some(working_set) = working_set
            && cgroups.scope(pool) == Scope::Node
        {
            let pool = Pool::Eviction(Some(id));
            self.known.tracks.entry(pool).or_default().push(at, working_set, breakdown);
            self.assess(pool, runtimes, cgroups, context);
        }
        self.assess(pool, runtimes, cgroups, context);
    }

    /// Adds the levels that follow from readings of the usage alone.
    pub fn used(&mut self, id: CgroupId, usages: &[(Moment, Bytes)], cgroups: &Cgroups) {
        let Some(sample) = cgroups.tree.sample(id) else { return };
        let Some(track) = self.known.tracks.get_mut(&Pool::Cgroup(id)) else { return };
        let Some(monitor) = self.monitors.get_mut(&id) else { return };
        for &(at, usage) in usages {
            let level = limits::level(sample) + usage - sample.usage;
            track.push_level(at, level);
            monitor.pacer.note(level);
        }
    }

    pub fn node_sampled(
        &mut self,
        at: Moment,
        node: NodeSample,
        runtimes: &Runtimes,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        let track = self.known.tracks.entry(Pool::Node).or_default();
        track.push(at, limits::node_level(&node), node.breakdown);
        cgroups.node = Some(node);
        if let Some(working_set) = node.working_set {
            let pool = Pool::Eviction(None);
            self.known.tracks.entry(pool).or_default().push(at, working_set, node.breakdown);
            self.assess(pool, runtimes, cgroups, context);
        }
        self.assess(Pool::Node, runtimes, cgroups, context);
    }

    pub fn stalled(&mut self, id: CgroupId, stalls: Durations, cgroups: &mut Cgroups) {
        *cgroups.workload_of(Some(id)).counters.stalls.get_or_insert_default() += stalls;
        for (id, _) in cgroups.tree.lineage(id) {
            if let Some(monitor) = self.monitors.get_mut(&id) {
                monitor.pressure.add_timed_stalls(stalls.sum_ns);
            }
        }
    }

    /// Forecasts a JVM's old generation, after a reading of its runtime.
    pub fn heap_read(
        &mut self,
        id: CgroupId,
        pid: u32,
        runtimes: &Runtimes,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        let Some(heap) = runtimes.heap(id, pid, cgroups) else { return };
        let Some(level) = heap.figures.old_generation_bytes else { return };
        if heap.read_at < context.now {
            return;
        }
        let pool = Pool::Heap(id, pid);
        let track = self.known.tracks.entry(pool).or_default();
        track.heap_limit = heap.figures.old_generation_limit_bytes;
        track.push(context.now, level, Breakdown { anon: level, ..Breakdown::default() });

        // Until a collection has failed to empty it, an old generation may be filling with garbage.
        if heap.old_share_after_collection.is_some_and(|share| share >= MIN_LIVE_OLD_SHARE) {
            let fills = track::fill(pool, &self.known.tracks, cgroups).into_iter();
            let workload = cgroups.root_cgroup_of(id).unwrap_or(id);
            if let Some(sample) = cgroups.tree.sample(workload) {
                let own = (limits::level(sample), &sample.breakdown);
                self.known.processes.follow(workload, own, Pace::Quiet, fills, context);
            }
            self.assess(pool, runtimes, cgroups, context);
        }
    }

    pub fn process_gone(&mut self, pid: u32) {
        let heaps = Pool::Heap(CgroupId(0), 0)..;
        self.known
            .tracks
            .extract_if(heaps, |pool, _| matches!(*pool, Pool::Heap(_, own) if own == pid))
            .for_each(drop);
    }

    fn assess(
        &mut self,
        pool: Pool,
        runtimes: &Runtimes,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        let forecast = track::fill(pool, &self.known.tracks, cgroups).and_then(|fill| {
            Some((fill, self.known.tracks.get_mut(&pool)?.forecast(fill.capacity)?))
        });
        let records = self.known.records(runtimes, cgroups);
        self.warnings.assess(pool, forecast, records, context);
    }

    /// Reports finished incidents and clears warnings. Everything before `time` has been observed.
    pub fn tick(
        &mut self,
        time: Moment,
        runtimes: &Runtimes,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        self.report_deaths(time, runtimes, cgroups, context);
        let records = self.known.records(runtimes, cgroups);
        self.warnings.warn_of_repeated_kills(records, context);
        let is_stalled =
            |id| self.monitors.get(&id).is_some_and(|monitor| !monitor.pressure.is_calm());
        self.warnings.review(is_stalled, records, context);
        self.revisions.tick(&mut self.warnings, records, context);
        let has_state =
            |id| self.monitors.get(&id).is_some_and(|monitor| monitor.pressure.state.is_some());
        self.stalls.review(has_state, |id| self.warnings.is_active(id), cgroups, context);
        for id in self.creeps.review(records, context.now) {
            context.effects.requests.push(Request::SampleProcesses { cgroup: id, in_depth: false });
        }
        self.known.processes.sample_after_starts(cgroups, context);
        let creeping = self.creeps.searched().filter(|id| !self.warnings.is_active(*id));
        let growing = self.warnings.growing().chain(creeping.map(|id| (id, None)));
        self.known.searches.tick(growing, (&self.known.processes, runtimes), cgroups, context);
    }

    pub fn forget(&mut self, id: CgroupId) {
        self.known.tracks.remove(&Pool::Cgroup(id));
        self.known.tracks.remove(&Pool::Eviction(Some(id)));
        self.known
            .tracks
            .extract_if(Pool::Heap(id, 0)..=Pool::Heap(id, u32::MAX), |_, _| true)
            .for_each(drop);
        self.monitors.remove(&id);
        self.known.processes.forget(id);
        self.evicted_pods.remove(&id);
    }
}
