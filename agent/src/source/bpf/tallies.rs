//! Reads the per-CPU counters, and returns their increase since the last read.

use std::{collections::HashMap, time::Duration};

use agent_common::tally::{Histogram, TallyKey, WINDOW_SHIFT};
use anyhow::Result;
use aya::{
    Ebpf,
    maps::{IterableMap, MapData, PerCpuHashMap},
};
use model::{CgroupId, Durations, Moment};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{
    maps::{Plain, take},
    syscall::read_batch,
};

/// The memory budget of each map, across all CPUs.
const MAX_BYTES: usize = 2 << 20;
const BATCH: usize = 64;
/// Iterating a BPF map is expensive even when it is empty, so a map is not read again for this long.
/// It is just over a window, so that most entries are read at most twice.
const INTERVAL: Duration = Duration::from_millis(1100);

/// A per-CPU map by cgroup and time window, whose values are made of nothing but 64-bit counters.
pub struct Tallies<T: FromBytes + IntoBytes + Copy + 'static> {
    map: PerCpuHashMap<MapData, Plain<TallyKey>, Plain<T>>,
    /// The totals already reported for each cgroup and window that is still in the map.
    reported: HashMap<(u64, u64), T>,
    cpus: usize,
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
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        Ok(Self { map: take(ebpf, name)?, cpus, reported: HashMap::new(), idle_until: Moment(0) })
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
        for (key, total) in self.totals() {
            let entry = (key.cgroup, key.window);
            let before = self.reported.remove(&entry).unwrap_or_else(T::new_zeroed);
            let increase = combine(total, &before, u64::wrapping_sub);
            if increase.as_bytes() != T::new_zeroed().as_bytes() {
                increases.push((CgroupId(key.cgroup), increase));
            }

            // An entry that stays in the map is read again, so its total must be remembered.
            if key.window >= oldest_open || self.map.remove(&Plain(key)).is_err() {
                self.reported.insert(entry, total);
            }
        }
        increases
    }

    /// Returns each entry, summed over the CPUs. aya would make two system calls for each.
    fn totals(&self) -> Vec<(TallyKey, T)> {
        let mut keys = [TallyKey::new_zeroed(); BATCH];
        let mut values = vec![T::new_zeroed(); BATCH * self.cpus];
        let mut totals = Vec::new();
        let mut position = None;
        loop {
            // SAFETY: `take` has checked the sizes of the key and the value, which is a multiple of 8 bytes.
            // The kernel writes one value for each possible CPU.
            let read =
                unsafe { read_batch(self.map.map().fd(), &mut position, &mut keys, &mut values) };
            let Ok(count) = read else { break };
            let sum = |per_cpu: &[T]| {
                per_cpu
                    .iter()
                    .fold(T::new_zeroed(), |sum, one| combine(sum, one, u64::wrapping_add))
            };
            totals.extend(keys[..count].iter().copied().zip(values.chunks(self.cpus).map(sum)));
            if position.is_none() {
                break;
            }
        }
        totals
    }
}

/// Applies an operation to each counter of one tally and the same counter of another.
fn combine<T: FromBytes + IntoBytes + Immutable>(
    mut one: T,
    other: &T,
    operation: impl Fn(u64, u64) -> u64,
) -> T {
    let counters = one.as_mut_bytes().as_chunks_mut().0.iter_mut();
    for (counter, other) in counters.zip(other.as_bytes().as_chunks().0) {
        *counter =
            operation(u64::from_ne_bytes(*counter), u64::from_ne_bytes(*other)).to_ne_bytes();
    }
    one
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
