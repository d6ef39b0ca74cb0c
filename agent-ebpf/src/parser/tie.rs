//! Deciding which load a parse belongs to, if any.
//!
//! A parse whose input has a known length belongs to a load of a file of that size. One that
//! reads a stream belongs to the latest load by the same goroutine or thread, while that file is
//! open, or as its first parse, or as a further document from the same decoder.

use agent_common::{
    load::{Load, admission},
    parse::TIE_WINDOW_NS,
};
use aya_ebpf::{macros::map, maps::LruHashMap};

use crate::{
    kernel::now,
    shared::{Lookup, Shared},
};

/// A goroutine, a thread or a length, within one process.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Clue {
    pub process: u32,
    pub kind: u32,
    pub value: u64,
}

pub const THREAD: u32 = 0;
pub const GOROUTINE: u32 = 1;
const LENGTH: u32 = 2;

#[repr(C)]
pub struct Recent {
    /// When the load began, which names it within its process.
    pub load: u64,
    pub cgroup: u64,
    size: u64,
    /// When parses stop belonging to it; `OPEN` until it is released.
    until: u64,
    /// The decoder that last read it.
    decoder: u64,
    pub parses: u32,
    /// Whether the agent gets a record of the load, and so wants those of its parses.
    pub is_reported: u16,
    pub has_failed: u16,
}

/// Not an `Option`, whose unset payload the compiler may read and the verifier may not.
pub const UNKNOWN_LENGTH: u64 = u64::MAX;
const OPEN: u64 = u64::MAX;
/// A file of many documents gets no spans beyond this many.
pub const MAX_PARSES: u32 = 32;
/// A shorter input matches a file's size by chance too easily.
const TELLING_LENGTH: u64 = 16;

#[map]
static RECENT: LruHashMap<Clue, Recent> = LruHashMap::with_max_entries(4096, 0);

#[inline(always)]
fn clues(load: &Load) -> [Clue; 3] {
    [(THREAD, load.process.thread.into()), (GOROUTINE, load.goroutine), (LENGTH, load.size)]
        .map(|(kind, value)| Clue { process: load.global_pid, kind, value })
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
    let [thread, goroutine, length] = &clues(load);
    let _ = RECENT.insert(thread, &recent, 0);
    let _ = RECENT.insert(goroutine, &recent, 0);
    // Each size takes an entry of its own, so a flood of loads would push out other workloads'.
    if load.admission == admission::SEND {
        let _ = RECENT.insert(length, &recent, 0);
    }
}

#[inline(never)]
pub fn released(load: &Load) {
    for clue in &clues(load) {
        if let Some(recent) = of(clue, load.started) {
            field!(recent.until).set(now() + TIE_WINDOW_NS);
        }
    }
}

/// What is known of `load`, while it is still the latest with this clue.
#[inline(always)]
pub fn of(clue: &Clue, load: u64) -> Option<Shared<Recent>> {
    latest(clue).filter(|recent| field!(recent.load).get() == load)
}

#[inline(always)]
pub fn latest(clue: &Clue) -> Option<Shared<Recent>> {
    RECENT.find(clue)
}

/// The load that a parse by `actor` belongs to. `actor` becomes the clue that found it.
#[inline(always)]
pub fn find(actor: &mut Clue, length: u64, decoder: u64) -> Option<Shared<Recent>> {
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
        latest(actor).filter(|recent| length >= TELLING_LENGTH && is_current(recent))
    })
}

/// Leaves time for another parse of the same input.
#[inline(always)]
pub fn prolong(recent: Shared<Recent>) {
    let until = field!(recent.until);
    until.set(until.get().max(now() + TIE_WINDOW_NS));
}
