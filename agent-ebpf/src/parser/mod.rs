//! Parsers in workloads.
//!
//! Hook: ordinary uprobes, on entries and on each return instruction. A return probe would
//! rewrite the stack, which crashes Go programs. Output: parse records in `LOAD_RECORDS`, and
//! `HITS`, by which the agent finds a probe that fires too often.

mod call;
mod function;
mod libyaml;
pub mod registers;
mod remote;
pub mod tie;

use agent_common::parse::{SLOTS, Site, action, step};
use aya_ebpf::{
    EbpfContext,
    helpers::generated::bpf_get_attach_cookie,
    macros::{map, uprobe},
    maps::Array,
    programs::ProbeContext,
};

use self::{call::Caller, registers::Registers, tie::Clue};
use crate::{
    shared::Lookup,
    task::{Task, current_process, current_thread},
};

/// Shared by all CPUs: beside the cost of the trap, contention on it is nothing.
#[map]
static HITS: Array<u64> = Array::with_max_entries(SLOTS, 0);

#[uprobe]
fn parser_site(ctx: ProbeContext) {
    // SAFETY: the helper has no preconditions, and any eight bytes are a `Site`.
    let site: Site = unsafe { core::mem::transmute(bpf_get_attach_cookie(ctx.as_ptr())) };
    if let Some(hits) = HITS.find(&site.slot.into()) {
        hits.add(1);
    }
    let registers = Registers { address: ctx.as_ptr() as u64, is_go: site.step & step::GO != 0 };
    let (kind, value) = match registers.is_go {
        true => (tie::GOROUTINE, registers.goroutine()),
        false => (tie::THREAD, current_thread().into()),
    };
    let step = site.step & !step::GO;
    let mut caller =
        Caller { actor: Clue { process: current_process(), kind, value }, step: step.into() };
    match (site.action, step) {
        // A known parser does nothing without a load, which only a watched process has.
        (action::ENTER, step::PARSE) => function::enter(&site, &registers, &mut caller),
        (action::ENTER, _) => match Task::current().watched_cgroup() {
            0 => {}
            cgroup if step == step::REMOTE => remote::enter(&registers, &caller, cgroup),
            _ => function::enter(&site, &registers, &mut caller),
        },
        (action::LEAVE, step::REMOTE) => remote::leave(&site, &registers, &caller),
        (action::LEAVE, _) => function::leave(&site, &registers, &mut caller),
        (action::YAML_INPUT, _) => libyaml::input(&site, &registers, &mut caller),
        (action::YAML_PROGRESS, _) => libyaml::progress(&mut caller),
        _ => libyaml::delete(&registers, &mut caller),
    }
}
