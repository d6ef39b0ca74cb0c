//! Tracks config loads, from the open of a file to its release.
//!
//! [`hooks`] has the entry points. When an open returns, [`filter`] decides whether the file is a
//! config file, and [`path`] makes its name absolute. A missing file starts or extends a
//! [`search`], and an existing file may end one. [`identity`] then works out the file's place and
//! version, unless the load is part of a [`flood`]. The load waits in `OPEN_FILES` until the file is released, and [`report`] sends it to
//! the agent.
//!
//! Reads are not hooked, because the file position at release gives the number of bytes read.
//! Writes and renames go to [`changes`], and opens of directories to [`listing`]. [`readers`]
//! follows a loaded version through forks, to an exec or an exit.

pub mod calls;
pub mod changes;
pub mod filter;
mod flood;
mod hooks;
pub mod identity;
mod lease;
mod listing;
mod opens;
mod path;
mod pod_filter;
pub mod readers;
mod rendering;
pub mod report;
pub mod search;
mod tail;

use agent_common::{
    Loss,
    load::{Load, LoadRecord, OPEN_TIMEOUT_NS, admission, ending},
};
use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::{Array, HashMap, PerCpuArray},
    programs::RawTracePointContext,
};

use self::{filter::Location, path::PathBuffer};
use crate::{
    kernel::{Access, Probed, follow, now, opaque, read},
    parser::{registers::Registers, tie},
    shared::{Global, Lookup},
    table::{Insertion, Table},
    tally::lose,
    task::{Task, current_process},
};

/// The loads in progress, by the address of their `struct file`. That is the key because the
/// release can happen in another task.
#[map]
static OPEN_FILES: HashMap<u64, LoadRecord> =
    HashMap::with_max_entries(Table::OpenFiles.capacity(), 0);

/// The number of `OPEN_FILES` entries for each value of the inode number's low bits. Nearly every
/// release finds a zero here, which costs a tenth as much as a miss in `OPEN_FILES`.
#[map]
static OPEN_INODES: Array<u64> = Array::with_max_entries(INODE_SLOTS, 0);

const INODE_SLOTS: u32 = 4096;

/// The number of all `OPEN_FILES` entries. While it is zero, a release need not find its inode.
static OPEN_COUNT: Global<u64> = Global::new(0);

/// Working memory that does not fit on the 512-byte BPF stack.
#[map]
static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

struct Scratch {
    dirfd: i32,
    pod_slot: u32,
    /// The verifier does not track a value in a map, so it checks the later steps once, and not
    /// once for each [`Location`].
    takes_any_name: u32,
    in_volume: u32,
    result: u64,
    record: LoadRecord,
    path: PathBuffer,
}

const MAX_ERRNO: u64 = 4095;
const ENOENT: u32 = 2;
const ENOTDIR: u32 = 20;

/// An open that has just returned.
struct Open {
    dirfd: i32,
    name: Name,
    flags: u32,
    /// A `struct file`, or a negative error.
    result: u64,
}

/// The address of a file name, in kernel or user memory.
#[derive(Clone, Copy)]
pub enum Name {
    Kernel(u64),
    /// The address of a `struct filename`, which points to the name.
    InStruct(u64),
    User(u64),
}

