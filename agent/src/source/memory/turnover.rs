//! Decides when a cgroup whose page cache keeps changing needs a full sample.
//!
//! Most containers write logs or read files, so their cache fills their limit, and their usage says
//! nothing about growth. But every new page is *charged*: it either raises the usage, or takes the
//! place of a page that is reclaimed. Growth adds to the charges. So no sample is needed while the
//! charges keep the rate that the last sample showed to be only cache, and cannot have used much of
//! the room below the limit.

use std::time::Duration;

use model::{Bytes, MemorySample, Moment};

/// A sample is due once the charges exceed their usual rate by this share of the room.
const UNUSUAL_SHARE: f64 = 1.0 / 8.0;
/// A sample is also due once all charges reach this share of the room, since growth may have begun
/// just as the cache stopped changing.
const MAX_SHARE: f64 = 1.0 / 3.0;
/// A sample is due after this much waiting for memory, which may be the start of thrashing.
const MAX_STALLED: Duration = Duration::from_millis(100);

/// Unreclaimable memory is growing if it exceeds its recent peak by the usage divided by this.
const GROWTH_DIVISOR: u64 = 128;
/// Growth comes in steps, so it counts as going on for this long.
const GROWTH_DURATION: Duration = Duration::from_secs(5);
const PEAK_LIFETIME: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Turnover {
    /// What has been reclaimed, and how long that took, since the last sample.
    reclaimed: Bytes,
    stalled: Duration,
    /// The time and the usage of the last sample.
    sampled: Option<(Moment, Bytes)>,
    /// `None` unless the last sample found that only the cache was changing.
    steady: Option<Steady>,
    peak: Bytes,
    peak_expires: Moment,
    grows_until: Moment,
}

struct Steady {
    bytes_per_second: f64,
    room: f64,
    is_reclaiming: bool,
}

impl Turnover {
    pub fn add(&mut self, reclaimed: Bytes, stalled: Duration) {
        self.reclaimed = self.reclaimed + reclaimed;
        self.stalled = self.stalled.saturating_add(stalled);
    }

    pub fn is_steady(&self) -> bool {
        self.steady.is_some()
    }

    /// Whether the cgroup is known to reach a limit all the time, so that doing so is no news.
    pub fn is_reclaiming(&self) -> bool {
        self.steady.as_ref().is_some_and(|steady| steady.is_reclaiming)
    }

    /// Whether the cache alone explains this usage, and all reclaim since the last sample.
    pub fn explains(&self, now: Moment, usage: Bytes) -> bool {
        let Some(Steady { bytes_per_second, room, .. }) = self.steady else { return false };
        let Some((seconds, charged)) = self.charges(now, usage) else { return false };
        let most = (bytes_per_second * seconds + room * UNUSUAL_SHARE).min(room * MAX_SHARE);
        (-room * UNUSUAL_SHARE..=most).contains(&charged) && self.stalled < MAX_STALLED
    }

    /// Takes in a sample. `is_cache_moving` says that the cache has changed its size, and `is_calm`
    /// that nothing else calls for frequent samples.
    pub fn sampled(
        &mut self,
        now: Moment,
        sample: &MemorySample,
        is_cache_moving: bool,
        is_calm: bool,
    ) {
        let level = sample.breakdown.unreclaimable() + sample.breakdown.swap.unwrap_or_default();
        let is_growing = level.0 > self.peak.0 + sample.usage.0 / GROWTH_DIVISOR;
        if is_growing {
            self.grows_until = now + GROWTH_DURATION;
        }
        if is_growing || now >= self.peak_expires {
            self.peak = level;
            self.peak_expires = now + PEAK_LIFETIME;
        }

        // A full cgroup with no reclaim on record may have some that the probes do not see.
        let is_reclaiming = self.reclaimed > Bytes::ZERO;
        let is_turning_over = is_reclaiming || (is_cache_moving && !is_full(sample));
        let charges = self.charges(now, sample.usage).filter(|(seconds, _)| *seconds > 0.0);
        let room = limit(sample).map_or(sample.usage, |limit| sample.usage.min(limit - level));
        let is_steady = is_turning_over && is_calm && now >= self.grows_until;
        self.steady = match charges {
            Some((seconds, bytes)) if is_steady => Some(Steady {
                bytes_per_second: bytes.max(0.0) / seconds,
                room: room.as_f64(),
                is_reclaiming,
            }),
            _ => None,
        };
        self.sampled = Some((now, sample.usage));
        self.reclaimed = Bytes::ZERO;
        self.stalled = Duration::ZERO;
    }

