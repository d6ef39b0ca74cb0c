//! Writes to the ring buffers that all workloads share.
//!
//! While a ring is less than half full, any cgroup may write to it. Beyond that, each cgroup is
//! rate-limited, so a cgroup that floods the ring leaves room for the others.

use agent_common::{
    record::{Record, Tagged},
    scope,
};
use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE},
    maps::{RingBuf, ring_buf::RingBufEntry},
};

use crate::rate::{self, Bucket};

/// Once a ring is half full, a cgroup may write a burst of 50 records and then 5 per second.
const RECORD_INTERVAL_NS: u64 = 200_000_000;
const BURST_NS: u64 = 50 * RECORD_INTERVAL_NS;

/// Reserved space for one record, which must be submitted or discarded.
pub struct Slot<T: 'static>(RingBufEntry<T>);

impl<T> Slot<T> {
    /// Returns the record. It is not cleared, so it holds the ring's old bytes.
    #[inline(always)]
    pub fn record(&mut self) -> &mut T {
        // SAFETY: this run of the program owns the slot until it is submitted. The kernel has
        // initialised the bytes, and every record is made of integers.
        unsafe { self.0.assume_init_mut() }
    }

    #[inline(always)]
    pub fn submit(self) {
        self.0.submit(0);
    }

    #[inline(always)]
    pub fn discard(self) {
        self.0.discard(0);
    }
}

/// Returns whether `cgroup` may write to `ring` now. `bucket` is the token bucket for that ring.
#[inline(always)]
pub fn has_room(ring: &RingBuf, bucket: Bucket, cgroup: u64) -> bool {
    // When only one command and its children are watched, no other workload needs the room.
    setting!(scope) == scope::CHILDREN
        || ring.query(BPF_RB_AVAIL_DATA.into()) < ring.query(BPF_RB_RING_SIZE.into()) / 2
        || rate::admit(cgroup, bucket, RECORD_INTERVAL_NS, BURST_NS)
}

/// Reserves space for a record. Returns `None` if the ring is full.
///
/// # Safety
///
/// Any bytes must be a valid `T`.
#[inline(always)]
pub unsafe fn reserve<T: 'static>(ring: &RingBuf) -> Option<Slot<T>> {
    ring.reserve(0).map(Slot)
}

/// Reserves space for a record in a ring that holds several types, and writes its tag.
#[inline(always)]
pub fn reserve_tagged<T: Record>(ring: &RingBuf) -> Option<Slot<Tagged<T>>> {
    // SAFETY: the structs that cross the kernel boundary are proven to be plain bytes.
    let mut slot = unsafe { reserve::<Tagged<T>>(ring) }?;
    slot.record().tag = T::TAG;
    Some(slot)
}
