//! Times the parser calls in workloads, and reports their results.
//!
//! Hooks: ordinary uprobes, on a function's entry and on each of its return instructions. A
//! uretprobe would rewrite the stack, which crashes Go programs. Output: parse records in
//! `LOAD_RECORDS`, and `HITS`, which lets the agent find a probe that fires too often.
#![expect(
    clippy::trivially_copy_pass_by_ref,
    reason = "passing a `Site` by value would change the code that the verifiers have accepted"
)]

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

use self::{call::Caller, registers::Registers, tie::LoadKey};
use crate::{
    shared::Lookup,
    task::{Task, current_process, current_thread},
};

/// The hit count of each probed function. All CPUs share it, because contention is negligible next
/// to the cost of the uprobe's trap.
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
    let (kind, value) = if registers.is_go {
        (tie::GOROUTINE, registers.goroutine())
    } else {
        (tie::THREAD, current_thread().into())
    };
    let step = site.step & !step::GO;
    let mut caller =
        Caller { actor: LoadKey { process: current_process(), kind, value }, step: step.into() };

    match (site.action, step) {
        // A known parser is ignored unless it follows a load, and only watched processes have
        // loads. So this case needs no check of the cgroup.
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
