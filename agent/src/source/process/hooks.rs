//! The probes that see processes fork, and map code.

use model::{HookKind, Probe};

use crate::{
    linux::{privileges, privileges::CapabilitySet},
    source::bpf::{Group, ProbePlan, Site},
};

pub fn children() -> ProbePlan {
    let hooks = vec![("process_forked", Site::RawTracepoint("sched_process_fork"))];
    ProbePlan::with_one_part(Probe::Children, &[Group::Task], vec![(HookKind::Tracepoint, hooks)])
}

pub fn binaries() -> ProbePlan {
    let mmap = Site::Function("uprobe_mmap");
    let exec = ("followed_execed", Site::RawTracepoint("sched_process_exec"));
    let fork = ("followed_forked", Site::RawTracepoint("sched_process_fork"));
    let tracepoints = vec![
        ("process_execed", Site::RawTracepoint("sched_process_exec")),
        ("enter_mmap", Site::Syscall("sys_enter_mmap")),
        exec,
        fork,
    ];
    let alternatives = vec![
        (HookKind::Fentry, vec![("map_fentry", mmap), exec, fork]),
        (HookKind::Kprobe, vec![("map_kprobe", mmap), exec, fork]),
        (HookKind::Tracepoint, tracepoints),
    ];
    let needs = &[Group::Task, Group::File, Group::Binary];
    ProbePlan {
        obstacle: obstacle(),
        ..ProbePlan::with_one_part(Probe::Binaries, needs, alternatives)
    }
}

/// Why the agent cannot look into workloads' binaries, if it cannot.
pub fn obstacle() -> Option<&'static str> {
    if privileges::held().contains(CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_PTRACE) {
        return None;
    }
    Some(
        "looking into workloads' binaries takes CAP_SYS_ADMIN and CAP_SYS_PTRACE; grant them, or pass `--parser-probes false`",
    )
}
