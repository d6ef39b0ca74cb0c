//! Token buckets. Each is kept as the time at which it will have paid off what it has spent.

use agent_common::change::mix;
use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    kernel::now,
    shared::{Lookup, Shared},
};

/// By a digest of a cgroup and a [`Bucket`].
#[map]
static DEBTS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4096, 0);

/// Each cgroup has one of each.
#[derive(Clone, Copy)]
pub enum Bucket {
    Loads,
    FirstLoads,
    LoadRing,
    ChangeRing,
    BinaryRing,
    KillRing,
}

/// Takes a token from one of a cgroup's buckets, if there is one.
#[inline(always)]
pub fn admit(cgroup: u64, bucket: Bucket, interval: u64, tolerance: u64) -> bool {
    let key = mix(mix(0, cgroup), bucket as u64);
    match DEBTS.find(&key) {
        Some(paid_off) => afford(paid_off, interval, tolerance),
        None => {
            let _ = DEBTS.insert(key, now() + interval, 0);
            true
        }
    }
}

#[inline(always)]
pub fn afford(paid_off: Shared<u64>, interval: u64, tolerance: u64) -> bool {
    let now = now();
    let due = paid_off.get();
    if due > now + tolerance {
        return false;
    }
    paid_off.set(now.max(due) + interval);
    true
}
