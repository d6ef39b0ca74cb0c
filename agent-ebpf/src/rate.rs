//! Rate limiting with token buckets.
//!
//! A bucket is stored as a single time: the moment at which it will be full again. Taking a token
//! moves that time `interval` later, and is refused while the time is more than `burst` ahead of
//! now. This is the generic cell rate algorithm.

use agent_common::change::mix;
use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    kernel::now,
    shared::{Lookup, Shared},
};

/// The time at which each bucket is full again, keyed by a digest of a cgroup and a [`Bucket`].
#[map]
static RATE_BUCKETS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4096, 0);

/// The kinds of token bucket. Each cgroup has one of each kind.
#[derive(Clone, Copy)]
pub enum Bucket {
    Loads,
    FirstLoads,
    DataFiles,
    LoadRing,
    ChangeRing,
    BinaryRing,
    KillRing,
    ExitRing,
    ReaderRing,
}

/// Takes a token from one of a cgroup's buckets. Returns false if the bucket is empty.
#[inline(always)]
pub fn admit(cgroup: u64, bucket: Bucket, interval: u64, burst: u64) -> bool {
    let key = key_of(cgroup, bucket);
    if let Some(full_at) = RATE_BUCKETS.find(&key) {
        take_token(full_at, interval, burst)
    } else {
        let _ = RATE_BUCKETS.insert(key, now() + interval, 0);
        true
    }
}

/// Whether [`admit`] would refuse now.
#[inline(always)]
pub fn is_empty(cgroup: u64, bucket: Bucket, burst: u64) -> bool {
    RATE_BUCKETS.find(&key_of(cgroup, bucket)).is_some_and(|full_at| full_at.get() > now() + burst)
}

#[inline(always)]
fn key_of(cgroup: u64, bucket: Bucket) -> u64 {
    mix(mix(0, cgroup), bucket as u64)
}

/// Takes a token from the bucket whose state is `full_at`. Returns false if the bucket is empty.
#[inline(always)]
pub fn take_token(full_at: Shared<u64>, interval: u64, burst: u64) -> bool {
    let now = now();
    let due = full_at.get();
    if due > now + burst {
        return false;
    }
    full_at.set(now.max(due) + interval);
    true
}
