//! The probes that report when a process forks or maps code.

use model::{HookKind, Probe};

use crate::{
    linux::{privileges, privileges::CapabilitySet},
    source::bpf::{Group, ProbePlan, Site},
};

/// The probe that follows the descendants of a traced command.
pub fn children() -> ProbePlan {
    let hooks = vec![("process_forked", Site::RawTracepoint("sched_process_fork"))];
    ProbePlan::with_one_part(Probe::Children, &[Group::Task], vec![(HookKind::Tracepoint, hooks)])
}

/// The probe that reports mappings of code, and the forks and execs of followed processes.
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
        blocked_reason: blocked_reason(),
        ..ProbePlan::with_one_part(Probe::Binaries, needs, alternatives)
    }
}

/// Returns the reason why the agent cannot read workloads' binaries, if there is one.
pub fn blocked_reason() -> Option<&'static str> {
    if privileges::effective().contains(CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_PTRACE) {
        return None;
    }
    Some(
        "reading workloads' binaries needs CAP_SYS_ADMIN and CAP_SYS_PTRACE; grant them, or turn off `--parser-probes` and `--runtimes`",
    )
}
