//! Merges the attempts of a search path into one load. A program may try many names before it finds
//! its config file.
//!
//! A search begins at a missing name and collects the misses that follow. If they all share a stem
//! (`app.yaml`, `app.toml`), only a file with that stem ends the search. Otherwise any file does.
//! The search fails when the process exits, pauses, or starts again from the first name.

use agent_common::{
    Loss,
    load::{Load, LoadRecord, MISS_LEN, MISSES_LISTED, OPEN_TIMEOUT_NS, SEARCH_PAUSE_NS},
};
use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::HashMap,
    programs::RawTracePointContext,
};

use super::{filter::byte_from_end, report};
use crate::{
    kernel::{copy_string, copy_value, now, opaque},
    shared::Lookup,
    table::{Insertion, Table},
    tally::lose,
};

/// The searches in progress, by process id. Each is stored as the `not_found` load to report if it
/// fails.
#[map]
static SEARCHES: HashMap<u32, LoadRecord> =
    HashMap::with_max_entries(Table::Searches.capacity(), 0);

/// The stem hash of a search whose names have different stems.
const MIXED_STEMS: u32 = 0;
/// How much of the end of a file's name counts towards its stem.
const STEM_LEN: u32 = 32;

/// Returns the search that a process has in progress.
///
/// # Safety
///
/// This run of the program must hold no other reference to the search.
#[inline(always)]
unsafe fn search_of<'a>(pid: u32) -> Option<&'a mut LoadRecord> {
    // SAFETY: threads of one process that search at once can mix up their lists of misses. That is
    // harmless, because any bytes are valid there.
    SEARCHES.find(&pid).map(|search| unsafe { search.borrow() })
}

/// Hashes the file's name without its extension.
#[inline(never)]
pub fn stem_hash(load: &Load) -> u32 {
    let mut hash = 0u32;
    let mut in_extension = true;
    for back in 0..STEM_LEN {
        match byte_from_end(load, back) {
            None | Some(b'/') => break,
            Some(b'.') if in_extension => {
                hash = 0;
                in_extension = false;
            }
            Some(byte) => hash = hash.wrapping_mul(31).wrapping_add(byte.into()),
        }
    }
    // The top bit keeps the hash from being `MIXED_STEMS`.
    hash | (1 << 31)
}

/// Adds a missing name to the process's search, or starts a new search with it.
#[inline(always)]
pub fn missed(pid: u32, miss: &mut LoadRecord) {
    // SAFETY: this run has no other reference to the search.
    if let Some(search) = unsafe { search_of(pid) } {
        if search.load.path_hash != miss.load.path_hash && is_live(search, miss.load.started) {
            if search.load.stem_hash != miss.load.stem_hash {
                search.load.stem_hash = MIXED_STEMS;
            }
            search.load.opened = miss.load.opened;
            search.load.ended = miss.load.opened;
            return add_miss(&mut search.load.misses, &mut search.missed, &miss.load);
        }
        report::take(&SEARCHES, pid, search, Table::Searches);
    }

    let mut misses = 0;
    add_miss(&mut misses, &mut miss.missed, &miss.load);
    miss.load.misses = misses;
    if Table::Searches.insert(&SEARCHES, miss.load.process.cgroup, &pid, miss) != Insertion::Done {
        lose(Loss::TrackingFull);
        report::send(miss);
    }
}

#[inline(always)]
fn add_miss(misses: &mut u32, listed: &mut [[u8; MISS_LEN]; MISSES_LISTED], miss: &Load) {
    if (*misses as usize) < MISSES_LISTED {
        let slot = &mut listed[opaque(misses) as usize % MISSES_LISTED];
        slot[0] = 0;
        if (miss.path_len as usize) < MISS_LEN {
            copy_string(slot, miss.path.as_ptr() as u64);
        }
    }
    *misses += 1;
}

/// Ends the process's search and copies its misses to `record`, if this is the file it looked for.
#[inline(always)]
pub fn found(pid: u32, record: &mut LoadRecord) {
    // SAFETY: this run has no other reference to the search.
    let Some(search) = (unsafe { search_of(pid) }) else { return };
    let stem = search.load.stem_hash;
    if (stem == MIXED_STEMS || stem == record.load.stem_hash)
        && is_live(search, record.load.started)
    {
        copy_value(&mut record.missed, &search.missed);
        let misses = search.load.misses;
        if Table::Searches.remove(&SEARCHES, search.load.process.cgroup, &pid) {
            record.load.misses = misses;
        }
    }
}

/// Reports the process's search, if it has one, as failed.
#[inline(always)]
pub fn give_up(pid: u32) {
    // SAFETY: this run has no other reference to the search.
    if let Some(search) = unsafe { search_of(pid) } {
        report::take(&SEARCHES, pid, search, Table::Searches);
    }
}

#[inline(always)]
fn is_live(search: &LoadRecord, time: u64) -> bool {
    time < search.load.ended + SEARCH_PAUSE_NS && time < search.load.started + OPEN_TIMEOUT_NS
}

/// Reports a search that has timed out. The agent runs this in the same way as `sweep_file`.
#[raw_tracepoint]
fn sweep_search(ctx: RawTracePointContext) {
    let pid: u32 = ctx.arg(0);
    // SAFETY: this run has no other reference to the search.
    if let Some(search) = unsafe { search_of(pid) }
        && (ctx.arg::<u64>(1) != 0 || !is_live(search, now()))
    {
        report::take(&SEARCHES, pid, search, Table::Searches);
    }
}
