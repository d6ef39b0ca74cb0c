//! Reads the per-CPU counters, and returns their increase since the last read.

use std::{collections::HashMap, time::Duration};

use agent_common::tally::{Histogram, TallyKey, WINDOW_SHIFT};
use anyhow::Result;
use aya::{
    Ebpf,
    maps::{MapData, PerCpuHashMap},
};
use model::{CgroupId, Durations, Moment};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::maps::{Plain, take};

/// The memory budget of each map, across all CPUs.
const MAX_BYTES: usize = 2 << 20;
/// Iterating a BPF map is expensive even when it is empty, so a map is not read again for this long.
/// It is just over a window, so that most entries are read at most twice.
const INTERVAL: Duration = Duration::from_millis(1100);

/// A per-CPU map by cgroup and time window, whose values are made of nothing but 64-bit counters.
pub struct Tallies<T: FromBytes + IntoBytes + Copy + 'static> {
    map: PerCpuHashMap<MapData, Plain<TallyKey>, Plain<T>>,
    /// The totals already reported for each cgroup and window that is still in the map.
    reported: HashMap<(u64, u64), Vec<u64>>,
    idle_until: Moment,
}

impl<T: FromBytes + IntoBytes + Immutable + Copy> Tallies<T> {
    /// The number of entries to give the map.
    pub fn size() -> u32 {
        // Loading the object fails, and says why, if the CPUs cannot be counted.
        let cpus = aya::util::nr_cpus().unwrap_or(1);
        (MAX_BYTES / (size_of::<T>() * cpus)).clamp(128, 4096) as u32
    }

    pub fn take(ebpf: &mut Ebpf, name: &str) -> Result<Self> {
        Ok(Self { map: take(ebpf, name)?, reported: HashMap::new(), idle_until: Moment(0) })
    }

    /// Makes the next [`Self::drain`] read the map, however recently it was read.
    pub fn wake(&mut self) {
        self.idle_until = Moment(0);
    }

    /// Returns what has been counted since the last call.
    pub fn drain(&mut self, now: Moment) -> Vec<(CgroupId, T)> {
        if now < self.idle_until {
            return Vec::new();
        }
        self.idle_until = now + INTERVAL;
        // A probe that computed its key just before a window ended may still be about to write, so
        // a window stays open for half a window longer.
        let oldest_open = now.0.saturating_sub(1 << (WINDOW_SHIFT - 1)) >> WINDOW_SHIFT;
        let mut increases = Vec::new();
        for (Plain(key), per_cpu) in self.map.iter().flatten().collect::<Vec<_>>() {
            let total = sum_of_cpus(&per_cpu);
            let before = self.reported.remove(&(key.cgroup, key.window)).unwrap_or_default();
            let mut increase = total.clone();
            for (count, before) in increase.iter_mut().zip(before) {
                *count = count.wrapping_sub(before);
            }
            if increase.iter().any(|count| *count != 0)
                && let Ok(tally) = T::read_from_bytes(increase.as_bytes())
            {
                increases.push((CgroupId(key.cgroup), tally));
            }

            // An entry that stays in the map is read again, so its total must be remembered.
            if key.window >= oldest_open || self.map.remove(&Plain(key)).is_err() {
                self.reported.insert((key.cgroup, key.window), total);
            }
        }
        increases
    }
}

fn sum_of_cpus<T: IntoBytes + Immutable>(per_cpu: &[Plain<T>]) -> Vec<u64> {
    let mut total = vec![0u64; size_of::<T>() / 8];
    for Plain(value) in per_cpu {
        for (sum, word) in total.iter_mut().zip(value.as_bytes().as_chunks().0) {
            *sum = sum.wrapping_add(u64::from_ne_bytes(*word));
        }
    }
    total
}

pub fn durations(Histogram { sum_ns, buckets }: Histogram) -> Durations {
    Durations { sum_ns, buckets }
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
