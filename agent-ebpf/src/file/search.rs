//! Search paths. A program that tries many names before it finds its file makes one load.
//!
//! A search begins at a missing name and takes in the misses that follow. If they all share a
//! stem (`app.yaml`, `app.toml`), only a file with that stem ends it; if not, any file does.
//! It fails when the process exits, pauses, or starts again from the first name.

use agent_common::{
    Loss,
    load::{Load, LoadRecord, MISS_LEN, MISSES_LISTED, OPEN_PATIENCE_NS, SEARCH_PAUSE_NS},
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

/// By process id. Each holds the `not_found` load to report if it fails.
#[map]
static SEARCHES: HashMap<u32, LoadRecord> =
    HashMap::with_max_entries(Table::Searches.capacity(), 0);

const MIXED_STEMS: u32 = 0;
/// How much of the end of a file's name counts towards its stem.
const STEM_LEN: u32 = 32;

/// The search that a process has begun.
///
/// # Safety
///
/// This run must hold no other reference to it.
#[inline(always)]
unsafe fn search_of<'a>(pid: u32) -> Option<&'a mut LoadRecord> {
    // SAFETY: threads of one process that search at once can mix their lists of misses, and those
    // are only bytes.
    SEARCHES.find(&pid).map(|search| unsafe { search.borrow() })
}

#[inline(never)]
pub fn stem_hash(load: &Load) -> u32 {
    let (mut hash, mut in_ending) = (0u32, true);
    for back in 0..STEM_LEN {
        match byte_from_end(load, back) {
            None | Some(b'/') => break,
            Some(b'.') if in_ending => (hash, in_ending) = (0, false),
            Some(byte) => hash = hash.wrapping_mul(31).wrapping_add(byte.into()),
        }
    }
    // Never `MIXED_STEMS`.
    hash | 1 << 31
}

#[inline(always)]
pub fn missed(pid: u32, miss: &mut LoadRecord) {
    // SAFETY: this is the only lookup of it.
    if let Some(search) = unsafe { search_of(pid) } {
        if search.load.path_hash != miss.load.path_hash && is_live(search, miss.load.started) {
            if search.load.stem_hash != miss.load.stem_hash {
                search.load.stem_hash = MIXED_STEMS;
            }
            search.load.opened = miss.load.opened;
            search.load.ended = miss.load.opened;
            return list(&mut search.load.misses, &mut search.missed, &miss.load);
        }
        report::take(&SEARCHES, pid, search, Table::Searches);
    }
    let mut misses = 0;
    list(&mut misses, &mut miss.missed, &miss.load);
    miss.load.misses = misses;
    if Table::Searches.insert(&SEARCHES, miss.load.process.cgroup, &pid, miss) != Insertion::Done {
        lose(Loss::TrackingFull);
        report::send(miss);
    }
}

#[inline(always)]
fn list(misses: &mut u32, listed: &mut [[u8; MISS_LEN]; MISSES_LISTED], miss: &Load) {
    if (*misses as usize) < MISSES_LISTED {
        let slot = &mut listed[opaque(misses) as usize % MISSES_LISTED];
        slot[0] = 0;
        if (miss.path_len as usize) < MISS_LEN {
            copy_string(slot, miss.path.as_ptr() as u64);
        }
    }
    *misses += 1;
}

/// Attaches the process's search to `record`, if this is the file that it was after.
#[inline(always)]
pub fn found(pid: u32, record: &mut LoadRecord) {
    // SAFETY: this is the only lookup of it.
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

#[inline(always)]
pub fn give_up(pid: u32) {
    // SAFETY: this is the only lookup of it.
    if let Some(search) = unsafe { search_of(pid) } {
        report::take(&SEARCHES, pid, search, Table::Searches);
    }
}

#[inline(always)]
fn is_live(search: &LoadRecord, time: u64) -> bool {
    time < search.load.ended + SEARCH_PAUSE_NS && time < search.load.started + OPEN_PATIENCE_NS
}

/// Reports a search that has gone quiet. The agent runs this like `sweep_file`.
#[raw_tracepoint]
fn sweep_search(ctx: RawTracePointContext) {
    let pid: u32 = ctx.arg(0);
    // SAFETY: this is the only lookup of it.
    if let Some(search) = unsafe { search_of(pid) }
        && (ctx.arg::<u64>(1) != 0 || !is_live(search, now()))
    {
        report::take(&SEARCHES, pid, search, Table::Searches);
    }
}
