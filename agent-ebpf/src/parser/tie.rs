//! Decides which load a parse belongs to, if any.
//!
//! A parse whose input has a known length belongs to a recent load of a file of that size.
//!
//! A parse that reads a stream belongs to the latest load by the same goroutine or thread, in three
//! cases: the file is still open, the parse is the load's first, or the same decoder reads a
//! further document.

use agent_common::{
    load::{Load, admission},
    parse::TIE_WINDOW_NS,
};
use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    kernel::now,
    shared::{Lookup, Shared},
};

/// A key for finding a recent load: a goroutine, a thread or a file size, within one process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LoadKey {
    pub process: u32,
    pub kind: u32,
    pub value: u64,
}

pub const THREAD: u32 = 0;
pub const GOROUTINE: u32 = 1;
const LENGTH: u32 = 2;

/// A recent load that parses can still be linked to.
#[repr(C)]
pub struct Recent {
    /// When the load began. This identifies the load within its process.
    pub load: u64,
    pub cgroup: u64,
    size: u64,
    /// The deadline for further parses of this load; `OPEN` until the file is released.
    until: u64,
    /// The decoder that last read the file.
    decoder: u64,
    pub parses: u32,
    /// Whether the agent gets a record of the load, and so wants those of its parses.
    pub is_reported: u16,
    pub has_failed: u16,
}

/// Marks an input of unknown length. An `Option` would not do: the compiler may read the
/// uninitialised payload of a `None`, which the verifier rejects.
pub const UNKNOWN_LENGTH: u64 = u64::MAX;
const OPEN: u64 = u64::MAX;
/// The most parses that are reported for one load, such as a file of many documents.
pub const MAX_PARSES: u32 = 32;
/// A shorter input matches a file's size by chance too easily.
const MIN_MATCH_LENGTH: u64 = 16;

#[map]
static RECENT: LruHashMap<LoadKey, Recent> = LruHashMap::with_max_entries(4096, 0);

#[inline(always)]
fn keys_of(load: &Load) -> [LoadKey; 3] {
    [(THREAD, load.process.thread.into()), (GOROUTINE, load.goroutine), (LENGTH, load.size)]
        .map(|(kind, value)| LoadKey { process: load.global_pid, kind, value })
}

#[inline(never)]
pub fn opened(load: &Load) {
    let recent = Recent {
        load: load.started,
        cgroup: load.process.cgroup,
        size: load.size,
        until: OPEN,
        decoder: 0,
        parses: 0,
        is_reported: (load.admission == admission::SEND).into(),
        has_failed: 0,
    };
    let [thread, goroutine, length] = &keys_of(load);
    let _ = RECENT.insert(thread, &recent, 0);
    let _ = RECENT.insert(goroutine, &recent, 0);
    // Each size takes its own entry, so a flood of loads would evict the entries of other
    // workloads. Only loads within the rate limit are therefore stored by size.
    if load.admission == admission::SEND {
        let _ = RECENT.insert(length, &recent, 0);
    }
}

#[inline(never)]
pub fn released(load: &Load) {
    for key in &keys_of(load) {
        if let Some(recent) = of(key, load.started) {
            field!(recent.until).set(now() + TIE_WINDOW_NS);
        }
    }
}

/// Returns the load that began at time `load`, if it is still the latest one with this key.
#[inline(always)]
pub fn of(key: &LoadKey, load: u64) -> Option<Shared<Recent>> {
    latest(key).filter(|recent| field!(recent.load).get() == load)
}

#[inline(always)]
pub fn latest(key: &LoadKey) -> Option<Shared<Recent>> {
    RECENT.find(key)
}

/// Finds the load that a parse by `actor` belongs to, and sets `actor` to the key that matched.
#[inline(always)]
pub fn find(actor: &mut LoadKey, length: u64, decoder: u64) -> Option<Shared<Recent>> {
    let time = now();
    let is_current = |recent: &Shared<Recent>| time <= field!(recent.until).get();
    let own = latest(actor).filter(is_current);
    if length == UNKNOWN_LENGTH {
        let recent = own.filter(|recent| {
            field!(recent.until).get() == OPEN
                || field!(recent.parses).get() == 0
                || field!(recent.decoder).get() == decoder
        })?;
        field!(recent.decoder).set(decoder);
        return Some(recent);
    }
    own.filter(|recent| field!(recent.size).get() == length).or_else(|| {
        actor.kind = LENGTH;
        actor.value = length;
        latest(actor).filter(|recent| length >= MIN_MATCH_LENGTH && is_current(recent))
    })
}

/// Extends the load's deadline, to allow another parse of the same input.
#[inline(always)]
pub fn extend_deadline(recent: Shared<Recent>) {
    let until = field!(recent.until);
    until.set(until.get().max(now() + TIE_WINDOW_NS));
}
