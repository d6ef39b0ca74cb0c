//! Reports config updates: kubelet's swap of a volume, and the writing, replacement or deletion of
//! a file that was loaded earlier, or that may be a [`rendering`].
//!
//! The process that makes the change need not be watched. Output: `CHANGE_RECORDS`.

use agent_common::{
    Loss,
    change::{ChangeRecord, DATA, KnownPlace, NO_FILE, RenameRecord, VolumeRecord, how},
    record::Record,
};
use aya_ebpf::{
    macros::{map, raw_tracepoint},
    maps::{HashMap, RingBuf},
    programs::RawTracePointContext,
};

use super::{
    Name, SCRATCH, filter,
    identity::{Dentry, FMODE_WRITE, file_version, with_name},
    is_regular, rendering,
};
use crate::{
    kernel::{Access, copy_string, copy_value, follow, now, read},
    rate::{self, Bucket},
    ring,
    shared::{Lookup, Shared},
    table::{Insertion, Table},
    tally::lose,
    task::Task,
};

/// Changes have a ring buffer separate from loads, so that a flood of loads cannot hide a change.
#[map]
static CHANGE_RECORDS: RingBuf = RingBuf::with_byte_size(512 << 10, 0);

/// The places whose changes are reported. The agent removes those that it no longer follows.
#[map]
pub static KNOWN_PLACES: HashMap<u64, KnownPlace> =
    HashMap::with_max_entries(Table::Places.capacity(), 0);

/// One file may report a burst of 100 changes, and then 20 per second.
const CHANGE_INTERVAL_NS: u64 = 50_000_000;
const BURST_NS: u64 = 100 * CHANGE_INTERVAL_NS;
/// The longest that a load can take from its open to the agent's list of places.
const MAX_IN_FLIGHT_NS: u64 = 40_000_000_000;

/// Sends a record to the agent. It counts against `cgroup`'s share of the ring.
#[inline(always)]
pub fn send<T: Record>(cgroup: u64, record: &T) {
    publish(cgroup, |slot| copy_value(slot, record));
}

#[inline(always)]
fn publish<T: Record>(cgroup: u64, fill: impl FnOnce(&mut T)) {
    if !has_room(cgroup) {
        return lose(Loss::ChangeRingFull);
    }
    let Some(mut slot) = ring::reserve_tagged::<T>(&CHANGE_RECORDS) else {
        return lose(Loss::ChangeRingFull);
    };
    fill(&mut slot.record().record);
    slot.submit();
}

#[inline(never)]
fn has_room(cgroup: u64) -> bool {
    ring::has_room(&CHANGE_RECORDS, Bucket::ChangeRing, cgroup)
}

/// Starts to report the changes of a place. Returns false if `cgroup` has used up its share.
#[inline(never)]
pub fn follow_place(place: u64, version: u64, cgroup: u64) -> bool {
    let known = KnownPlace { version, bucket_full_at: 0, touched: now(), cgroup };
    if Table::Places.insert(&KNOWN_PLACES, cgroup, &place, &known) == Insertion::NoRoom {
        lose(Loss::TooManyPlaces);
        return false;
    }
    true
}

/// Starts to report the changes of a place that the agent has found by itself. The arguments are
/// those of [`follow_place`].
#[raw_tracepoint]
fn add_place(ctx: RawTracePointContext) {
    follow_place(ctx.arg(0), ctx.arg(1), ctx.arg(2));
}

/// Stops reporting a place, unless a load of it may still be on its way to the agent.
#[raw_tracepoint]
fn sweep_place(ctx: RawTracePointContext) {
    let place: u64 = ctx.arg(0);
    if let Some(known) = KNOWN_PLACES.find(&place)
        && now() > field!(known.touched).get() + MAX_IN_FLIGHT_NS
    {
        Table::Places.remove(&KNOWN_PLACES, field!(known.cgroup).get(), &place);
    }
}

/// Reports a change if the file was open for writing. This runs for every release on the node.
#[inline(always)]
pub fn released<A: Access>(file: u64, is_last: impl Fn() -> bool) {
    if A::get::<u32>(file + at!(file.mode)) & FMODE_WRITE != 0 && is_last() {
        let inode: u64 = A::get(file + at!(file.inode));
        // The file of a failed open has no inode.
        if inode != 0 && is_regular(A::get(inode + at!(file.inode_mode))) {
            let is_empty = A::get::<u64>(inode + at!(file.inode_size)) == 0;
            let how = if is_empty { how::EMPTIED } else { how::WRITTEN };
            changed(Dentry::of_file(file), inode, how);
        }
    }
}