    /// The seconds since the last sample, and the bytes that were charged in them and not freed.
    fn charges(&self, now: Moment, usage: Bytes) -> Option<(f64, f64)> {
        let (then, before) = self.sampled?;
        Some(((now - then).as_secs_f64(), (usage + self.reclaimed).as_f64() - before.as_f64()))
    }
}

/// Whether the usage is within a sixteenth of a limit.
pub fn is_full(sample: &MemorySample) -> bool {
    limit(sample).is_some_and(|limit| (limit - sample.usage).0 <= limit.0 / 16)
}

fn limit(sample: &MemorySample) -> Option<Bytes> {
    [sample.max, sample.high].into_iter().filter_map(model::Limit::bytes).min()
}

#[cfg(test)]
mod tests {
    use model::{Breakdown, Limit};

    use super::*;

    const LIMIT: u64 = 512;

    /// Follows a full cgroup for two minutes, and returns the seconds at which its charges called for a
    /// sample. `curve` gives the MiB of anonymous memory, and the MiB of cache that have been read so far.
    fn extra_samples(curve: impl Fn(u64) -> (u64, u64)) -> Vec<u64> {
        let mut turnover = Turnover::default();
        let (mut samples, mut due) = (Vec::new(), 0);
        for second in 1..120 {
            let now = Moment(0) + Duration::from_secs(second);
            let [(anon_before, read_before), (anon, read)] = [second - 1, second].map(&curve);
            turnover.add(Bytes::mib(anon + read - anon_before - read_before), Duration::ZERO);
            let usage = Bytes::mib(LIMIT);
            let is_explained = turnover.explains(now, usage);
            if is_explained && second < due {
                continue;
            }
            if !is_explained && second > 10 {
                samples.push(second);
            }
            let (anon, file) = (Bytes::mib(anon), Bytes::mib(LIMIT - anon));
            let breakdown = Breakdown { anon, file, ..Breakdown::default() };
            let max = Limit::At(usage);
            let sample = MemorySample { usage, max, breakdown, ..MemorySample::default() };
            turnover.sampled(now, &sample, false, true);
            due = second + 20;
        }
        samples
    }

    #[test]
    fn a_cache_that_turns_over_needs_no_extra_sample() {
        assert_eq!(extra_samples(|second| (100, 4 * second)), [0; 0]);
    }

    #[test]
    fn a_leak_behind_the_cache_is_seen_within_an_eighth_of_the_room_and_then_every_second() {
        let leak = |second: u64| 10 * second.saturating_sub(50).min(30);
        let samples = extra_samples(|second| (100 + leak(second), 2 * second));
        assert!(samples.starts_with(&(56..=80).collect::<Vec<_>>()), "{samples:?}");
    }

    #[test]
    fn a_leak_that_takes_over_from_the_cache_is_seen_within_a_third_of_the_room() {
        let leak = |second: u64| 10 * second.saturating_sub(50).min(30);
        let samples = extra_samples(|second| (100 + leak(second), 10 * second.min(50)));
        let first = samples.into_iter().find(|second| *second > 50).unwrap();
        assert!(leak(first) <= (LIMIT - 100) / 3 + 10, "{first}");
    }
}
