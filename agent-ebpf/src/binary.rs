//! Code being mapped, so that the agent can look for parsers in it.
//!
//! Hooks: `uprobe_mmap` (fentry or kprobe), which runs for mappings of files alone. With
//! tracepoints only, `sched_process_exec` and the `mmap` system call. Output: `BINARY_RECORDS`.

use agent_common::{
    COMM_LEN, Loss,
    parse::{BinaryKey, BinaryRecord},
};
use aya_ebpf::{
    macros::{fentry, kprobe, map, raw_tracepoint, tracepoint},
    maps::{LruHashMap, RingBuf},
    programs::{FEntryContext, ProbeContext, RawTracePointContext, TracePointContext},
};

use crate::{
    file::{file_of, filter::is_ignored},
    kernel::{Access, Direct, Probed, follow, read, syscall_arg},
    tally::lose,
    task::Task,
};

#[map]
static BINARY_RECORDS: RingBuf = RingBuf::with_byte_size(128 << 10, 0);

/// The files that the agent has read and found nothing in. Most programs map only these.
#[map]
static DULL_BINARIES: LruHashMap<BinaryKey, u8> = LruHashMap::with_max_entries(8192, 0);

/// `VM_EXEC`, and `PROT_EXEC` too.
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
        mapped(follow(area + at!(binary.area_file)));
    }
}

#[raw_tracepoint]
fn process_execed(_: RawTracePointContext) {
    mapped(follow(follow(Task::current().0 + at!(binary.task_mm)) + at!(binary.executable)));
}

#[tracepoint]
fn enter_mmap(ctx: TracePointContext) {
    if syscall_arg(&ctx, 2) & EXECUTABLE != 0 {
        mapped(file_of(syscall_arg(&ctx, 4) as u32));
    }
}

#[inline(always)]
fn mapped(file: u64) {
    if file == 0 {
        return;
    }
    let inode = follow(file + at!(file.inode));
    let key = BinaryKey {
        file_system: follow(inode + at!(file.inode_file_system)),
        inode: read(inode + at!(file.inode_number)),
        size: read(inode + at!(file.inode_size)),
        modified: read(inode + at!(file.inode_seconds)),
    };
    if DULL_BINARIES.get_ptr(key).is_some() {
        return;
    }
    let task = Task::current();
    let mut name = [0; COMM_LEN];
    task.name(&mut name);
    if is_ignored(&name) {
        return;
    }
    let record =
        BinaryRecord { key, cgroup: task.watched_cgroup(), pid: task.visible_pid().into() };
    if record.cgroup != 0
        && record.pid != 0
        && BINARY_RECORDS.output::<BinaryRecord>(&record, 0).is_err()
    {
        lose(Loss::BinaryRingFull);
    }
}
