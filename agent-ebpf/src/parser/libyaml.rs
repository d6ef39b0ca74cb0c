//! Tracks libyaml parses. A parse runs from the call that sets its input to the deletion of its
//! parser, so the function that is called for every YAML event needs no probe.

use agent_common::parse::{Site, outcome};

use super::{
    call::{Call, Caller},
    registers::{Registers, user},
    tie,
};

/// Offsets in `yaml_parser_t`. Callers allocate that struct, so its layout is part of the library's
/// ABI.
const ERROR: u64 = 0;
const PROBLEM_LINE: u64 = 40;
const STATE: u64 = 392;

const SCANNER_ERROR: u32 = 3;
const BETWEEN_DOCUMENTS: u32 = 2;
const AT_END: u32 = 23;

#[inline(never)]
pub fn input(site: &Site, registers: &Registers, caller: &mut Caller) {
    let length = registers.length(site.length);
    let mut load_key = caller.actor;
    // Each parse has its own parser, often at the same address, so the time identifies the decoder.
    if let Some(recent) = tie::find(&mut load_key, length, crate::kernel::now())
        && let Some(call) = caller.begin(site.function, registers.argument(0))
    {
        call.tie(load_key, recent);
        call.announce();
    }
}

/// Reports a failure or a finished document at once, because some callers delete their parser much
/// later, or never. Each report replaces the previous one.
#[inline(never)]
pub fn progress(caller: &mut Caller) {
    let Some(call) = caller.call() else { return };
    if has_failed(call) {
        call.end(outcome::FAILED, true);
        caller.forget();
    } else if matches!(user(call.place + STATE), Some(BETWEEN_DOCUMENTS | AT_END)) {
        call.end(outcome::OK, true);
    }
}

#[inline(never)]
pub fn delete(registers: &Registers, caller: &mut Caller) {
    let Some(call) = caller.call().filter(|call| call.place == registers.argument(0)) else {
        return;
    };
    if has_failed(call) {
        call.end(outcome::FAILED, true);
    } else if call.record.outcome == outcome::RUNNING {
        call.end(outcome::OK, true);
    }
    caller.forget();
}

/// Returns whether the parser has an error, and records the error's line and column if it has them.
#[inline(always)]
fn has_failed(call: &mut Call) -> bool {
    let error = user(call.place + ERROR).unwrap_or(0u32);
    if error >= SCANNER_ERROR
        && let Some([line, column]) = user::<[u64; 2]>(call.place + PROBLEM_LINE)
    {
        call.record.line = line as u32 + 1;
        call.record.column = column as u32 + 1;
    }
    error != 0
}
