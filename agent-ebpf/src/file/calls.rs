//! The arguments of calls in progress, for the kinds of hook that cannot see them at the exit.

use agent_common::{Loss, load::CALLS_IN_PROGRESS};
use aya_ebpf::{
    bindings::BPF_NOEXIST,
    macros::{map, raw_tracepoint},
    maps::HashMap,
    programs::RawTracePointContext,
};

use super::filter;
use crate::{kernel::now, shared::Lookup, tally::lose, task::current_thread};

#[derive(Clone, Copy)]
pub struct Call {
    pub started: u64,
    pub name: u64,
    pub dirfd: i32,
    pub flags: u32,
}

/// By thread. Every open passes through it, so it is not shared out like the other maps: the agent
/// makes room instead, with [`sweep_call`].
#[map]
static CALLS: HashMap<u32, Call> = HashMap::with_max_entries(CALLS_IN_PROGRESS, 0);

/// An open that has taken this long is asleep.
const SLOW_NS: u64 = 200_000_000;

#[inline(always)]
pub fn remember(dirfd: i32, name: u64, flags: u32) {
    if !filter::is_for_reading(flags) {
        // The return from this call must not find the arguments of another.
        return drop_leftover();
    }
    let thread = current_thread();
    let call = Call { started: now(), name, dirfd, flags };
    if CALLS.insert(thread, &call, BPF_NOEXIST.into()).is_err() {
        drop_leftover();
        if CALLS.insert(thread, &call, 0).is_err() {
            lose(Loss::TrackingFull);
        }
    }
}

#[inline(always)]
pub fn recall() -> Option<Call> {
    let thread = current_thread();
    // SAFETY: only this thread writes it.
    let call = unsafe { *CALLS.find(&thread)?.borrow() };
    CALLS.remove(thread).ok()?;
    Some(call)
}

/// The kernel has only a few return probes for a function, and threads that sleep in it can hold
/// them all. A call that got none is still here at its thread's next call or exit.
#[inline(always)]
pub fn drop_leftover() {
    if CALLS.remove(current_thread()).is_ok() {
        lose(Loss::ReturnMissed);
    }
}

/// Gives up on a thread's call if it is asleep. The agent runs this when the map is crowded.
#[raw_tracepoint]
fn sweep_call(ctx: RawTracePointContext) {
    let thread: u32 = ctx.arg(0);
    if let Some(call) = CALLS.find(&thread)
        && now() > field!(call.started).get() + SLOW_NS
        && CALLS.remove(thread).is_ok()
    {
        lose(Loss::TrackingFull);
    }
}
