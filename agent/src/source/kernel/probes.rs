//! Which programs attach where, for each probe and each kind of hook.

use super::layout::{Group, Shape};
use crate::model::HookKind;

/// Where one program attaches.
#[derive(Clone, Copy)]
pub enum Site {
    /// The entry or exit of a function, as the program's type says.
    Function(&'static str),
    RawTracepoint(&'static str),
    Syscall(&'static str),
    /// Nowhere yet: the agent runs it, or attaches it later.
    OnDemand,
}

/// A program's name, and its site. Of `a|b`, the second is for kernels that refuse the first.
pub type Hook = (&'static str, Site);

pub struct Probe {
    pub name: &'static str,
    pub needs: &'static [Group],
    /// The ways to attach it, cheapest first. Within one, whatever ends a piece of tracking
    /// comes before whatever starts it, so that nothing is left in a map.
    pub ways: Vec<(HookKind, Vec<Hook>)>,
}

impl Probe {
    pub fn reads_workloads(&self) -> bool {
        [BINARIES, PARSERS].contains(&self.name)
    }
}

pub const BINARIES: &str = "binaries";
pub const CGROUPS: &str = "cgroups";
pub const CHILDREN: &str = "children";
pub const CONFIG: &str = "config";
pub const INOTIFY: &str = "inotify";
pub const OOM: &str = "oom";
pub const PARSERS: &str = "parsers";
pub const STALLS: &str = "stalls";

pub fn describe(name: &'static str, shape: &Shape) -> Probe {
    let (needs, ways): (&[Group], _) = match name {
        CGROUPS => {
            let hooks = vec![
                ("cgroup_removed", Site::RawTracepoint("cgroup_rmdir")),
                ("cgroup_made", Site::RawTracepoint("cgroup_mkdir")),
            ];
            (&[Group::Task], vec![(HookKind::Tracepoint, hooks)])
        }
        CHILDREN => (
            &[Group::Task],
            vec![(
                HookKind::Tracepoint,
                vec![("process_forked", Site::RawTracepoint("sched_process_fork"))],
            )],
        ),
        CONFIG => (&[Group::Task, Group::File], config(shape.open_function)),
        INOTIFY => (&[Group::Task, Group::Memory, Group::Inotify], inotify(shape.queue_function)),
        OOM => (&[Group::Task, Group::Memory], oom()),
        BINARIES => (&[Group::Task, Group::File, Group::Binary], binaries()),
        PARSERS => (
            &[Group::Task, Group::Parser],
            vec![(HookKind::Uprobe, vec![("parser_site", Site::OnDemand)])],
        ),
        _ => (&[Group::Task, Group::Stall], stalls()),
    };
    Probe { name, needs, ways }
}

fn config(open_function: Option<&'static str>) -> Vec<(HookKind, Vec<Hook>)> {
    let shared = [
        ("sweep_file", Site::OnDemand),
        ("sweep_search", Site::OnDemand),
        ("sweep_call", Site::OnDemand),
        ("sweep_place", Site::OnDemand),
        ("process_exited", Site::RawTracepoint("sched_process_exit")),
    ];
    let mut ways = Vec::new();
    if let Some(open) = open_function.map(Site::Function) {
        let release = Site::Function("__fput");
        let rename = Site::Function("d_move");
        let delete = Site::Function("d_delete");
        ways.push((
            HookKind::Fentry,
            vec![
                ("delete_fentry", delete),
                ("move_fentry", rename),
                ("release_fentry", release),
                ("open_fentry", open),
                ("open_fexit|open_fexit_copying", open),
            ],
        ));
        ways.push((
            HookKind::Kprobe,
            vec![
                ("delete_kprobe", delete),
                ("move_kprobe", rename),
                ("release_kprobe", release),
                ("open_kretprobe", open),
                ("open_kprobe", open),
            ],
        ));
    }
    let mut syscalls = vec![
        ("exit_rename", Site::Syscall("sys_exit_renameat")),
        ("exit_rename", Site::Syscall("sys_exit_renameat2")),
        ("exit_rename", Site::Syscall("sys_exit_unlinkat")),
        ("enter_unlinkat", Site::Syscall("sys_enter_unlinkat")),
        ("enter_renameat", Site::Syscall("sys_enter_renameat")),
        ("enter_renameat", Site::Syscall("sys_enter_renameat2")),
        ("enter_close", Site::Syscall("sys_enter_close")),
        ("enter_dup2", Site::Syscall("sys_enter_dup3")),
        ("enter_exit_group", Site::Syscall("sys_enter_exit_group")),
        ("exit_open", Site::Syscall("sys_exit_openat")),
        ("exit_open", Site::Syscall("sys_exit_openat2")),
        ("enter_openat", Site::Syscall("sys_enter_openat")),
        ("enter_openat2", Site::Syscall("sys_enter_openat2")),
    ];
    if cfg!(target_arch = "x86_64") {
        syscalls.extend([
            ("exit_rename", Site::Syscall("sys_exit_rename")),
            ("enter_rename", Site::Syscall("sys_enter_rename")),
            ("exit_rename", Site::Syscall("sys_exit_unlink")),
            ("enter_unlink", Site::Syscall("sys_enter_unlink")),
            ("enter_dup2", Site::Syscall("sys_enter_dup2")),
            ("exit_open", Site::Syscall("sys_exit_open")),
            ("enter_open", Site::Syscall("sys_enter_open")),
        ]);
    }
    ways.push((HookKind::Tracepoint, syscalls));
    ways.into_iter().map(|(kind, hooks)| (kind, [hooks, shared.into()].concat())).collect()
}

fn inotify(queue_function: Option<&'static str>) -> Vec<(HookKind, Vec<Hook>)> {
    let is_x86 = cfg!(target_arch = "x86_64");
    let (instance, watch) = match is_x86 {
        true => ("__x64_sys_inotify_init1", "__x64_sys_inotify_add_watch"),
        false => ("__arm64_sys_inotify_init1", "__arm64_sys_inotify_add_watch"),
    };
    let old_instance = is_x86.then_some("__x64_sys_inotify_init");
    let in_functions = |programs: [&'static str; 4]| {
        let functions =
            programs.into_iter().zip([Some(instance), old_instance, Some(watch), queue_function]);
        functions
            .filter_map(|(program, function)| Some((program, Site::Function(function?))))
            .collect()
    };
    let mut syscalls = vec![
        ("exit_instance", Site::Syscall("sys_exit_inotify_init1")),
        ("exit_watch", Site::Syscall("sys_exit_inotify_add_watch")),
    ];
    syscalls.extend(is_x86.then_some(("exit_instance", Site::Syscall("sys_exit_inotify_init"))));
    vec![
        (
            HookKind::Fentry,
            in_functions(["instance_fexit", "old_instance_fexit", "watch_fexit", "queue_fentry"]),
        ),
        (
            HookKind::Kprobe,
            in_functions([
                "instance_kretprobe",
                "instance_kretprobe",
                "watch_kretprobe",
                "queue_kprobe",
            ]),
        ),
        (HookKind::Tracepoint, syscalls),
    ]
}

fn oom() -> Vec<(HookKind, Vec<Hook>)> {
    let decide = Site::Function("oom_kill_process");
    let victim = ("oom_victim", Site::RawTracepoint("mark_victim"));
    let signal = ("oom_signal", Site::RawTracepoint("signal_generate"));
    vec![
        (HookKind::Fentry, vec![("oom_fentry", decide), victim, signal]),
        (HookKind::Kprobe, vec![("oom_kprobe", decide), victim, signal]),
        (HookKind::Tracepoint, vec![victim, signal]),
    ]
}

fn binaries() -> Vec<(HookKind, Vec<Hook>)> {
    let map = Site::Function("uprobe_mmap");
    let apart = vec![
        ("process_execed", Site::RawTracepoint("sched_process_exec")),
        ("enter_mmap", Site::Syscall("sys_enter_mmap")),
    ];
    let shared = [
        ("followed_execed", Site::RawTracepoint("sched_process_exec")),
        ("followed_forked", Site::RawTracepoint("sched_process_fork")),
    ];
    let ways = [
        (HookKind::Fentry, vec![("map_fentry", map)]),
        (HookKind::Kprobe, vec![("map_kprobe", map)]),
        (HookKind::Tracepoint, apart),
    ];
    ways.into_iter().map(|(kind, hooks)| (kind, [hooks, shared.into()].concat())).collect()
}

fn stalls() -> Vec<(HookKind, Vec<Hook>)> {
    let (enter, leave) =
        (Site::Function("psi_memstall_enter"), Site::Function("psi_memstall_leave"));
    let reclaim = vec![
        ("reclaim_ended", Site::RawTracepoint("mm_vmscan_memcg_reclaim_end")),
        ("reclaim_ended", Site::RawTracepoint("mm_vmscan_direct_reclaim_end")),
        ("reclaim_began", Site::RawTracepoint("mm_vmscan_memcg_reclaim_begin")),
        ("reclaim_began", Site::RawTracepoint("mm_vmscan_direct_reclaim_begin")),
    ];
    vec![
        (HookKind::Fentry, vec![("unstall_fentry", leave), ("stall_fentry", enter)]),
        (HookKind::Kprobe, vec![("unstall_kprobe", leave), ("stall_kprobe", enter)]),
        (HookKind::Tracepoint, reclaim),
    ]
}
