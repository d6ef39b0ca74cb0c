//! Handing a finished load to the agent: always counted in `LOAD_TALLIES`, and sent through
//! `LOAD_RECORDS` while its cgroup keeps within its rate.

use agent_common::{
    Loss,
    load::{Load, LoadRecord, admission, ending},
    tally::{LoadTally, TallyKey, result},
};
use aya_ebpf::{
    macros::map,
    maps::{HashMap, LruHashMap, PerCpuHashMap, RingBuf},
};
use aya_log_ebpf::debug;

use super::{ENOENT, ENOTDIR};
use crate::{
    kernel::{copy_value, entry, now},
    tally::{self, NO_DURATIONS, lose},
};

/// The agent sizes it.
#[map]
pub static LOAD_RECORDS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The agent sizes it.
#[map]
static LOAD_TALLIES: PerCpuHashMap<TallyKey, LoadTally> = PerCpuHashMap::with_max_entries(1, 0);

/// For each cgroup, when it will have paid off the records that it has sent.
#[map]
static LOAD_DEBTS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4096, 0);

static NO_LOADS: LoadTally = LoadTally { results: [0; 5], durations: NO_DURATIONS };

/// Marks a cgroup's debt for first loads: 500 at once, and then 200 a second.
const FIRST_LOADS: u64 = 1 << 62;
const FIRST_INTERVAL_NS: u64 = 5_000_000;
const FIRST_TOLERANCE_NS: u64 = 500 * FIRST_INTERVAL_NS;

const EPERM: u32 = 1;
const EACCES: u32 = 13;

/// Decides now whether the agent will get a record of this load.
#[inline(always)]
pub fn admit(load: &mut Load) {
    load.admission = if is_admitted(load) { admission::SEND } else { admission::COUNT };
}

#[inline(never)]
pub fn count_parse_failure(cgroup: u64) {
    if let Some(tally) = tally::current(&LOAD_TALLIES, cgroup, &NO_LOADS) {
        tally::add(&mut tally.results[result::PARSE_FAILED], 1);
    }
}

/// Reports a load that no other program can reach.
#[inline(never)]
pub fn send(record: &LoadRecord) {
    report(record, || true);
}

/// Reports a load and removes it from `map`. A sweep can race with a release, and then only
/// the one that removes it reports it. Returns whether this was that one.
#[inline(never)]
pub fn take<K>(map: &HashMap<K, LoadRecord>, key: K, record: &LoadRecord) -> bool {
    report(record, || map.remove(&key).is_ok())
}

#[inline(always)]
fn report(record: &LoadRecord, claim: impl FnOnce() -> bool) -> bool {
    // Once claimed, the record's memory may be reused.
    let load = &record.load;
    let (cgroup, errno, ending) = (load.process.cgroup, load.errno, load.ending);
    let duration = load.ended.saturating_sub(load.started);

    let is_sent = match load.admission {
        admission::UNDECIDED => is_admitted(load),
        decided => decided == admission::SEND,
    };
    let claimed = if !is_sent {
        claim_without_record(claim, Loss::RateLimited)
    } else if load.misses == 0 {
        publish::<Load>(load, claim)
    } else {
        publish::<LoadRecord>(record, claim)
    };
    if claimed && let Some(tally) = tally::current(&LOAD_TALLIES, cgroup, &NO_LOADS) {
        match errno {
            0 => tally::add(&mut tally.results[result::OK], 1),
            ENOENT | ENOTDIR => tally::add(&mut tally.results[result::NOT_FOUND], 1),
            EACCES | EPERM => tally::add(&mut tally.results[result::PERMISSION_DENIED], 1),
            _ => tally::add(&mut tally.results[result::OTHER], 1),
        }
        if ending == ending::FINISHED {
            tally::observe(&mut tally.durations, duration);
        }
    }
    claimed
}

#[inline(always)]
fn publish<T: Copy + 'static>(record: &T, claim: impl FnOnce() -> bool) -> bool {
    let Some(mut slot) = LOAD_RECORDS.reserve::<T>(0) else {
        debug!(&(), "the ring of load records is full");
        return claim_without_record(claim, Loss::LoadRingFull);
    };
    copy_value(slot.as_mut_ptr(), record);
    if claim() {
        slot.submit(0);
        true
    } else {
        slot.discard(0);
        false
    }
}

#[inline(always)]
fn claim_without_record(claim: impl FnOnce() -> bool, loss: Loss) -> bool {
    let claimed = claim();
    if claimed {
        lose(loss);
    }
    claimed
}

/// Staleness depends on a process's first load of a version, so those have a wide lane of their own.
#[inline(never)]
fn is_admitted(load: &Load) -> bool {
    let (cgroup, interval) = (load.process.cgroup, setting!(load_interval_ns));
    interval == 0
        || is_within_rate(cgroup, interval, setting!(load_burst_ns))
        || (load.is_first != 0
            && is_within_rate(cgroup | FIRST_LOADS, FIRST_INTERVAL_NS, FIRST_TOLERANCE_NS))
}

#[inline(always)]
fn is_within_rate(key: u64, interval: u64, tolerance: u64) -> bool {
    match entry(LOAD_DEBTS.get_ptr_mut(key)) {
        Some(paid_off) => afford(paid_off, interval, tolerance),
        None => {
            let _ = LOAD_DEBTS.insert(key, now() + interval, 0);
            true
        }
    }
}

/// A token bucket, kept as a single time.
#[inline(always)]
pub fn afford(paid_off: &mut u64, interval: u64, tolerance: u64) -> bool {
    let now = now();
    let can = *paid_off <= now + tolerance;
    if can {
        *paid_off = now.max(*paid_off) + interval;
    }
    can
}
