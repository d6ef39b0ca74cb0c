//! Shares the capacity of a hash map fairly between cgroups.
//!
//! An eBPF program cannot search a map for the cgroup with the most entries and evict one, so the
//! limit applies on insertion. A cgroup may add an entry while it holds fewer entries than are
//! still free in the first three quarters of the map. A single cgroup can therefore fill three
//! eighths. The last quarter is reserved for cgroups that hold less than 1/128 of the map.

use agent_common::change::mix;
use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::map,
    maps::{Array, HashMap},
};

use crate::shared::Lookup;

/// The number of counters for each table. Cgroups are counted by a hash of their id, so the counts
/// need no cleanup. Two cgroups that get the same counter have one share between them.
const COUNTERS: u32 = 4096;

/// The entry counts. Each table has [`COUNTERS`] counts for cgroups, followed by its total.
#[map]
static TABLE_COUNTS: Array<u64> = Array::with_max_entries(Table::COUNT * (COUNTERS + 1), 0);

const EEXIST: i32 = -17;

/// The maps whose capacity is shared in this way.
#[derive(Clone, Copy)]
pub enum Table {
    OpenFiles,
    Searches,
    Readers,
    Places,
    Stalls,
}

#[derive(PartialEq)]
pub enum Insertion {
    Done,
    /// The key was there already, and keeps its value.
    Exists,
    NoRoom,
}

impl Table {
    const COUNT: u32 = 5;

    pub const fn capacity(self) -> u32 {
        match self {
            Self::OpenFiles => 1024,
            Self::Searches => 256,
            Self::Readers => 8192,
            Self::Places => 16_384,
            Self::Stalls => 4096,
        }
    }

    #[inline(always)]
    pub fn insert<K, V>(self, map: &HashMap<K, V>, cgroup: u64, key: &K, value: &V) -> Insertion {
        if !has_room(self.first_counter(), self.capacity().into(), cgroup) {
            return Insertion::NoRoom;
        }
        // The count comes first, so that a removal on another CPU never takes it below zero.
        count(self.first_counter(), cgroup, 1);
        let Err(error) = map.insert(key, value, BPF_NOEXIST.into()) else {
            return Insertion::Done;
        };
        count(self.first_counter(), cgroup, -1);
        if error == EEXIST { Insertion::Exists } else { Insertion::NoRoom }
    }

    /// Removes an entry, and returns whether it existed. `cgroup` must be the one that inserted it.
    #[inline(always)]
    pub fn remove<K, V>(self, map: &HashMap<K, V>, cgroup: u64, key: &K) -> bool {
        let was_there = map.remove(key).is_ok();
        if was_there {
            count(self.first_counter(), cgroup, -1);
        }
        was_there
    }

    #[inline(always)]
    const fn first_counter(self) -> u32 {
        self as u32 * (COUNTERS + 1)
    }
}

#[inline(always)]
fn counter_of(cgroup: u64) -> u32 {
    (mix(0, cgroup) >> 32) as u32 % COUNTERS
}

#[inline(never)]
fn has_room(first_counter: u32, capacity: u64, cgroup: u64) -> bool {
    let Some(own) = TABLE_COUNTS.find(&(first_counter + counter_of(cgroup))) else { return false };
    let Some(total) = TABLE_COUNTS.find(&(first_counter + COUNTERS)) else { return false };
    // The comparison is signed, because a race over a reused key can take one cgroup's count a
    // little below zero.
    let own = own.get() as i64;
    own < (capacity / 128) as i64 || own + (total.get() as i64) < (capacity / 4 * 3) as i64
}

#[inline(never)]
fn count(first_counter: u32, cgroup: u64, change: i64) {
    for counter in [counter_of(cgroup), COUNTERS] {
        if let Some(count) = TABLE_COUNTS.find(&(first_counter + counter)) {
            count.add(change);
        }
    }
}
