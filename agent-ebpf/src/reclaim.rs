//! Measures memory stalls, which are the events behind `memory.pressure`.
//!
//! Hooks: `psi_memstall_enter` and `psi_memstall_leave` (fentry or kprobe). Where only tracepoints
//! work, the begin and end of direct and cgroup reclaim; those miss waits for refaults and
//! `memory.high` throttling. The end of cgroup reclaim also counts the pages. Output: `STALL_TALLIES`.

use agent_common::{
    Loss,
    tally::{StallTally, TallyKey},
};
use aya_ebpf::{
    macros::{fentry, kprobe, map, raw_tracepoint},
    maps::{HashMap, PerCpuHashMap},
    programs::{FEntryContext, ProbeContext, RawTracePointContext},
};

use crate::{
    kernel::{now, read},
    shared::Lookup,
    table::{Insertion, Table},
    tally::{self, NO_DURATIONS, lose},
    task::{Task, current_thread},
};

struct Stall {
    started: u64,
    /// The address of the caller's flags. Both hooks receive it, so it pairs a leave with its
    /// enter.
    token: u64,
    cgroup: u64,
}

/// The threads that are stalled now.
#[map]
static STALLS: HashMap<u32, Stall> = HashMap::with_max_entries(Table::Stalls.capacity(), 0);

/// The stall durations of each cgroup. The agent sets the map's size.
#[map]
static STALL_TALLIES: PerCpuHashMap<TallyKey, StallTally> = PerCpuHashMap::with_max_entries(1, 0);

static NO_STALLS: StallTally = StallTally { durations: NO_DURATIONS, reclaimed_pages: 0 };

#[fentry]
fn stall_fentry(ctx: FEntryContext) {
    enter_unless_nested(ctx.arg(0));
}

#[fentry]
fn unstall_fentry(ctx: FEntryContext) {
    leave(ctx.arg(0));
}

#[kprobe]
fn stall_kprobe(ctx: ProbeContext) {
    enter_unless_nested(ctx.arg(0).unwrap_or(0));
}

#[kprobe]
fn unstall_kprobe(ctx: ProbeContext) {
    leave(ctx.arg(0).unwrap_or(0));
}

#[raw_tracepoint]
fn reclaim_began(_: RawTracePointContext) {
    enter(0);
}

#[raw_tracepoint]
fn reclaim_ended(_: RawTracePointContext) {
    leave(0);
}

#[raw_tracepoint]
fn reclaim_counted(ctx: RawTracePointContext) {
    let cgroup = Task::current().watched_cgroup();
    if cgroup != 0
        && let Some(tally) = tally::current(&STALL_TALLIES, cgroup, &NO_STALLS)
    {
        field!(tally.reclaimed_pages).add(ctx.arg(0));
    }
}

#[inline(always)]
fn enter_unless_nested(token: u64) {
    let bit = at!(stall.in_memstall);
    let flags: u8 = read(Task::current().0 + bit / 8);
    let is_nested = (flags >> (bit % 8)) & 1 != 0;
    if !is_nested {
        enter(token);
    }
}

#[inline(always)]
fn enter(token: u64) {
    let cgroup = Task::current().watched_cgroup();
    if cgroup == 0 {
        return;
    }
    let thread = current_thread();
    // An earlier stall of this thread is still there if its end was missed.
    if let Some(earlier) = STALLS.find(&thread) {
        Table::Stalls.remove(&STALLS, field!(earlier.cgroup).get(), &thread);
    }
    let stall = Stall { started: now(), token, cgroup };
    if Table::Stalls.insert(&STALLS, cgroup, &thread, &stall) != Insertion::Done {
        lose(Loss::TrackingFull);
    }
}

#[inline(always)]
fn leave(token: u64) {
    let thread = current_thread();
    let Some(stall) = STALLS.find(&thread) else { return };
    if field!(stall.token).get() != token {
        return;
    }
    let cgroup = field!(stall.cgroup).get();
    if let Some(tally) = tally::current(&STALL_TALLIES, cgroup, &NO_STALLS) {
        tally::observe(field!(tally.durations), now() - field!(stall.started).get());
    }
    Table::Stalls.remove(&STALLS, cgroup, &thread);
}