/// Handles a successful rename, just before `from` takes the name of `to`.
#[inline(always)]
pub fn moved(from: Dentry, to: Dentry) {
    // The bytes after a name's NUL are not cleared, so only `..data` and its NUL are compared.
    let is_data = (read::<u64>(to.name()) ^ DATA).to_ne_bytes()[..7] == [0; 7];
    if !is_data {
        deleted(from);
        return changed(to, from.inode(), how::REPLACED);
    }

    let volume = to.parent();
    let link = follow(from.inode() + at!(file.inode_link));
    let place = volume.volume_place();
    let is_wanted = KNOWN_PLACES.get_ptr(place).is_some() || Task::current().watched_cgroup() != 0;
    if is_wanted && filter::is_config_volume(volume.0) {
        // Not every file system keeps a link's text in the inode.
        let version = if link == 0 { 0 } else { with_name(0, link) };
        let how = if to.inode() == 0 { how::POPULATED } else { how::SWAPPED };
        announce_volume(volume, place, version, how);
    }
}

/// Handles an exchange, just before the two names swap their files.
#[inline(always)]
pub fn exchanged(one: Dentry, other: Dentry) {
    changed(one, other.inode(), how::REPLACED);
    changed(other, one.inode(), how::REPLACED);
}

/// Handles the removal of a name, just before it loses its file.
#[inline(always)]
pub fn deleted(name: Dentry) {
    changed(name, 0, how::DELETED);
}

#[inline(never)]
fn changed(name: Dentry, inode: u64, how: u32) {
    let place = name.place();
    let Some(known) = KNOWN_PLACES.find(&place).or_else(|| follow_rendering(name, place, how))
    else {
        return;
    };
    let version = if how == how::DELETED { NO_FILE } else { file_version(inode) };
    if field!(known.version).get() == version {
        return;
    }
    field!(known.version).set(version);
    if may_report(known) {
        publish(field!(known.cgroup).get(), |record| {
            describe(record, place, version, how);
            record.size = read(inode + at!(file.inode_size));
        });
    }
}

#[inline(always)]
fn follow_rendering(name: Dentry, place: u64, how: u32) -> Option<Shared<KnownPlace>> {
    if how == how::DELETED {
        return None;
    }
    let cgroup = rendering::renderer_of(name.name());
    if cgroup == 0 || !follow_place(place, NO_FILE, cgroup) {
        return None;
    }
    KNOWN_PLACES.find(&place)
}

#[inline(always)]
fn describe(record: &mut ChangeRecord, place: u64, version: u64, how: u32) {
    let task = Task::current();
    record.time = now();
    record.place = place;
    record.version = version;
    record.how = how;
    record.size = 0;
    record.cgroup = task.watched_cgroup();
    record.pid = task.visible_pid();
}

/// Marks the place as recently used, and applies its rate limit.
#[inline(always)]
fn may_report(known: Shared<KnownPlace>) -> bool {
    field!(known.touched).set(now());
    let is_allowed = rate::take_token(field!(known.bucket_full_at), CHANGE_INTERVAL_NS, BURST_NS);
    if !is_allowed {
        lose(Loss::RateLimited);
    }
    is_allowed
}

/// Reports a volume's version and location. Returns false if there is no room to track the volume.
#[inline(never)]
pub fn announce_volume(volume: Dentry, place: u64, version: u64, how: u32) -> bool {
    let cgroup = Task::current().watched_cgroup();
    match KNOWN_PLACES.find(&place) {
        Some(known) => {
            // A later volume can have the inode of one that was deleted.
            field!(known.version).set(version);
            if !may_report(known) {
                return true;
            }
        }
        None if follow_place(place, version, cgroup) => {}
        None => return false,
    }

    publish(cgroup, |record: &mut VolumeRecord| {
        describe(&mut record.change, place, version, how);
        record.inode = volume.inode_number();
        record.device = volume.device().into();
        let mut directory = volume;
        for name in &mut record.names {
            let parent = directory.parent();
            if parent == directory {
                name[0] = 0;
                break;
            }
            copy_string(name, directory.name());
            directory = parent;
        }
    });
    true
}

/// Reports a successful rename or unlink from a system call's tracepoint, where only the name that
/// was created or removed is known.
#[inline(always)]
pub fn renamed(dirfd: i32, name: Name, is_unlink: bool) {
    let Some(scratch) = SCRATCH.find(&0) else { return };
    // SAFETY: the scratch space is per-CPU, and one tracepoint's program never interrupts
    // another's.
    let scratch = unsafe { scratch.borrow() };
    if !scratch.path.set_name(name) {
        return;
    }
    if filter::ends_like_config(|back| scratch.path.byte_from_end(back))
        || scratch.path.has_ending(b"..data", 0)
    {
        scratch.path.make_absolute(dirfd);
        scratch.path.store(&mut scratch.record.load);
        let task = Task::current();
        let cgroup = task.watched_cgroup();
        publish(cgroup, |record: &mut RenameRecord| {
            record.time = now();
            record.cgroup = cgroup;
            record.pid = task.visible_pid();
            record.is_unlink = is_unlink.into();
            copy_value(&mut record.path, &scratch.record.load.path);
        });
    }
}
