//! libyaml. A parse runs from the setting of its input to the deletion of its parser, so the
//! function that is called for every event needs no probe.

use agent_common::parse::{Site, outcome};

use super::{
    call::{Call, Caller},
    registers::{Registers, user},
    tie,
};

/// Members of `yaml_parser_t`. Callers allocate it, so its layout is part of the library's ABI.
const ERROR: u64 = 0;
const PROBLEM_LINE: u64 = 40;
const STATE: u64 = 392;

const SCANNER_ERROR: u32 = 3;
const BETWEEN_DOCUMENTS: u32 = 2;
const AT_END: u32 = 23;

#[inline(never)]
pub fn input(site: &Site, registers: &Registers, caller: &mut Caller) {
    let length = registers.length(site.length);
    let mut clue = caller.actor;
    // Each parse has a parser of its own, though often at the same address.
    if let Some(recent) = tie::find(&mut clue, length, crate::kernel::now())
        && let Some(call) = caller.begin(site.function, registers.argument(0))
    {
        call.tie(clue, recent);
        call.announce();
    }
}

/// Some callers delete their parser much later, or never. Each report replaces the one before.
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

/// Notes where, for the errors that have a place.
#[inline(always)]
fn has_failed(call: &mut Call) -> bool {
    let error = user(call.place + ERROR).unwrap_or(0u32);
    if error >= SCANNER_ERROR
        && let Some([line, column]) = user::<[u64; 2]>(call.place + PROBLEM_LINE)
    {
        (call.record.line, call.record.column) = (line as u32 + 1, column as u32 + 1);
    }
    error != 0
}
