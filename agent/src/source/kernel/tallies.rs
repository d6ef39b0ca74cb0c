//! Reading the per-CPU counts as what is new since the last reading.

use std::collections::HashMap;

use agent_common::tally::{Histogram, LoadTally, TallyKey, WINDOW_SHIFT, result};
use aya::maps::{MapData, PerCpuHashMap};
use model::{CgroupId, Durations, LoadCounts, Moment};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::load::Plain;

/// A map whose values are made of nothing but 64-bit counters.
pub struct Tallies<T: FromBytes + IntoBytes + Copy + 'static> {
    map: PerCpuHashMap<MapData, Plain<TallyKey>, Plain<T>>,
    /// What has been reported of each window that is still in the map.
    reported: HashMap<(u64, u64), Vec<u64>>,
}

impl<T: FromBytes + IntoBytes + Immutable + Copy> Tallies<T> {
    pub fn new(map: PerCpuHashMap<MapData, Plain<TallyKey>, Plain<T>>) -> Self {
        Self { map, reported: HashMap::new() }
    }

    pub fn drain(&mut self, now: Moment) -> Vec<(CgroupId, T)> {
        // A probe that took its key just before a window's end may still be about to write.
        let oldest_open = now.0.saturating_sub(1 << (WINDOW_SHIFT - 1)) >> WINDOW_SHIFT;
        let mut news = Vec::new();
        for (Plain(key), per_cpu) in self.map.iter().flatten().collect::<Vec<_>>() {
            let mut total = vec![0u64; size_of::<T>() / 8];
            for Plain(value) in per_cpu.iter() {
                for (sum, word) in total.iter_mut().zip(value.as_bytes().as_chunks().0) {
                    *sum = sum.wrapping_add(u64::from_ne_bytes(*word));
                }
            }
            let before = self.reported.remove(&(key.cgroup, key.window)).unwrap_or_default();
            let before = before.into_iter().chain(std::iter::repeat(0));
            let new: Vec<u64> =
                total.iter().zip(before).map(|(now, before)| now.wrapping_sub(before)).collect();
            if new.iter().any(|count| *count != 0) {
                news.extend(
                    T::read_from_bytes(new.as_bytes()).ok().map(|new| (CgroupId(key.cgroup), new)),
                );
            }
            if key.window >= oldest_open || self.map.remove(&Plain(key)).is_err() {
                self.reported.insert((key.cgroup, key.window), total);
            }
        }
        news
    }
}

pub fn durations(Histogram { sum_ns, buckets }: Histogram) -> Durations {
    Durations { sum_ns, buckets }
}

pub fn load_counts(tally: LoadTally) -> LoadCounts {
    LoadCounts {
        ok: tally.results[result::OK],
        not_found: tally.results[result::NOT_FOUND],
        permission_denied: tally.results[result::PERMISSION_DENIED],
        parse_failed: tally.results[result::PARSE_FAILED],
        other: tally.results[result::OTHER],
        durations: durations(tally.durations),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_probes_and_the_model_agree_on_buckets_and_on_the_window_for_a_parse() {
        assert_eq!(agent_common::tally::BOUNDS_NS, model::BOUNDS_NS);
        let window = model::observation::TIE_WINDOW.as_nanos();
        assert_eq!(u128::from(agent_common::parse::TIE_WINDOW_NS), window);
    }
}
