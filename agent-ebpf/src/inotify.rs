//! Workloads' use of inotify. The agent does the counting, and these say when and where to look.
//!
//! Hooks: the exits of `inotify_init`, `inotify_init1` and `inotify_add_watch`, and, but not with
//! tracepoints, `fsnotify_insert_event` for overflows. Output: `CHANGE_RECORDS`.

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
static INOTIFY_TOLD: LruHashMap<u64, u64> = LruHashMap::with_max_entries(512, 0);

const QUIET_NS: u64 = 1_000_000_000;
const EMFILE: i64 = 24;
const ENOSPC: i64 = 28;
const NOBODY: Process =
    Process { cgroup: 0, pid: 0, thread: 0, comm: [0; COMM_LEN], executable: [0; EXECUTABLE_LEN] };
const MAX_USER_NAMESPACE_DEPTH: usize = 33;

/// A system call's wrapper has one argument, and the result follows it.
#[fexit]
fn instance_fexit(ctx: FExitContext) {
    asked(what::INSTANCE, ctx.arg(1));
}

/// The same program cannot serve two functions.
#[fexit]
fn old_instance_fexit(ctx: FExitContext) {
    asked(what::INSTANCE, ctx.arg(1));
}

#[fexit]
fn watch_fexit(ctx: FExitContext) {
    asked(what::WATCH, ctx.arg(1));
}

#[kretprobe]
fn instance_kretprobe(ctx: RetProbeContext) {
    asked(what::INSTANCE, ctx.ret());
}

#[kretprobe]
fn watch_kretprobe(ctx: RetProbeContext) {
    asked(what::WATCH, ctx.ret());
}

#[tracepoint]
fn exit_instance(ctx: TracePointContext) {
    asked(what::INSTANCE, syscall_arg(&ctx, 0) as i64);
}

#[tracepoint]
fn exit_watch(ctx: TracePointContext) {
    asked(what::WATCH, syscall_arg(&ctx, 0) as i64);
}

#[fentry]
fn queue_fentry(ctx: FEntryContext) {
    queueing::<Direct>(ctx.arg(0));
}

#[kprobe]
fn queue_kprobe(ctx: ProbeContext) {
    queueing::<Probed>(ctx.arg(0).unwrap_or(0));
}

#[inline(always)]
fn asked(what: u16, result: i64) {
    let was_refused = result == if what == what::INSTANCE { -EMFILE } else { -ENOSPC };
    let (task, time) = (Task::current(), now());
    let key = u64::from(current_process()) << 2 | u64::from(what) << 1 | u64::from(was_refused);
    if (result < 0 && !was_refused)
        || INOTIFY_TOLD.find(&key).is_some_and(|told| time < told.get() + QUIET_NS)
    {
        return;
    }
    let cgroup = task.watched_cgroup();
    if cgroup != 0 {
        let _ = INOTIFY_TOLD.insert(key, time, 0);
        let uid = charged_user(task);
        let mut record =
            InotifyRecord { time, process: NOBODY, uid, what, was_refused: was_refused.into() };
        task.describe(cgroup, &mut record.process);
        changes::send(cgroup, &record);
    }
}

/// The node's limit is on the effective user or, from inside a user namespace, on whoever made the
/// outermost one.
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

/// Runs in whoever caused the event, so the queue's owner is known only by who pays for it.
#[inline(always)]
fn queueing<A: Access>(group: u64) {
    if A::get::<u32>(group + at!(inotify.queued)) < A::get::<u32>(group + at!(inotify.max_queued)) {
        return;
    }
    // The notice of an overflow is queued once, however many events are lost before it is read.
    let notice = follow(group + at!(inotify.overflow_event)) + at!(inotify.event_list);
    let owner = follow(group + at!(inotify.owner));
    if follow(notice) == notice && owner != 0 {
        let state = owner + at!(memory.memcg_state);
        let cgroup = memcg_id(state);
        if Cgroup::of_state(state).is_watched(cgroup & V1) {
            let process = Process { cgroup, ..NOBODY };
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
