//! Which programs attach where, for each probe and each kind of hook.

use model::HookKind;

use super::layout::{Group, Shape};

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
    /// In the order of attaching: whatever ends a piece of tracking comes before whatever starts it,
    /// so that nothing is left in a map. The last part gives the probe its kind of hook.
    pub parts: Vec<Part>,
}

/// One thing that a probe has to see. Each part takes the cheapest of its ways that attaches.
pub struct Part {
    pub name: &'static str,
    /// Cheapest first.
    pub ways: Vec<(HookKind, Vec<Hook>)>,
}

impl Part {
    fn with_one_way(name: &'static str, kind: HookKind, hooks: Vec<Hook>) -> Self {
        Self { name, ways: vec![(kind, hooks)] }
    }

    /// For a part that is the entry of one function, or else system calls.
    fn at_function(
        name: &'static str,
        function: &'static str,
        [fentry, kprobe]: [&'static str; 2],
        syscalls: Vec<Hook>,
    ) -> Self {
        let site = Site::Function(function);
        let ways = vec![
            (HookKind::Fentry, vec![(fentry, site)]),
            (HookKind::Kprobe, vec![(kprobe, site)]),
            (HookKind::Tracepoint, syscalls),
        ];
        Self { name, ways }
    }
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
    let whole = |ways| vec![Part { name, ways }];
    let one_way = |kind, hooks| vec![Part::with_one_way(name, kind, hooks)];
    let (needs, parts): (&[Group], _) = match name {
        CGROUPS => {
            let hooks = vec![
                ("cgroup_removed", Site::RawTracepoint("cgroup_rmdir")),
                ("cgroup_made", Site::RawTracepoint("cgroup_mkdir")),
            ];
            (&[Group::Task], one_way(HookKind::Tracepoint, hooks))
        }
        CHILDREN => {
            let hooks = vec![("process_forked", Site::RawTracepoint("sched_process_fork"))];
            (&[Group::Task], one_way(HookKind::Tracepoint, hooks))
        }
        CONFIG => (&[Group::Task, Group::File], config(shape.open_function)),
        INOTIFY => (&[Group::Task, Group::Memory, Group::Inotify], inotify(shape.queue_function)),
        OOM => (&[Group::Task, Group::Memory], whole(oom())),
        BINARIES => (&[Group::Task, Group::File, Group::Binary], whole(binaries())),
        PARSERS => {
            let hooks = vec![("parser_site", Site::OnDemand)];
            (&[Group::Task, Group::Parser], one_way(HookKind::Uprobe, hooks))
        }
        _ => (&[Group::Task, Group::Stall], whole(stalls())),
    };
    Probe { name, needs, parts }
}

/// Hooks on system calls: those of every architecture, and then the old calls that only x86 has.
fn syscalls(everywhere: &[[&'static str; 2]], on_x86: &[[&'static str; 2]]) -> Vec<Hook> {
    let old = if cfg!(target_arch = "x86_64") { on_x86 } else { &[] };
    everywhere.iter().chain(old).map(|&[program, point]| (program, Site::Syscall(point))).collect()
}

fn config(open_function: Option<&'static str>) -> Vec<Part> {
    let housekeeping = vec![
        ("sweep_file", Site::OnDemand),
        ("sweep_search", Site::OnDemand),
        ("sweep_call", Site::OnDemand),
        ("sweep_place", Site::OnDemand),
        ("process_exited", Site::RawTracepoint("sched_process_exit")),
    ];
    let unlinks = syscalls(
        &[["exit_rename", "sys_exit_unlinkat"], ["enter_unlinkat", "sys_enter_unlinkat"]],
        &[["exit_rename", "sys_exit_unlink"], ["enter_unlink", "sys_enter_unlink"]],
    );
    let renames = syscalls(
        &[
            ["exit_rename", "sys_exit_renameat"],
            ["exit_rename", "sys_exit_renameat2"],
            ["enter_renameat", "sys_enter_renameat"],
            ["enter_renameat", "sys_enter_renameat2"],
        ],
        &[["exit_rename", "sys_exit_rename"], ["enter_rename", "sys_enter_rename"]],
    );
    let exchanges = syscalls(
        &[["exit_exchange", "sys_exit_renameat2"], ["enter_exchange", "sys_enter_renameat2"]],
        &[],
    );
    let closes = syscalls(
        &[
            ["enter_close", "sys_enter_close"],
            ["enter_dup2", "sys_enter_dup3"],
            ["enter_exit_group", "sys_enter_exit_group"],
        ],
        &[["enter_dup2", "sys_enter_dup2"]],
    );
    vec![
        Part::with_one_way("exit", HookKind::Tracepoint, housekeeping),
        Part::at_function("unlink", "d_delete", ["delete_fentry", "delete_kprobe"], unlinks),
        Part::at_function("rename", "d_move", ["move_fentry", "move_kprobe"], renames),
        Part::at_function(
            "exchange",
            "d_exchange",
            ["exchange_fentry", "exchange_kprobe"],
            exchanges,
        ),
        Part::at_function("close", "__fput", ["release_fentry", "release_kprobe"], closes),
        opens(open_function),
    ]
}

fn opens(function: Option<&'static str>) -> Part {
    let mut ways = Vec::new();
    if let Some(open) = function.map(Site::Function) {
        let fentry = vec![("open_fentry", open), ("open_fexit|open_fexit_copying", open)];
        ways.push((HookKind::Fentry, fentry));
        ways.push((HookKind::Kprobe, vec![("open_kretprobe", open), ("open_kprobe", open)]));
    }
    let calls = syscalls(
        &[
            ["exit_open", "sys_exit_openat"],
            ["exit_open", "sys_exit_openat2"],
            ["enter_openat", "sys_enter_openat"],
            ["enter_openat2", "sys_enter_openat2"],
        ],
        &[["exit_open", "sys_exit_open"], ["enter_open", "sys_enter_open"]],
    );
    ways.push((HookKind::Tracepoint, calls));
    Part { name: "open", ways }
}

fn inotify(queue_function: Option<&'static str>) -> Vec<Part> {
    let is_x86 = cfg!(target_arch = "x86_64");
    let (instance, watch) = match is_x86 {
        true => ("__x64_sys_inotify_init1", "__x64_sys_inotify_add_watch"),
        false => ("__arm64_sys_inotify_init1", "__arm64_sys_inotify_add_watch"),
    };
    let old_instance = is_x86.then_some("__x64_sys_inotify_init");
    let in_functions = |programs: [&'static str; 3]| {
        let functions = programs.into_iter().zip([Some(instance), old_instance, Some(watch)]);
        functions
            .filter_map(|(program, function)| Some((program, Site::Function(function?))))
            .collect()
    };
    let calls = syscalls(
        &[
            ["exit_instance", "sys_exit_inotify_init1"],
            ["exit_watch", "sys_exit_inotify_add_watch"],
        ],
        &[["exit_instance", "sys_exit_inotify_init"]],
    );
    let ways = vec![
        (HookKind::Fentry, in_functions(["instance_fexit", "old_instance_fexit", "watch_fexit"])),
        (
            HookKind::Kprobe,
            in_functions(["instance_kretprobe", "instance_kretprobe", "watch_kretprobe"]),
        ),
        (HookKind::Tracepoint, calls),
    ];
    // No tracepoint sees a queue overflow.
    let overflows = queue_function.map(|function| {
        Part::at_function("overflow", function, ["queue_fentry", "queue_kprobe"], Vec::new())
    });
    overflows.into_iter().chain([Part { name: "request", ways }]).collect()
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
