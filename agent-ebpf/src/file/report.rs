//! Reports finished loads to the agent. Every load is counted in `LOAD_TALLIES`. It is also sent
//! through `LOAD_RECORDS` if its cgroup is within the rate limit.

use agent_common::{
    Loss,
    load::{Load, LoadRecord, admission, ending},
    parse::ParseRecord,
    record::Record,
    tally::{LoadTally, TallyKey, result},
};
use aya_ebpf::{
    macros::map,
    maps::{HashMap, PerCpuHashMap, RingBuf},
};
use aya_log_ebpf::debug;

use super::{ENOENT, ENOTDIR, opens};
use crate::{
    kernel::copy_value,
    rate::{self, Bucket},
    ring,
    table::Table,
    tally::{self, NO_DURATIONS, lose},
};

/// The agent sets this map's size.
#[map]
static LOAD_RECORDS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// The agent sets this map's size.
#[map]
static LOAD_TALLIES: PerCpuHashMap<TallyKey, LoadTally> = PerCpuHashMap::with_max_entries(1, 0);

static NO_LOADS: LoadTally = LoadTally { results: [0; 5], durations: NO_DURATIONS };

/// A cgroup may report a burst of 500 first loads, and then 200 per second.
const FIRST_LOAD_INTERVAL_NS: u64 = 5_000_000;
const FIRST_LOAD_BURST_NS: u64 = 500 * FIRST_LOAD_INTERVAL_NS;

const EPERM: u32 = 1;
const EACCES: u32 = 13;

/// Decides now whether the agent will get a record of this load.
#[inline(always)]
pub fn admit(load: &mut Load) {
    if load.admission == admission::UNDECIDED {
        load.admission = if is_admitted(load) { admission::SEND } else { admission::COUNT };
    }
}

/// Whether the cgroup has loaded so many different files that not even a first load would be sent.
#[inline(never)]
pub fn admits_nothing(cgroup: u64) -> bool {
    rate::is_empty(cgroup, Bucket::FirstLoads, FIRST_LOAD_BURST_NS)
        && rate::is_empty(cgroup, Bucket::Loads, setting!(load_burst_ns))
}

#[inline(never)]
pub fn count_parse_failure(cgroup: u64) {
    if let Some(tally) = tally::current(&LOAD_TALLIES, cgroup, &NO_LOADS) {
        field!(tally.results[result::PARSE_FAILED]).add(1);
    }
}

/// Reports a load that no other program can access, and so needs no claim.
#[inline(never)]
pub fn send(record: &LoadRecord) {
    report(record, || true);
}

/// Reports a load and removes it from `map`. A sweep can race with a release, so only the caller
/// that removes the entry reports it. Returns whether this call removed it.
#[inline(never)]
pub fn take<K>(map: &HashMap<K, LoadRecord>, key: K, record: &LoadRecord, table: Table) -> bool {
    let cgroup = record.load.process.cgroup;
    report(record, || table.remove(map, cgroup, &key))
}

/// Counts and sends a load if `claim` returns true, which gives this run the sole right to report
/// it. Returns the result of `claim`.
#[inline(always)]
fn report(record: &LoadRecord, claim: impl FnOnce() -> bool) -> bool {
    // These fields are copied first, because the record's memory may be reused once it is claimed.
    let load = &record.load;
    let cgroup = load.process.cgroup;
    let errno = load.errno;
    let ending = load.ending;
    let duration = load.ended.saturating_sub(load.started);

    let is_sent = match load.admission {
        admission::UNDECIDED => is_admitted(load),
        decided => decided == admission::SEND,
    };
    let is_dropped = !is_sent || !has_room(cgroup);
    if is_dropped && load.is_first != 0 {
        opens::dropped(load.process.pid);
    }
    let claimed = if !is_sent {
        claim_without_record(claim, Loss::RateLimited)
    } else if is_dropped {
        claim_without_record(claim, Loss::LoadRingFull)
    } else if load.misses == 0 {
        publish::<Load>(load, claim)
    } else {
        publish::<LoadRecord>(record, claim)
    };

    if claimed && let Some(tally) = tally::current(&LOAD_TALLIES, cgroup, &NO_LOADS) {
        match errno {
            0 => field!(tally.results[result::OK]).add(1),
            ENOENT | ENOTDIR => field!(tally.results[result::NOT_FOUND]).add(1),
            EACCES | EPERM => field!(tally.results[result::PERMISSION_DENIED]).add(1),
            _ => field!(tally.results[result::OTHER]).add(1),
        }
        if ending == ending::FINISHED {
            tally::observe(field!(tally.durations), duration);
        }
    }
    claimed
}

/// Reports the listing of a directory. It shares the rate limit of loads, but is not counted as one.
#[inline(always)]
pub fn send_listing(listing: &Load) {
    if !is_admitted(listing) {
        lose(Loss::RateLimited);
    } else if has_room(listing.process.cgroup) {
        publish(listing, || true);
    } else {
        lose(Loss::LoadRingFull);
    }
}

/// Reports the start or the end of a parse.
#[inline(always)]
pub fn send_parse(cgroup: u64, record: &ParseRecord) {
    if has_room(cgroup) {
        publish(record, || true);
    } else {
        lose(Loss::LoadRingFull);
    }
}

#[inline(never)]
fn has_room(cgroup: u64) -> bool {
    ring::has_room(&LOAD_RECORDS, Bucket::LoadRing, cgroup)
}

#[inline(always)]
fn publish<T: Record>(record: &T, claim: impl FnOnce() -> bool) -> bool {
    let Some(mut slot) = ring::reserve_tagged::<T>(&LOAD_RECORDS) else {
        debug!(&(), "the ring of load records is full");
        return claim_without_record(claim, Loss::LoadRingFull);
    };
    copy_value(&mut slot.record().record, record);
    if claim() {
        slot.submit();
        true
    } else {
        slot.discard();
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

/// Applies the rate limit. Staleness tracking depends on a process's first load of each version, so
/// first loads can also draw on a separate, larger bucket.
#[inline(never)]
fn is_admitted(load: &Load) -> bool {
    let cgroup = load.process.cgroup;
    let interval = setting!(load_interval_ns);
    interval == 0
        || rate::admit(cgroup, Bucket::Loads, interval, setting!(load_burst_ns))
        || (load.is_first != 0
            && rate::admit(cgroup, Bucket::FirstLoads, FIRST_LOAD_INTERVAL_NS, FIRST_LOAD_BURST_NS))
}
