//! Reports executable mappings, so that the agent can look for parsers in the mapped files.
//!
//! Hooks: `uprobe_mmap` (fentry or kprobe), which runs only for mappings of files. Where only
//! tracepoints work, `sched_process_exec` and the `mmap` system call. Output: `BINARY_RECORDS`.
//!
//! A forked child inherits its mappings, so `sched_process_fork` reports the child if its parent is
//! in `FOLLOWED_PROCESSES`. An exec by a process that has its own uprobes goes to `EXEC_RECORDS`.

use agent_common::{
    COMM_LEN, Loss,
    parse::{ATTACHMENTS, BinaryKey, BinaryRecord, IGNORED_FOR_GOOD, mapping},
    scope,
};
use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::{fentry, kprobe, map, raw_tracepoint, tracepoint},
    maps::{HashMap, LruHashMap, RingBuf},
    programs::{FEntryContext, ProbeContext, RawTracePointContext, TracePointContext},
};

use crate::{
    file::{file_of, filter::is_ignored},
    kernel::{Access, Direct, Probed, follow, now, syscall_arg},
    rate::Bucket,
    ring,
    shared::{Lookup, Shared},
    tally::lose,
    task::Task,
};

#[map]
static BINARY_RECORDS: RingBuf = RingBuf::with_byte_size(RING_BYTES, 0);

const RING_BYTES: u32 = 128 << 10;

/// The files in which the agent found nothing to probe, and the fleeting ones. Most programs map only
/// such files.
#[map]
static IGNORED_BINARIES: LruHashMap<BinaryKey, u64> = LruHashMap::with_max_entries(8192, 0);

/// The processes that may have mapped a relevant binary, by their id in the agent's PID namespace.
/// The value is the `mm_struct` with the mapping, or 0 if the agent added the entry.
#[map]
static FOLLOWED_PROCESSES: LruHashMap<u32, u64> = LruHashMap::with_max_entries(8192, 0);

/// The processes that have their own uprobes, by their id in the agent's PID namespace.
#[map]
static PROBED_PROCESSES: HashMap<u32, u8> = HashMap::with_max_entries(2 * ATTACHMENTS, 0);

/// The ids of the `PROBED_PROCESSES` that have called exec. A process is removed from that map when
/// it is reported, so the ring has room for all of them.
#[map]
static EXEC_RECORDS: RingBuf = RingBuf::with_byte_size(64 << 10, 0);

/// The value of both `VM_EXEC` and `PROT_EXEC`.
const EXECUTABLE: u64 = 4;

#[fentry]
fn map_fentry(ctx: FEntryContext) {
    mapping::<Direct>(ctx.arg(0));
}

#[kprobe]
fn map_kprobe(ctx: ProbeContext) {
    mapping::<Probed>(ctx.arg(0).unwrap_or(0));
}

#[inline(always)]
fn mapping<A: Access>(area: u64) {
    if A::get::<u64>(area + at!(binary.area_flags)) & EXECUTABLE != 0 {
        mapped::<A>(A::get(area + at!(binary.area_file)));
    }
}

#[raw_tracepoint]
fn process_execed(_: RawTracePointContext) {
    mapped::<Probed>(follow(memory_of(Task::current()) + at!(binary.executable)));
}

#[raw_tracepoint]
fn followed_forked(ctx: RawTracePointContext) {
    let parent = Task(ctx.arg(0));
    let child = Task(ctx.arg(1));
    // A child that shares its parent's memory is a thread, or is about to exec.
    if memory_of(child) == memory_of(parent) {
        return;
    }
    if FOLLOWED_PROCESSES.get_ptr(parent.visible_pid()).is_some() {
        let key = BinaryKey { file_system: 0, inode: 0, size: 0, modified: 0 };
        let cgroup = child.watched_cgroup();
        report(child, &BinaryRecord { key, cgroup, pid: child.visible_pid(), kind: mapping::FORK });
    } else {
        // An earlier process may have had this id.
        let _ = FOLLOWED_PROCESSES.remove(child.visible_pid());
    }
}

#[raw_tracepoint]
fn followed_execed(_: RawTracePointContext) {
    let task = Task::current();
    let pid = task.visible_pid();
    if FOLLOWED_PROCESSES.find(&pid).is_some_and(|memory| memory.get() != memory_of(task)) {
        let _ = FOLLOWED_PROCESSES.remove(pid);
    }
    // The old executable can be overwritten from now on, so the agent must detach its uprobes.
    if PROBED_PROCESSES.get_ptr(pid).is_some()
        && PROBED_PROCESSES.remove(pid).is_ok()
        && EXEC_RECORDS.output::<u32>(&pid, 0).is_err()
    {
        lose(Loss::BinaryRingFull);
    }
}

#[inline(always)]
fn memory_of(task: Task) -> u64 {
    follow(task.0 + at!(binary.task_mm))
}

#[tracepoint]
fn enter_mmap(ctx: TracePointContext) {
    if syscall_arg(&ctx, 2) & EXECUTABLE != 0 {
        mapped::<Probed>(file_of(syscall_arg(&ctx, 4) as u32));
    }
}

#[inline(always)]
fn mapped<A: Access>(file: u64) {
    if file == 0 {
        return;
    }
    let inode: u64 = A::get(file + at!(file.inode));
    let key = BinaryKey {
        file_system: A::get(inode + at!(file.inode_file_system)),
        inode: A::get(inode + at!(file.inode_number)),
        size: A::get(inode + at!(file.inode_size)),
        modified: A::get(inode + at!(file.inode_seconds)),
    };
    let kind = match IGNORED_BINARIES.find(&key).map(Shared::get) {
        Some(IGNORED_FOR_GOOD) => return,
        Some(until) if now() < until => mapping::FLEETING,
        _ => mapping::NEW,
    };
    let task = Task::current();
    let pid = task.visible_pid();
    // The agent will look at the whole process if it lasts, so one report of it is enough.
    if kind == mapping::FLEETING
        && FOLLOWED_PROCESSES.find(&pid).is_some_and(|memory| memory.get() == memory_of(task))
    {
        return;
    }
    let mut name = [0; COMM_LEN];
    task.name(&mut name);
    if is_ignored(&name) {
        return;
    }
    let cgroup = task.watched_cgroup();
    report(task, &BinaryRecord { key, cgroup, pid, kind });
}

#[inline(always)]
fn report(task: Task, record: &BinaryRecord) {
    if record.cgroup == 0 || record.pid == 0 {
        return;
    }
    let _ = FOLLOWED_PROCESSES.insert(record.pid, memory_of(task), 0);
    // The agent acts on any other record only after a while, so it can read that at its next tick.
    let is_urgent = record.kind == mapping::NEW
        || setting!(scope) == scope::CHILDREN
        || BINARY_RECORDS.query(BPF_RB_AVAIL_DATA.into()) > u64::from(RING_BYTES / 4);
    let wakeup = if is_urgent { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    if !ring::has_room(&BINARY_RECORDS, Bucket::BinaryRing, record.cgroup)
        || BINARY_RECORDS.output::<BinaryRecord>(record, wakeup.into()).is_err()
    {
        lose(Loss::BinaryRingFull);
    }
}
