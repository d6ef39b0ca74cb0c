//! Counters and histograms in per-CPU maps.

use agent_common::{
    Loss,
    tally::{BOUNDS_NS, BUCKETS, Histogram, TallyKey, WINDOW_SHIFT},
};
use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{PerCpuArray, PerCpuHashMap},
};

use crate::{
    kernel::now,
    shared::{Lookup, Shared},
};

#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(Loss::ALL.len() as u32, 0);

/// Counts one dropped record or entry.
#[inline(always)]
pub fn lose(loss: Loss) {
    if let Some(count) = LOSSES.find(&(loss as u32)) {
        count.add(1);
    }
}

/// Returns this CPU's tally for a cgroup in the current window, and creates it from `zero` if
/// needed. Returns `None`, and counts a loss, if the map is full.
#[inline(always)]
pub fn current<T>(map: &PerCpuHashMap<TallyKey, T>, cgroup: u64, zero: &T) -> Option<Shared<T>> {
    let key = TallyKey { cgroup, window: now() >> WINDOW_SHIFT };
    let tally = map.find(&key).or_else(|| {
        // The insert fails if another CPU got there first, so only the second lookup is conclusive.
        let _ = map.insert(key, zero, BPF_NOEXIST.into());
        map.find(&key)
    });
    if tally.is_none() {
        lose(Loss::TallyFull);
    }
    tally
}

pub const NO_DURATIONS: Histogram = Histogram { sum_ns: 0, buckets: [0; BUCKETS] };

#[inline(always)]
pub fn observe(histogram: Shared<Histogram>, duration_ns: u64) {
    field!(histogram.sum_ns).add(duration_ns as i64);
    for (bucket, bound) in BOUNDS_NS.into_iter().enumerate() {
        if duration_ns <= bound {
            return field!(histogram.buckets[bucket]).add(1);
        }
    }
    field!(histogram.buckets[BUCKETS - 1]).add(1);
}
