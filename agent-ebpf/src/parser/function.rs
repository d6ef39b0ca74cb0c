//! Handles the entry and the returns of a probed function.
//!
//! A return is paired with its entry by the depth of the stack, which is the same at both. The
//! depth also distinguishes a call from the calls nested in it, and from the second entry that Go
//! makes after it grows the stack.

use agent_common::parse::{Site, outcome, step, test};

use super::{
    call::{Call, Caller},
    registers::{Registers, user},
    tie,
};
use crate::kernel::now;

/// A call older than this is considered abandoned. On arm64 age is the only sign of that, because
/// the return address is in a register.
const CALL_TIMEOUT_NS: u64 = 60_000_000_000;

#[inline(never)]
pub fn enter(site: &Site, registers: &Registers, caller: &mut Caller) {
    let top = registers.stack_top();
    let stack = registers.stack_pointer();
    let depth = top.wrapping_sub(stack);
    let return_address = user(stack).unwrap_or(0);
    if let Some(outer) = caller.call() {
        if outer.place < depth && is_still_running(outer, top) {
            return;
        }
        caller.forget();
    }

    let length = registers.length(site.length);
    let mut load_key = caller.actor;
    // A decoder on the stack moves when the stack grows, so it is identified by its depth.
    let decoder = registers.argument(0);
    let decoder = if (stack..top).contains(&decoder) { top - decoder } else { decoder };
    let recent = match site.step & !step::GO {
        step::USER_RELOAD => None,
        _ => tie::find(&mut load_key, length, decoder),
    };
    // A function that the user named may load the file itself, so it is tracked even without a
    // load.
    if recent.is_none() && site.step & !step::GO == step::PARSE {
        return;
    }

    let Some(call) = caller.begin(site.function, depth) else { return };
    call.return_address = return_address;
    if let Some(recent) = recent {
        call.tie(load_key, recent);
    }
    call.announce();
}

#[inline(always)]
fn is_still_running(call: &Call, stack_top: u64) -> bool {
    let has_its_frame = cfg!(bpf_target_arch = "aarch64")
        || user(stack_top.wrapping_sub(call.place)) == Some(call.return_address);
    has_its_frame && now() < call.record.started + CALL_TIMEOUT_NS
}

#[inline(never)]
pub fn leave(site: &Site, registers: &Registers, caller: &mut Caller) {
    let depth = registers.stack_top().wrapping_sub(registers.stack_pointer());
    let actor = caller.actor;
    let Some(call) = caller.call().filter(|call| call.place == depth) else { return };
    let kind = site.step & !step::GO;
    if kind != step::PARSE
        && let Some(recent) = tie::latest(&actor)
        && field!(recent.load).get() >= call.record.started
    {
        call.load_key = actor;
        call.record.load = field!(recent.load).get();
    }
    call.end(outcome_of(site, registers), kind != step::USER_RELOAD);
    caller.forget();
}

/// Returns the [`outcome`] of a call, from its result registers.
#[inline(always)]
pub fn outcome_of(site: &Site, registers: &Registers) -> u8 {
    let result = registers.result(site.result);
    let failed = match site.test {
        test::STREAM_ERROR if result != 0 && is_end_of_file(registers.result(site.result + 1)) => {
            return outcome::END_OF_STREAM;
        }
        test::ERROR | test::STREAM_ERROR => result != 0,
        test::NONZERO => result as i32 != 0,
        test::ZERO => result as i32 == 0,
        test::NEGATIVE => (result as i32).is_negative(),
        test::NULL => result == 0,
        _ => return outcome::ENDED,
    };
    if failed { outcome::FAILED } else { outcome::OK }
}

/// Returns whether a Go error is `io.EOF`.
///
/// An unreadable error counts as `io.EOF`. That error points to the string "EOF" in the binary's
/// own pages, which may not be resident. A parser's errors have just been built, so their pages
/// are.
#[inline(always)]
fn is_end_of_file(error: u64) -> bool {
    user::<[u64; 2]>(error).is_none_or(|[text, len]| {
        len == 3 && user::<[u8; 3]>(text).is_none_or(|text| text == *b"EOF")
    })
}
