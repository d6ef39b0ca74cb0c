//! Decides which changes of a cgroup's usage are worth a full sample.
//!
//! A busy workload moves up and down all the time, within a *band* that it has shown lately. No answer
//! can change there: it is no nearer to its limit than it has just been. So those readings are only
//! collected. If the next sample finds the page cache as it was, they were moves of unreclaimable
//! memory, and go into the history.

use std::time::Duration;

use model::{Bytes, MemorySample, Moment};

/// A usage is outside the band if it is beyond an edge by that edge divided by this.
const MARGIN_DIVISOR: u64 = 128;
/// The band is made of the last two periods, each of which lasts at least this long.
const PERIOD: Duration = Duration::from_secs(15);
/// The cache has not moved if it has changed by at most these parts of the usage and of its move.
const NOISE_DIVISOR: u64 = 256;
const MOVE_DIVISOR: u64 = 8;

#[derive(Default)]
pub struct Band {
    /// The lowest and the highest usage, in this period and in the one before.
    edges: [(Bytes, Bytes); 2],
    period_ends: Moment,
    /// The usage, the reclaimable memory and the swap in the last sample.
    sampled: Option<[Bytes; 3]>,
    /// The changes of the usage since that sample.
    readings: Vec<(Moment, Bytes)>,
    /// At the last sample, the usage did not show what unreclaimable memory was doing.
    pub is_cache_moving: bool,
}

impl Band {
    pub fn contains(&self, usage: Bytes) -> bool {
        let [(low, high), (earlier_low, earlier_high)] = self.edges;
        let (low, high) = (low.min(earlier_low).0, high.max(earlier_high).0);
        (low - low / MARGIN_DIVISOR..=high + high / MARGIN_DIVISOR).contains(&usage.0)
    }

    /// Keeps a reading from inside the band.
    pub fn collect(&mut self, now: Moment, usage: Bytes) {
        let last = self.readings.last().map(|(_, usage)| *usage);
        if last.or(self.sampled.map(|[usage, ..]| usage)) != Some(usage) {
            self.readings.push((now, usage));
        }
    }

    pub fn has_readings(&self) -> bool {
        !self.readings.is_empty()
    }

    /// Takes in a sample, and returns the readings since the last one that it confirms.
    pub fn confirm(&mut self, now: Moment, sample: &MemorySample) -> Vec<(Moment, Bytes)> {
        let MemorySample { usage, breakdown, .. } = *sample;
        let reclaimable = breakdown.file + breakdown.reclaimable_slab.unwrap_or_default();
        let figures = [usage, reclaimable, breakdown.swap.unwrap_or_default()];
        let readings = std::mem::take(&mut self.readings);
        let before = self.sampled.replace(figures);
        self.is_cache_moving = before.is_some_and(|before| {
            let [moved, cache, swap] = [0, 1, 2].map(|at| figures[at].0.abs_diff(before[at].0));
            cache.saturating_add(swap) > usage.0 / NOISE_DIVISOR + moved / MOVE_DIVISOR
        });

        if before.is_none() || self.is_cache_moving {
            self.edges = [(usage, usage); 2];
            return Vec::new();
        }
        let usages = readings.iter().map(|(_, usage)| *usage);
        let widen = |(low, high): (Bytes, Bytes), usage| (low.min(usage), high.max(usage));
        let current = usages.chain([usage]).fold(self.edges[0], widen);
        self.edges[0] = current;
        if now >= self.period_ends {
            self.period_ends = now + PERIOD;
            self.edges = [(usage, usage), current];
        }
        readings
    }
}

#[cfg(test)]
mod tests {
    use model::Breakdown;

    use super::*;

    /// Visits for five minutes, with a sample at least every 20 s. `curve` gives the MiB of anonymous
    /// memory and of cache. Returns the number of samples and of confirmed readings.
    fn visit(curve: impl Fn(u64) -> (u64, u64)) -> (u32, usize) {
        let mut band = Band::default();
        let (mut samples, mut confirmed, mut due) = (0, 0, 0);
        for second in 0..300 {
            let now = Moment(0) + Duration::from_secs(second);
            let (anon, file) = curve(second);
            let (anon, file) = (Bytes::mib(anon), Bytes::mib(file));
            if second < due && band.contains(anon + file) {
                band.collect(now, anon + file);
                continue;
            }
            let breakdown = Breakdown { anon, file, ..Breakdown::default() };
            let sample = MemorySample { usage: anon + file, breakdown, ..MemorySample::default() };
            confirmed += band.confirm(now, &sample).len();
            samples += 1;
            due = second + 20;
        }
        (samples, confirmed)
    }

    #[test]
    fn a_workload_that_moves_within_its_band_is_seldom_sampled_and_loses_no_reading() {
        let (samples, confirmed) = visit(|second| (100 + 5 * (second * 3 % 5), 10));
        assert!(samples < 20 && samples as usize + confirmed > 280, "{samples}, {confirmed}");
    }

    #[test]
    fn each_new_high_is_sampled_even_after_an_earlier_peak() {
        assert_eq!(visit(|second| (100 + 8 * second.min(100), 0)).0, 101 + 9);
        let (samples, _) = visit(|second| (if second == 1 { 2000 } else { 10 * second }, 0));
        assert!(samples > 140, "{samples}");
    }

    #[test]
    fn a_move_of_the_cache_never_passes_for_one_of_unreclaimable_memory() {
        assert_eq!(visit(|second| (100, 5 * (second * 3 % 5))), (300, 0));
    }
}
