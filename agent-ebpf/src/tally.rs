//! Counting in per-CPU maps.

use agent_common::{
    Loss,
    tally::{BOUNDS_NS, BUCKETS, Histogram, TallyKey, WINDOW_SHIFT},
};
use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{PerCpuArray, PerCpuHashMap},
};

use crate::kernel::{entry, now};

#[map]
static LOSSES: PerCpuArray<u64> = PerCpuArray::with_max_entries(Loss::ALL.len() as u32, 0);

/// Atomic even per CPU, because one program can preempt another.
#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: the instruction touches only `counter`.
    unsafe { core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) counter, in(reg) amount) };
}

#[inline(always)]
pub fn lose(loss: Loss) {
    if let Some(count) = entry(LOSSES.get_ptr_mut(loss as u32)) {
        add(count, 1);
    }
}

/// This CPU's tally for a cgroup in the current window, which starts as `zero`.
#[inline(always)]
pub fn current<T>(
    map: &PerCpuHashMap<TallyKey, T>,
    cgroup: u64,
    zero: &T,
) -> Option<&'static mut T> {
    let key = TallyKey { cgroup, window: now() >> WINDOW_SHIFT };
    let tally = entry(map.get_ptr_mut(key)).or_else(|| {
        // Another CPU may get there first, so only the second lookup tells.
        let _ = map.insert(key, zero, BPF_NOEXIST.into());
        entry(map.get_ptr_mut(key))
    });
    if tally.is_none() {
        lose(Loss::TallyFull);
    }
    tally
}

pub const NO_DURATIONS: Histogram = Histogram { sum_ns: 0, buckets: [0; BUCKETS] };

#[inline(always)]
pub fn observe(histogram: &mut Histogram, duration_ns: u64) {
    add(&mut histogram.sum_ns, duration_ns);
    for (bucket, bound) in histogram.buckets.iter_mut().zip(BOUNDS_NS) {
        if duration_ns <= bound {
            return add(bucket, 1);
        }
    }
    add(&mut histogram.buckets[BUCKETS - 1], 1);
}