/// Handles an open that has returned.
///
/// This runs for every open on the node, so it rejects nearly all of them with cheap tests first.
/// `tail` returns the last bytes of the name, if they are cheap to get, and `started` returns the
/// time at which the open began.
#[inline(always)]
fn opened<A: Access>(
    open: Open,
    tail: impl FnOnce() -> Option<u64>,
    started: impl FnOnce() -> u64,
) {
    let failed = open.result >= MAX_ERRNO.wrapping_neg();
    if !filter::is_for_reading(open.flags) {
        if filter::is_for_listing(open.flags) && !failed {
            listing::opened(&open);
        }
        return;
    }

    let location = if failed { Location::Elsewhere } else { filter::locate::<A>(open.result) };
    let pod_slot = pod_filter::current_slot();
    let needs_name_match = location == Location::Elsewhere && pod_slot == pod_filter::NO_SLOT;
    if needs_name_match
        && let Some(tail) = tail()
        && !(filter::may_end_like_config(tail)
            && filter::ends_like_config(|back| tail::byte_from_end(tail, back)))
    {
        return;
    }

    let Some(scratch) = SCRATCH.find(&0) else { return };
    // SAFETY: the scratch space is per-CPU, and the kernel never runs two of the programs that use
    // it on one CPU at once.
    let scratch = unsafe { scratch.borrow() };
    if !scratch.path.set_name(open.name) {
        return;
    }
    if needs_name_match && !filter::ends_like_config(|back| scratch.path.byte_from_end(back)) {
        return;
    }

    scratch.pod_slot = pod_slot;
    scratch.dirfd = open.dirfd;
    scratch.result = open.result;
    scratch.takes_any_name = (location != Location::Elsewhere).into();
    scratch.in_volume = (location == Location::Volume).into();
    scratch.record.load.started = started();
    if qualifies(scratch) {
        begin(scratch);
    }
}

/// Runs the full test of whether the open is a config load, and fills in the record as it goes.
#[inline(never)]
fn qualifies(scratch: &mut Scratch) -> bool {
    let load = &mut scratch.record.load;
    load.opened = now();
    let task = Task::current();
    let cgroup = task.watched_cgroup();
    if cgroup == 0 || !describe_file(load, opaque(&scratch.result)) {
        return false;
    }
    task.describe(cgroup, &mut load.process);
    if filter::is_ignored(&load.process.comm) {
        return false;
    }
    load.process_started = read(follow(task.0 + at!(task.leader)) + at!(file.task_started));
    scratch.path.make_absolute(scratch.dirfd);
    scratch.path.store(load);
    filter::accepts(load, opaque(&scratch.takes_any_name) != 0)
        || (scratch.pod_slot != pod_filter::NO_SLOT && pod_filter::accepts(load, scratch.pod_slot))
}

/// Resets `load` and fills in the result of the open. Returns false if the open succeeded on
/// something other than a regular file.
#[inline(always)]
fn describe_file(load: &mut Load, result: u64) -> bool {
    load.position = 0;
    load.size = 0;
    load.inode = 0;
    load.errno = 0;
    load.misses = 0;
    load.place = 0;
    load.key = 0;
    load.nth = 0;
    load.is_pinned = 0;
    load.is_torn = 0;
    load.is_first = 0;
    load.is_listing = 0;
    load.ended = load.opened;
    load.ending = ending::FINISHED;
    load.admission = admission::UNDECIDED;

    if result >= MAX_ERRNO.wrapping_neg() {
        load.errno = result.wrapping_neg() as u32;
        return true;
    }
    let inode = follow(result + at!(file.inode));
    load.size = read(inode + at!(file.inode_size));
    load.inode = read(inode + at!(file.inode_number));
    is_regular(read(inode + at!(file.inode_mode)))
}

#[inline(always)]
fn is_regular(mode: u16) -> bool {
    const S_IFMT: u16 = 0o170_000;
    const S_IFREG: u16 = 0o100_000;
    mode & S_IFMT == S_IFREG
}

/// Starts to track a load that has passed the filter, or reports it at once if the open failed.
#[inline(never)]
fn begin(scratch: &mut Scratch) {
    let record = &mut scratch.record;
    let file = scratch.result;
    let errno = record.load.errno;
    record.load.stem_hash = search::stem_hash(&record.load);
    if errno == ENOENT || errno == ENOTDIR {
        return search::missed(current_process(), record);
    }
    search::found(current_process(), record);
    if errno != 0 {
        return report::send(record);
    }

    // If an entry has this address, its file was released without the probe seeing that.
    end(file, ending::UNSEEN);
    let in_volume = opaque(&scratch.in_volume) != 0;
    if !in_volume && flood::includes(&record.load) {
        record.load.admission = admission::COUNT;
        // This makes the agent doubt the process, which may just have reloaded a file.
        record.load.is_first = 1;
    } else {
        identity::identify(&mut record.load, file, in_volume);
    }
    if setting!(parsers) != 0 {
        record.load.global_pid = current_process();
        record.load.goroutine = Registers::calling_goroutine();
        // A parse can happen before the release, and is reported only if its load will be. So the
        // rate limit is applied now.
        report::admit(&mut record.load);
        tie::opened(&record.load);
    }

    count_open(record.load.inode, 1);
    let cgroup = record.load.process.cgroup;
    if Table::OpenFiles.insert(&OPEN_FILES, cgroup, &file, record) != Insertion::Done {
        count_open(record.load.inode, -1);
        lose(Loss::TrackingFull);
        record.load.ending = ending::UNSEEN;
        tie::released(&record.load);
        report::send(record);
    }
}

