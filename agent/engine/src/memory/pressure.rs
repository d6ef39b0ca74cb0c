//! Stalls, and the two states that they can amount to: thrashing and throttling.
//!
//! Pressure says nothing of a coming kill without swap, so it has no part in the forecast.

use std::time::Duration;

use model::{
    CgroupId, MemorySample, MemoryState, Moment,
    event::{Body, MemoryThrashing, MemoryThrottled},
};

use crate::{cgroups::Cgroups, context::Context, events::event_in};

/// Rates are averaged over about this many seconds, like PSI's shortest average.
const SMOOTHING_SECONDS: f64 = 10.0;
/// A state begins when this share of the time is lost to stalls for `MIN_STALL_DURATION`, and ends when
/// the share falls below `CALM_SHARE`.
const STALLED_SHARE: f64 = 0.1;
const CALM_SHARE: f64 = 0.03;
const MIN_STALL_DURATION: Duration = Duration::from_secs(3);
/// Stalls with fewer refaults a second than this are plain reclaim, as when streaming a file.
const MIN_THRASHING_REFAULTS: f64 = 20.0;
/// Usage within this share of `memory.high` is at it: reclaim keeps it a little below.
const AT_HIGH_SHARE: f64 = 0.95;

/// How fast a counter is rising.
#[derive(Default)]
pub struct RateMeter {
    last: Option<(Moment, u64)>,
    pub per_second: Option<f64>,
}

impl RateMeter {
    fn update(&mut self, at: Moment, count: Option<u64>) {
        if let Some(((then, before), count)) = self.last.zip(count) {
            let elapsed = (at - then).as_secs_f64();
            let past = self.per_second.unwrap_or(0.0) * SMOOTHING_SECONDS;
            self.per_second =
                Some((past + count.saturating_sub(before) as f64) / (SMOOTHING_SECONDS + elapsed));
        }
        self.last = count.map(|count| (at, count));
    }
}

#[derive(Default)]
pub struct PressureTracker {
    pub state: Option<MemoryState>,
    pub refaults: RateMeter,
    pub major_faults: RateMeter,
    /// In microseconds.
    stalls: RateMeter,
    /// What the probes have timed, which stands in for PSI where that is off.
    pub timed_stalls_ns: u64,
    stalled_since: Option<Moment>,
}

impl PressureTracker {
    pub fn update(&mut self, at: Moment, sample: &MemorySample) {
        self.stalls.update(
            at,
            Some(sample.pressure.map_or(self.timed_stalls_ns / 1000, |psi| psi.some_us)),
        );
        self.refaults.update(at, sample.refaults);
        self.major_faults.update(at, sample.major_faults);
        self.stalled_since = (self.share() >= STALLED_SHARE).then(|| self.stalled_since.unwrap_or(at));
        if self.is_calm() {
            self.state = None;
        }
    }

    fn share(&self) -> f64 {
        (self.stalls.per_second.unwrap_or(0.0) / 1e6).min(1.0)
    }

    pub fn is_calm(&self) -> bool {
        self.share() < CALM_SHARE
    }

    /// Announces a state that a workload has just entered.
    pub fn judge(&mut self, id: CgroupId, cgroups: &Cgroups, context: &mut Context) {
        if self.stalled_since.is_none_or(|since| context.now - since < MIN_STALL_DURATION) {
            return;
        }
        let Some((state, body)) = self.diagnose(id, cgroups) else { return };
        if self.state.replace(state) != Some(state) {
            let event = event_in(Some(id), context.now, body, cgroups, context);
            context.effects.events.push(event);
        }
    }

    fn diagnose(&self, id: CgroupId, cgroups: &Cgroups) -> Option<(MemoryState, Body)> {
        let stalled_ratio = (self.share() * 100.0).round() / 100.0;
        let held = cgroups.tree.samples_above(id).find_map(|(id, sample)| {
            let high_bytes = sample
                .high
                .bytes()
                .filter(|high| sample.usage.as_f64() >= AT_HIGH_SHARE * high.as_f64())?;
            Some(MemoryThrottled {
                stalled_ratio,
                high_cgroup: cgroups.tree.path(Some(id))?,
                high_bytes,
                usage_bytes: sample.usage,
            })
        });
        if let Some(held) = held {
            return Some((MemoryState::Throttled, Body::MemoryThrottled(held)));
        }
        let thrashing = MemoryThrashing {
            stalled_ratio,
            refaults_per_second: self.refaults.per_second.filter(|rate| *rate >= MIN_THRASHING_REFAULTS)? as u64,
            limit_bytes: cgroups.tree.binding_limit(id).map(|(limit, _)| limit),
            unreclaimable_bytes: cgroups.tree.sample(id)?.breakdown.unreclaimable(),
        };
        Some((MemoryState::Thrashing, Body::MemoryThrashing(thrashing)))
    }
}
