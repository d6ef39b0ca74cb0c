//! From a forecast for a limit to a warning on the workloads that are filling it.

use std::{collections::BTreeMap, time::Duration};

use model::{
    Bytes, CgroupId, Event, Moment, Request, TraceId, Workload,
    event::{Body, ClearReason, OomCleared, OomWarning},
};

use super::{
    Tracks,
    limits::{Fill, Pool},
    trend::Forecast,
};
use crate::{cgroups::Cgroups, context::Context, events::event_in};

/// A workload is named when it makes up this share of the growth under a shared limit.
const MIN_CULPRIT_SHARE: f64 = 1.0 / 3.0;
/// A warning outlasts its last forecast by its horizon, and at least by this, so that a leak
/// that comes in fits does not make it flap.
const MIN_HOLD: Duration = Duration::from_secs(15);
/// How long relief must last. It covers the time that news of a kill, which also frees memory,
/// can take to arrive.
const CLEAR_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Warnings {
    threats: BTreeMap<Pool, Threat>,
    /// By the topmost cgroup of the workload that each is on.
    standing: BTreeMap<CgroupId, Warning>,
}

struct Threat {
    at: Moment,
    forecast: Forecast,
    culprits: Vec<CgroupId>,
}

#[derive(Clone)]
pub struct Warning {
    pub since: Moment,
    pub trace_id: TraceId,
    cgroup: CgroupId,
    pool: Pool,
    /// The last imminent forecast, and its time.
    forecast: Forecast,
    renewed: Moment,
    relieved_since: Option<Moment>,
}

fn remaining(forecast: &Forecast, made: Moment, now: Moment) -> f64 {
    (forecast.eta - (now - made).as_secs_f64()).max(0.0)
}

impl Warnings {
    /// Forecasts a pool that has just been sampled.
    pub fn assess(
        &mut self,
        pool: Pool,
        tracks: &Tracks,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        self.threats.remove(&pool);
        let Some((fill, track)) = pool.fill(cgroups).zip(tracks.get(&pool)) else { return };
        let Some(forecast) = track
            .forecast(fill.capacity)
            .filter(|forecast| !will_be_throttled(pool, fill, forecast, cgroups))
        else {
            return;
        };
        let culprits = culprits(pool, &forecast, tracks, cgroups);
        for &cgroup in culprits.iter().filter(|_| forecast.is_imminent()) {
            let Some(workload) = cgroups.tree.workload(Some(cgroup)) else {
                continue;
            };
            if let Some(warning) = self.standing.get_mut(&cgroup) {
                if warning.pool == pool
                    || forecast.eta < remaining(&warning.forecast, warning.renewed, context.now)
                    || !self.threats.contains_key(&warning.pool)
                {
                    (warning.pool, warning.forecast, warning.renewed) =
                        (pool, forecast, context.now);
                }
                continue;
            }
            let details = OomWarning {
                seconds_to_oom: (forecast.eta * 10.0).round() / 10.0,
                cause: tracks
                    .get(&Pool::Cgroup(cgroup))
                    .unwrap_or(track)
                    .growing_kind(forecast.window),
                scope: pool.scope(cgroups),
                limit_cgroup: cgroups.tree.path(pool.cgroup()),
                limit_bytes: fill.limit,
                unreclaimable_bytes: fill.level,
                growth_bytes_per_second: forecast.rate as u64,
                growing_seconds: forecast.window as u64,
                config_update: super::earlier::update(
                    cgroup,
                    context.now,
                    Some(forecast),
                    tracks,
                    cgroups,
                ),
            };
            let (now, trace_id) = (context.now, context.new_trace());
            let event =
                event_in(Some(cgroup), now, Body::OomWarning(details.into()), cgroups, context);
            context.effects.events.push(Event { trace_id: Some(trace_id), ..event });
            let port = cgroups.names.details(workload).and_then(|pod| pod.heap_profile_port);
            let profile = Request::ProfileHeap(cgroup, trace_id, port);
            context.effects.requests.extend((!workload.is_ignored).then_some(profile));
            self.standing.insert(
                cgroup,
                Warning {
                    since: now,
                    trace_id,
                    cgroup,
                    pool,
                    forecast,
                    renewed: now,
                    relieved_since: None,
                },
            );
        }
        self.threats.insert(pool, Threat { at: context.now, forecast, culprits });
    }

