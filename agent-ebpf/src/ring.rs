//! Writing to the rings that all workloads share.
//!
//! The first half of a ring is for whoever comes. In the second half each cgroup gets only a few
//! records, so one that floods the ring leaves room for the others.

use agent_common::{
    record::{Record, Tagged},
    scope,
};
use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_RING_SIZE},
    maps::{RingBuf, ring_buf::RingBufEntry},
};

use crate::rate::{self, Bucket};

/// In the second half, a cgroup may write 50 records at once and then 5 a second.
const INTERVAL_NS: u64 = 200_000_000;
const TOLERANCE_NS: u64 = 50 * INTERVAL_NS;

/// Room for one record, which must be submitted or discarded.
pub struct Slot<T: 'static>(RingBufEntry<T>);

impl<T> Slot<T> {
    /// The record still holds whatever bytes the ring had there.
    #[inline(always)]
    pub fn record(&mut self) -> &mut T {
        // SAFETY: the slot is this run's until it is submitted. The kernel has initialised its
        // bytes, and every record is made of integers.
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

/// Whether `cgroup` may write to `ring` now. `bucket` is the one that stands for that ring.
#[inline(always)]
pub fn has_room(ring: &RingBuf, bucket: Bucket, cgroup: u64) -> bool {
    // One command and its children have nobody to leave room for.
    setting!(scope) == scope::CHILDREN
        || ring.query(BPF_RB_AVAIL_DATA.into()) < ring.query(BPF_RB_RING_SIZE.into()) / 2
        || rate::admit(cgroup, bucket, INTERVAL_NS, TOLERANCE_NS)
}

/// # Safety
///
/// Any bytes must be a valid `T`.
#[inline(always)]
pub unsafe fn reserve<T: 'static>(ring: &RingBuf) -> Option<Slot<T>> {
    ring.reserve(0).map(Slot)
}

/// For a ring that holds several types of record.
#[inline(always)]
pub fn reserve_tagged<T: Record>(ring: &RingBuf) -> Option<Slot<Tagged<T>>> {
    // SAFETY: the structs that cross the kernel boundary are proven to be plain bytes.
    let mut slot = unsafe { reserve::<Tagged<T>>(ring) }?;
    slot.record().tag = T::TAG;
    Some(slot)
}
