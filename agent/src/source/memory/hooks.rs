//! The probes that see OOM kills, other deaths and memory stalls.

use model::{HookKind, Probe};

use crate::source::bpf::{Group, Part, ProbePlan, Site};

pub fn oom() -> ProbePlan {
    let decide = Site::Function("oom_kill_process");
    let victim = ("oom_victim", Site::RawTracepoint("mark_victim"));
    let signal = ("oom_signal", Site::RawTracepoint("signal_generate"));
    let alternatives = vec![
        (HookKind::Fentry, vec![("oom_fentry", decide), victim, signal]),
        (HookKind::Kprobe, vec![("oom_kprobe", decide), victim, signal]),
        (HookKind::Tracepoint, vec![victim, signal]),
    ];
    ProbePlan::with_one_part(Probe::Oom, &[Group::Task, Group::Memory], alternatives)
}

pub fn deaths() -> ProbePlan {
    let hooks = vec![
        ("death_exit", Site::RawTracepoint("sched_process_exit")),
        ("death_exec", Site::RawTracepoint("sched_process_exec")),
        ("death_signal|death_signal_basic", Site::RawTracepoint("signal_generate")),
    ];
    let needs = &[Group::Task, Group::Memory, Group::Death];
    ProbePlan::with_one_part(Probe::Deaths, needs, vec![(HookKind::Tracepoint, hooks)])
}

pub fn stalls() -> ProbePlan {
    let enter = Site::Function("psi_memstall_enter");
    let leave = Site::Function("psi_memstall_leave");
    let reclaim = vec![
        ("reclaim_ended", Site::RawTracepoint("mm_vmscan_memcg_reclaim_end")),
        ("reclaim_ended", Site::RawTracepoint("mm_vmscan_direct_reclaim_end")),
        ("reclaim_began", Site::RawTracepoint("mm_vmscan_memcg_reclaim_begin")),
        ("reclaim_began", Site::RawTracepoint("mm_vmscan_direct_reclaim_begin")),
    ];
    let alternatives = vec![
        (HookKind::Fentry, vec![("unstall_fentry", leave), ("stall_fentry", enter)]),
        (HookKind::Kprobe, vec![("unstall_kprobe", leave), ("stall_kprobe", enter)]),
        (HookKind::Tracepoint, reclaim),
    ];
    let count = vec![("reclaim_counted", Site::RawTracepoint("mm_vmscan_memcg_reclaim_end"))];
    let parts = vec![
        Part { name: "reclaim", alternatives: vec![(HookKind::Tracepoint, count)] },
        Part { name: "stall", alternatives },
    ];
    ProbePlan::new(Probe::Stalls, &[Group::Task, Group::Stall], parts)
}