/// Handles the release of a reference to a file, if it `is_last`. This runs for every file on the node.
#[inline(always)]
fn released<A: Access>(file: u64, is_last: impl Fn() -> bool) {
    if OPEN_COUNT.shared().get() != 0 {
        let inode: u64 = A::get(file + at!(file.inode));
        // The file of a failed open has no inode.
        if inode == 0 {
            return;
        }
        let number: u64 = A::get(inode + at!(file.inode_number));
        let count = OPEN_INODES.get(number as u32 % INODE_SLOTS);
        if count.is_some_and(|count| *count != 0) && is_last() {
            end(file, ending::FINISHED);
        }
    }
    changes::released::<A>(file, is_last);
}

#[inline(always)]
fn count_open(inode: u64, change: i64) {
    OPEN_COUNT.shared().add(change);
    if let Some(count) = OPEN_INODES.find(&(inode as u32 % INODE_SLOTS)) {
        count.add(change);
    }
}

/// Ends and reports the load of `file`, if that file is being tracked.
#[inline(always)]
fn end(file: u64, ending: u8) {
    let Some(record) = OPEN_FILES.find(&file) else { return };
    // SAFETY: only a sweep can race with the release. Both write the end of the load, and either
    // result is acceptable.
    let record = unsafe { record.borrow() };
    record.load.ending = ending;
    if ending != ending::UNSEEN {
        record.load.ended = now();
        record.load.position = read(file + at!(file.position));
    }
    if ending == ending::FINISHED && record.load.admission != admission::COUNT {
        identity::recheck(&mut record.load, file);
    }
    if setting!(parsers) != 0 {
        tie::released(&record.load);
    }

    let inode = opaque(&record.load.inode);
    if report::take(&OPEN_FILES, file, record, Table::OpenFiles) {
        count_open(inode, -1);
    }
}

/// The number of descriptors and mappings that hold `file`. From Linux 6.13 the kernel stores that
/// number minus one.
#[inline(always)]
fn references(file: u64) -> i64 {
    read::<i64>(file + at!(file.references)).wrapping_add(1 - at!(file.one_reference) as i64)
}

/// Reports a file that has stayed open too long. The agent runs this for each key of
/// `OPEN_FILES`; a second argument other than zero means "do not wait".
#[raw_tracepoint]
fn sweep_file(ctx: RawTracePointContext) {
    let file: u64 = ctx.arg(0);
    let Some(record) = OPEN_FILES.find(&file) else { return };
    if ctx.arg::<u64>(1) == 0 && now() < field!(record.load.opened).get() + OPEN_TIMEOUT_NS {
        return;
    }
    let inode: u64 = read(follow(file + at!(file.inode)) + at!(file.inode_number));
    let still_open = references(file) > 0 && inode == field!(record.load.inode).get();
    end(file, if still_open { ending::STILL_OPEN } else { ending::UNSEEN });
}

/// The `struct file` behind a descriptor of the current process, or null.
#[inline(always)]
pub fn file_of(fd: u32) -> u64 {
    let table = follow(follow(Task::current().0 + at!(file.task_files)) + at!(file.files_table));
    let (files, len) = Probed::pointer_and_len(table, at!(file.table_files), at!(file.table_len));
    if fd >= len { 0 } else { follow(files + 8 * u64::from(fd)) }
}
