//! A function's entry and its returns.
//!
//! A return is paired with its entry by the depth of the stack, which is the same at both. That
//! tells a call from those nested in it, and from the second entry that follows stack growth.

use agent_common::parse::{Site, outcome, step, test};

use super::{
    call::{Call, Caller},
    registers::{Registers, user},
    tie,
};
use crate::kernel::now;

/// On arm64 the return address is in a register, so only age tells that a call was abandoned.
const LONGEST_CALL_NS: u64 = 60_000_000_000;

#[inline(never)]
pub fn enter(site: &Site, registers: &Registers, caller: &mut Caller) {
    let (top, stack) = (registers.stack_top(), registers.stack_pointer());
    let depth = top.wrapping_sub(stack);
    let return_address = user(stack).unwrap_or(0);
    if let Some(outer) = caller.call() {
        if outer.place < depth && is_still_running(outer, top) {
            return;
        }
        caller.forget();
    }
    let length = registers.length(site.length);
    let mut clue = caller.actor;
    // A decoder on the stack moves with it.
    let decoder = registers.argument(0);
    let decoder = if (stack..top).contains(&decoder) { top - decoder } else { decoder };
    let recent = match site.step & !step::GO {
        step::USER_RELOAD => None,
        _ => tie::find(&mut clue, length, decoder),
    };
    // A function that the user named may do its own loading, so it is followed regardless.
    if recent.is_none() && site.step & !step::GO == step::PARSE {
        return;
    }
    let Some(call) = caller.begin(site.function, depth) else { return };
    call.return_address = return_address;
    if let Some(recent) = recent {
        call.tie(clue, recent);
    }
    call.announce();
}

#[inline(always)]
fn is_still_running(call: &Call, stack_top: u64) -> bool {
    let has_its_frame = cfg!(bpf_target_arch = "aarch64")
        || user(stack_top.wrapping_sub(call.place)) == Some(call.return_address);
    has_its_frame && now() < call.record.started + LONGEST_CALL_NS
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
        call.clue = actor;
        call.record.load = field!(recent.load).get();
    }
    call.end(judge(site, registers), kind != step::USER_RELOAD);
    caller.forget();
}

#[inline(always)]
pub fn judge(site: &Site, registers: &Registers) -> u8 {
    let result = registers.result(site.result);
    let failed = match site.test {
        test::STREAM_ERROR if result != 0 && is_end_of_file(registers.result(site.result + 1)) => {
            return outcome::END_OF_STREAM;
        }
        test::ERROR | test::STREAM_ERROR => result != 0,
        test::NONZERO => result as i32 != 0,
        test::ZERO => result as i32 == 0,
        test::NEGATIVE => (result as i32) < 0,
        test::NULL => result == 0,
        _ => return outcome::ENDED,
    };
    if failed { outcome::FAILED } else { outcome::OK }
}

/// `io.EOF` points to the string "EOF" in the binary's own pages, which may not be resident. A
/// parser's errors have just been built, so theirs are.
#[inline(always)]
fn is_end_of_file(error: u64) -> bool {
    user::<[u64; 2]>(error).is_none_or(|[text, len]| {
        len == 3 && user::<[u8; 3]>(text).is_none_or(|text| text == *b"EOF")
    })
}