    /// Clears the warnings that no longer stand. A leak that stalls at its limit is slowed by
    /// the stall and not cured, so `is_stalled` keeps a warning up.
    pub fn review(
        &mut self,
        is_stalled: impl Fn(CgroupId) -> bool,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        let now = context.now;
        self.threats.retain(|pool, _| pool.cgroup().is_none_or(|id| cgroups.tree.is_alive(id)));
        self.standing.retain(|_, warning| {
            let forecast = warning.forecast;
            let is_gone = !cgroups.tree.is_alive(warning.cgroup);
            let comfortable = 2.0 * forecast.floor_room + forecast.rate * forecast.horizon();
            let has_room =
                warning.pool.fill(cgroups).is_none_or(|fill| fill.room().as_f64() > comfortable);
            warning.relieved_since =
                (is_gone || has_room).then(|| warning.relieved_since.unwrap_or(now));
            let hold = MIN_HOLD.max(Duration::from_secs_f64(forecast.horizon()));
            let reason = match warning.relieved_since {
                Some(since) if now - since < CLEAR_DELAY => return true,
                Some(_) if is_gone => ClearReason::Exited,
                Some(_) => ClearReason::MoreRoom,
                None if now - warning.renewed < hold || is_stalled(warning.cgroup) => return true,
                None => ClearReason::GrowthStopped,
            };
            warning.announce_end(reason, cgroups, context);
            false
        });
    }

    /// The oldest warning that foretold a kill in this cgroup, or at this limit.
    pub fn foretelling(
        &self,
        victim: Option<CgroupId>,
        pool: Pool,
        cgroups: &Cgroups,
    ) -> Option<Warning> {
        let own = cgroups.tree.workload(victim);
        let apt = self.standing.iter().filter(|(id, warning)| {
            warning.pool == pool || cgroups.tree.workload(Some(**id)) == own
        });
        apt.map(|(_, warning)| warning).min_by_key(|warning| warning.since).cloned()
    }

    /// Takes down a victim's warning. The caller announces that, after the kill.
    pub fn take(&mut self, victim: Option<CgroupId>, cgroups: &Cgroups) -> Option<Warning> {
        let own = cgroups.tree.workload(victim)?;
        let mut taken =
            self.standing.extract_if(.., |id, _| cgroups.tree.workload(Some(*id)) == Some(own));
        taken.next().map(|(_, warning)| warning)
    }

    pub fn stands_on(&self, workload: &Workload, cgroups: &Cgroups) -> bool {
        self.standing
            .keys()
            .any(|id| cgroups.tree.workload(Some(*id)).is_some_and(|own| **own == *workload))
    }

    pub fn forecast_for(&self, pool: Pool) -> Option<Forecast> {
        let of_warning = || {
            self.standing
                .values()
                .find(|warning| warning.pool == pool)
                .map(|warning| warning.forecast)
        };
        self.threats.get(&pool).map(|threat| threat.forecast).or_else(of_warning)
    }

    /// The seconds until a limit that this cgroup is filling is reached.
    pub fn eta(&self, id: CgroupId, now: Moment) -> Option<f64> {
        let threats = self.threats.values().filter(|threat| threat.culprits.contains(&id));
        let soonest =
            threats.map(|threat| remaining(&threat.forecast, threat.at, now)).reduce(f64::min);
        let warning = self.standing.get(&id);
        soonest.or(warning.map(|warning| remaining(&warning.forecast, warning.renewed, now)))
    }
}

impl Warning {
    pub fn announce_end(&self, reason: ClearReason, cgroups: &Cgroups, context: &mut Context) {
        let cleared =
            OomCleared { reason, warned_seconds: super::seconds(context.now - self.since) };
        let event =
            event_in(Some(self.cgroup), context.now, Body::OomCleared(cleared), cgroups, context);
        context.effects.events.push(Event { trace_id: Some(self.trace_id), ..event });
    }
}

/// Growth that has yet to meet `memory.high` will not go on at the same rate beyond it.
fn will_be_throttled(pool: Pool, fill: Fill, forecast: &Forecast, cgroups: &Cgroups) -> bool {
    let began_at = Bytes((fill.level.as_f64() - forecast.rate * forecast.window) as u64);
    let high = pool.cgroup().and_then(|id| cgroups.tree.sample(id)?.high.bytes());
    high.is_some_and(|high| high < fill.limit && began_at < high + (fill.capacity - fill.limit))
}

/// The workloads that are filling a pool. Where none stands out, the pool's own cgroup.
fn culprits(pool: Pool, forecast: &Forecast, tracks: &Tracks, cgroups: &Cgroups) -> Vec<CgroupId> {
    let own = pool.cgroup().or_else(|| cgroups.tree.root());
    if let Some(id) = pool.cgroup().filter(|id| !cgroups.tree.has_foreign_descendants(*id)) {
        return vec![cgroups.root_cgroup_of(id).unwrap_or(id)];
    }
    let tops = cgroups.workloads.iter().filter_map(|(_, state)| cgroups.own_figures(state));
    let inside = tops.filter(|id| Pool::above(*id, cgroups).any(|above| above == pool));
    let growth = |id: &CgroupId| tracks.get(&Pool::Cgroup(*id))?.growth(forecast.window);
    let growing: Vec<_> =
        inside.filter(|id| growth(id).is_some_and(|rate| rate >= MIN_CULPRIT_SHARE * forecast.rate)).collect();
    if growing.is_empty() { own.into_iter().collect() } else { growing }
}
