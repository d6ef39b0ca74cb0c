//! Reports workloads' use of inotify. The agent counts instances and watches itself; these programs
//! only tell it when to count, and in which process.
//!
//! Hooks: the exits of `inotify_init`, `inotify_init1` and `inotify_add_watch`. Overflows need
//! `fsnotify_insert_event`, which has no tracepoint. Output: `CHANGE_RECORDS`.

use agent_common::{
    COMM_LEN, EXECUTABLE_LEN, Process,
    cgroup::V1,
    inotify::{InotifyRecord, what},
};
use aya_ebpf::{
    macros::{fentry, fexit, kprobe, kretprobe, map, tracepoint},
    maps::LruHashMap,
    programs::{FEntryContext, FExitContext, ProbeContext, RetProbeContext, TracePointContext},
};

use crate::{
    file::changes,
    kernel::{Access, Direct, Probed, follow, now, read, syscall_arg},
    oom::memcg_id,
    shared::Lookup,
    task::{Cgroup, Task, current_process},
};

/// When a process last caused a record of each kind.
#[map]
static INOTIFY_LAST_REPORT: LruHashMap<u64, u64> = LruHashMap::with_max_entries(512, 0);

/// The shortest interval between two records of one kind from one process.
const REPORT_INTERVAL_NS: u64 = 1_000_000_000;
const EMFILE: i64 = 24;
const ENOSPC: i64 = 28;
const UNKNOWN_PROCESS: Process =
    Process { cgroup: 0, pid: 0, thread: 0, comm: [0; COMM_LEN], executable: [0; EXECUTABLE_LEN] };
const MAX_USER_NAMESPACE_DEPTH: usize = 33;

/// A system call's wrapper has one argument, and the result follows it.
#[fexit]
fn instance_fexit(ctx: FExitContext) {
    call_returned(what::INSTANCE, ctx.arg(1));
}

/// A copy of `instance_fexit` for `inotify_init`. One fexit program cannot attach to two functions.
#[fexit]
fn old_instance_fexit(ctx: FExitContext) {
    call_returned(what::INSTANCE, ctx.arg(1));
}

#[fexit]
fn watch_fexit(ctx: FExitContext) {
    call_returned(what::WATCH, ctx.arg(1));
}

#[kretprobe]
fn instance_kretprobe(ctx: RetProbeContext) {
    call_returned(what::INSTANCE, ctx.ret());
}

#[kretprobe]
fn watch_kretprobe(ctx: RetProbeContext) {
    call_returned(what::WATCH, ctx.ret());
}

#[tracepoint]
fn exit_instance(ctx: TracePointContext) {
    call_returned(what::INSTANCE, syscall_arg(&ctx, 0) as i64);
}

#[tracepoint]
fn exit_watch(ctx: TracePointContext) {
    call_returned(what::WATCH, syscall_arg(&ctx, 0) as i64);
}

#[fentry]
fn queue_fentry(ctx: FEntryContext) {
    queueing::<Direct>(ctx.arg(0));
}

#[kprobe]
fn queue_kprobe(ctx: ProbeContext) {
    queueing::<Probed>(ctx.arg(0).unwrap_or(0));
}

/// Reports a finished call, unless it failed for an unrelated reason or was reported recently.
#[inline(always)]
fn call_returned(what: u16, result: i64) {
    let limit_error = if what == what::INSTANCE { -EMFILE } else { -ENOSPC };
    let was_refused = result == limit_error;
    let task = Task::current();
    let time = now();
    let key = (u64::from(current_process()) << 2) | (u64::from(what) << 1) | u64::from(was_refused);
    if (result < 0 && !was_refused)
        || INOTIFY_LAST_REPORT
            .find(&key)
            .is_some_and(|reported| time < reported.get() + REPORT_INTERVAL_NS)
    {
        return;
    }

    let cgroup = task.watched_cgroup();
    if cgroup != 0 {
        let _ = INOTIFY_LAST_REPORT.insert(key, time, 0);
        let uid = charged_user(task);
        let mut record = InotifyRecord {
            time,
            process: UNKNOWN_PROCESS,
            uid,
            what,
            was_refused: was_refused.into(),
        };
        task.describe(cgroup, &mut record.process);
        changes::send(cgroup, &record);
    }
}

/// Returns the user that the node's limit applies to. That is the effective user or, inside a user
/// namespace, the creator of the outermost namespace.
#[inline(never)]
fn charged_user(task: Task) -> u32 {
    let credentials = follow(task.0 + at!(inotify.credentials));
    let mut user = read(credentials + at!(inotify.effective_uid));
    let mut namespace = follow(credentials + at!(inotify.user_namespace));
    for _ in 0..MAX_USER_NAMESPACE_DEPTH {
        let parent = follow(namespace + at!(inotify.namespace_parent));
        if parent == 0 {
            break;
        }
        user = read(namespace + at!(inotify.namespace_owner));
        namespace = parent;
    }
    user
}

/// Reports an overflow if an event is being added to a full queue.
///
/// This runs in the process that caused the event, so the queue's owner is known only by the memory
/// cgroup that the queue is charged to.
#[inline(always)]
fn queueing<A: Access>(group: u64) {
    if A::get::<u32>(group + at!(inotify.queued)) < A::get::<u32>(group + at!(inotify.max_queued)) {
        return;
    }
    // The kernel queues the overflow event once, however many events are lost before it is read.
    // Its list node points to itself while it is not queued.
    let overflow_node = follow(group + at!(inotify.overflow_event)) + at!(inotify.event_list);
    let owner = follow(group + at!(inotify.owner));
    if follow(overflow_node) == overflow_node && owner != 0 {
        let state = owner + at!(memory.memcg_state);
        let cgroup = memcg_id(state);
        if Cgroup::of_state(state).is_watched(cgroup & V1) {
            let process = Process { cgroup, ..UNKNOWN_PROCESS };
            changes::send(
                cgroup,
                &InotifyRecord {
                    time: now(),
                    process,
                    uid: 0,
                    what: what::OVERFLOW,
                    was_refused: 0,
                },
            );
        }
    }
}
