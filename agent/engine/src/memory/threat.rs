//! Describes a pool that is about to run out, for a warning on one workload.

use model::{
    CgroupId, Moment,
    event::{Diagnosis, OomWarning, Verdict},
    forecast::{Forecast, Pool},
};

use super::{
    earlier,
    limits::Fill,
    timeline,
    track::Track,
    verdict::{self, Inquiry, Records, Shortage},
};

#[derive(Clone, Copy)]
pub struct Threat<'a> {
    pub pool: Pool,
    pub fill: Fill,
    pub track: &'a Track,
    pub forecast: Forecast,
}

impl Threat<'_> {
    pub fn diagnose(self, cgroup: CgroupId, now: Moment, records: Records) -> Diagnosis {
        if let Some(lives) = self.forecast.earlier_lives
            && let Some(mut diagnosis) = records.cgroups.latest_diagnosis(cgroup).cloned()
        {
            if let Some(culprit) = &mut diagnosis.culprit {
                culprit.pid = None;
            }
            let source = format!("This is from the last of {lives} runs that ended alike.");
            diagnosis.evidence.insert(0, source);
            return diagnosis;
        }
        if records.cgroups.tree.has_foreign_descendants(cgroup)
            && !matches!(self.pool, Pool::Heap(..))
        {
            return verdict::unknown(
                "No workload makes up a third of the growth under this limit.",
            );
        }
        let inquiry = Inquiry {
            shortage: Shortage::Warning { eta: self.forecast.eta, room: self.fill.room().as_f64() },
            time: now,
            pool: self.pool,
            workload: cgroup,
            witnessed: &[],
            trigger: None,
            thrown: None,
        };
        verdict::diagnose(&inquiry, records).diagnosis
    }

    /// Builds the body of the warning on `cgroup`.
    pub fn describe(
        self,
        cgroup: CgroupId,
        now: Moment,
        diagnosis: Diagnosis,
        records: Records,
    ) -> OomWarning {
        let Records { tracks, runtimes, cgroups, .. } = records;
        let Self { pool, fill, track, forecast } = self;
        // What grows elsewhere in the workload does not fill a heap.
        let own_pool = if matches!(pool, Pool::Heap(..)) { pool } else { Pool::Cgroup(cgroup) };
        let own_track = tracks.get(&own_pool).map_or(track, Box::as_ref);
        let culprit = diagnosis.culprit.as_ref().and_then(|culprit| culprit.comm.as_deref());
        let sites = match (diagnosis.verdict, culprit) {
            (Verdict::Growth, Some(comm)) => records.searches.findings(cgroup, comm).sites.cloned(),
            _ => None,
        };
        let runtime = match pool {
            Pool::Heap(id, pid) => runtimes.of_process(id, pid, now),
            _ => runtimes.largest_in(cgroup, now, cgroups),
        };
        let timeline =
            timeline::with_levels((cgroup, runtime.as_ref()), (pool, Some(forecast)), now, records);
        OomWarning {
            sites,
            pod_limit_bytes: cgroups.pod_limit(cgroup),
            seconds_to_oom: (forecast.eta * 10.0).round() / 10.0,
            by: pool.death_by(),
            diagnosis: Some(diagnosis),
            cause: if forecast.rate > 0.0 { own_track.growing_kind(forecast.window) } else { None },
            scope: cgroups.scope(pool),
            limit_cgroup: cgroups.tree.path(pool.cgroup()),
            limit_bytes: fill.limit,
            unreclaimable_bytes: fill.level,
            growth_bytes_per_second: forecast.rate as u64,
            growing_seconds: forecast.window as u64,
            earlier_lives: forecast.earlier_lives,
            timeline: timeline.map(Box::new),
            runtime,
            config_update: earlier::update(cgroup, now, Some(forecast), tracks, cgroups),
        }
    }
}
