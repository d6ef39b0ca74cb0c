//! Takes in the kills, the exits and the evictions, and reports each incident once it is complete.

use model::{
    Bytes, CgroupId, EvictionThreshold, Moment, Request, Thrown,
    checkpoint::Life,
    event::{ProcessSize, Scope, Verdict},
    forecast::Pool,
    observation::{Exit, Kill},
};

use super::{Memory, deaths, dying::Dying, earlier, evidence::Evidence, incident::BeforeKill};
use crate::{cgroups::Cgroups, context::Context, runtime::Runtimes};

impl Memory {
    pub fn killed(
        &mut self,
        kill: Kill,
        runtimes: &Runtimes,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        let dying = Dying::of_kill(kill);
        self.end_life(&dying, cgroups);
        self.died(dying, runtimes, cgroups, context);
    }

    /// Remembers a kill at a cgroup's limit, which may have come too quickly for any sample.
    fn end_life(&mut self, dying: &Dying, cgroups: &Cgroups) {
        if cgroups.scope(dying.pool) != Scope::Cgroup {
            return;
        }
        let Some(fill) = cgroups.fill(dying.pool) else { return };
        let Some(root) = dying.cgroup.and_then(|id| cgroups.root_cgroup_of(id)) else { return };
        let Some(track) = self.known.tracks.get_mut(&Pool::Cgroup(root)) else { return };
        let limit = fill.limit;
        if dying.pool == Pool::Cgroup(root) {
            track.peak = track.peak.max(limit);
        }
        let lasted = dying.time - track.life_began();
        if let Some(midway) = track.history.level_at(track.life_began() + lasted / 2) {
            let midway = Bytes(midway as u64);
            track.lives.push(Life { seconds: lasted.as_secs_f64(), limit, midway });
        }
    }

    pub fn exited(
        &mut self,
        mut exit: Exit,
        runtimes: &Runtimes,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        // The probe has no size if the process's peak was that of its launcher.
        if exit.sample.anon == Bytes::ZERO
            && let Some(id) = exit.process.cgroup.and_then(|id| cgroups.root_cgroup_of(id))
            && let Some(known) = self
                .known
                .processes
                .at(id, exit.time)
                .find(|known| known.latest.pid == exit.sample.pid)
        {
            exit.sample.anon = known.latest.anon;
        }
        let Some(cgroup) = exit.process.cgroup else { return };
        let pid = exit.sample.pid;
        if let Some(dying) = deaths::of_exit(exit.clone(), runtimes, cgroups, context.now) {
            self.errors.explained((cgroup, pid), context.now);
            self.died(dying, runtimes, cgroups, context);
        } else if runtimes.heap(cgroup, pid, cgroups).is_some() {
            self.errors.failed(cgroup, exit);
        }
    }

    pub fn thrown(
        &mut self,
        (cgroup, pid): (CgroupId, u32),
        error: Thrown,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        if self.errors.printed((cgroup, pid), error, context.now)
            && let Some(workload) = cgroups.root_cgroup_of(cgroup)
            && !cgroups.tree.has_foreign_descendants(workload)
        {
            self.known.processes.sample_after_death(workload, context);
            context.effects.requests.push(Request::SampleSoon(workload));
        }
    }

    /// The API server repeats an eviction with every change to the pod.
    pub fn evicted(
        &mut self,
        pod_uid: &str,
        threshold: Option<Bytes>,
        runtimes: &Runtimes,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        if cgroups.eviction_threshold.is_none() {
            cgroups.eviction_threshold = threshold.map(EvictionThreshold::Size);
        }
        let mut ids = cgroups.cgroups_with_key(pod_uid).into_iter();
        let Some(pod) = ids.find(|id| self.monitors.contains_key(id)) else { return };
        if self.evicted_pods.insert(pod)
            && let Some(dying) = deaths::of_eviction(
                pod,
                &self.known.tracks,
                &self.known.processes,
                cgroups,
                context.now,
            )
        {
            self.died(dying, runtimes, cgroups, context);
        }
    }

    fn died(
        &mut self,
        dying: Dying,
        runtimes: &Runtimes,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        let Dying { time, cgroup: victim, pool, .. } = dying;
        let forecast = self.warnings.forecast_for(pool);
        let evidence = self
            .known
            .tracks
            .get(&pool.charted())
            .map(|track| Evidence::take(track, forecast, time));
        let pid = dying.victims.first().and_then(|victim| victim.process.pid);
        let before = BeforeKill {
            evidence: evidence.unwrap_or_default(),
            warning: self.warnings.oldest_for_kill(victim, pool, cgroups),
            runtime: victim.and_then(|id| runtimes.of_process(id, pid?, time)),
            update: victim
                .and_then(|id| earlier::update(id, time, forecast, &self.known.tracks, cgroups)),
        };
        let ended_warning = self.warnings.take(victim, cgroups);
        self.incidents.add(
            dying,
            (before, ended_warning),
            &mut self.known.processes,
            cgroups,
            context,
        );

        // The death frees memory in every pool from the victim's cgroup up to the exhausted one.
        let Some(victim) = victim else { return };
        for freed in cgroups.pools_above(victim) {
            for measure in [freed, Pool::Eviction(freed.cgroup())] {
                if let Some(track) = self.known.tracks.get_mut(&measure) {
                    track.restart_forecast(time);
                }
            }
            if freed == pool.charged() {
                break;
            }
        }
    }

    pub fn listed(&mut self, id: CgroupId, processes: &[ProcessSize], context: &mut Context) {
        self.incidents.listed(id, processes, context);
    }

    /// Everything before `time` has been observed.
    pub(super) fn report_deaths(
        &mut self,
        time: Moment,
        runtimes: &Runtimes,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        for dying in
            self.errors.take_due((time, context.now), &self.known.processes, runtimes, cgroups)
        {
            self.died(dying, runtimes, cgroups, context);
        }
        for mut incident in self.incidents.take_finished(time) {
            let records = self.known.records(runtimes, cgroups);
            let conclusion = incident.diagnose(records);
            let after =
                self.known.tracks.get(&incident.pool).and_then(|track| track.after(incident.time));
            let diagnosis = &conclusion.diagnosis;
            if diagnosis.verdict == Verdict::Growth {
                let culprit = diagnosis.culprit.as_ref().and_then(|culprit| culprit.pid);
                incident.sites = culprit.map(|pid| {
                    self.known.searches.of_culprit(
                        pid,
                        incident.time,
                        &self.known.processes,
                        context,
                    )
                });
            }
            incident.report(conclusion, after, cgroups, context);
        }
    }
}
