//! Updates: kubelet's swap of a volume, and a write to, a rename over or a deletion of a file that
//! was loaded.
//!
//! Whoever makes the change need not be watched. Output: `CHANGE_RECORDS`.

use agent_common::{
    Loss,
    change::{ChangeRecord, DATA, Known, NO_FILE, RenameRecord, VolumeRecord, how},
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
    is_regular,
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

/// Apart from loads, so that no flood of those can hide a change.
#[map]
static CHANGE_RECORDS: RingBuf = RingBuf::with_byte_size(512 << 10, 0);

/// The places whose changes are reported. The agent removes those that it no longer follows.
#[map]
pub static KNOWN_PLACES: HashMap<u64, Known> =
    HashMap::with_max_entries(Table::Places.capacity(), 0);

/// One file may report 100 changes at once, and then 20 a second.
const INTERVAL_NS: u64 = 50_000_000;
const TOLERANCE_NS: u64 = 100 * INTERVAL_NS;
/// The longest that a load can take from its open to the agent's list of places.
const IN_FLIGHT_NS: u64 = 40_000_000_000;

/// `cgroup` is the one whose share of the ring the record takes.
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
    let known = Known { version, paid_off: 0, touched: now(), cgroup };
    if Table::Places.insert(&KNOWN_PLACES, cgroup, &place, &known) == Insertion::NoRoom {
        lose(Loss::TooManyPlaces);
        return false;
    }
    true
}

/// Stops reporting a place, unless a load of it may still be on its way to the agent.
#[raw_tracepoint]
fn sweep_place(ctx: RawTracePointContext) {
    let place: u64 = ctx.arg(0);
    if let Some(known) = KNOWN_PLACES.find(&place)
        && now() > field!(known.touched).get() + IN_FLIGHT_NS
    {
        Table::Places.remove(&KNOWN_PLACES, field!(known.cgroup).get(), &place);
    }
}

/// Runs for every file's release on the node.
#[inline(always)]
pub fn released<A: Access>(file: u64) {
    if A::get::<u32>(file + at!(file.mode)) & FMODE_WRITE != 0 {
        let inode: u64 = A::get(file + at!(file.inode));
        if is_regular(A::get(inode + at!(file.inode_mode))) {
            let is_empty = A::get::<u64>(inode + at!(file.inode_size)) == 0;
            let how = if is_empty { how::EMPTIED } else { how::WRITTEN };
            changed(Dentry::of_file(file), inode, how);
        }
    }
}

/// A rename has succeeded, and `from` is about to take the name of `to`.
#[inline(always)]
pub fn moved(from: Dentry, to: Dentry) {
    // A name's padding is not cleared, but it has a NUL.
    let is_data = (read::<u64>(to.name()) ^ DATA).to_ne_bytes()[..7] == [0; 7];
    if !is_data {
        deleted(from);
        return changed(to, from.inode(), how::REPLACED);
    }
    let (volume, link) = (to.parent(), follow(from.inode() + at!(file.inode_link)));
    let place = volume.volume_place();
    let is_wanted = KNOWN_PLACES.get_ptr(place).is_some() || Task::current().watched_cgroup() != 0;
    if is_wanted && filter::is_config_volume(volume.0) {
        // Not every file system keeps a link's text in the inode.
        let version = if link == 0 { 0 } else { with_name(0, link) };
        announce_volume(
            volume,
            place,
            version,
            if to.inode() == 0 { how::POPULATED } else { how::SWAPPED },
        );
    }
}

/// The two names are about to get each other's files.
#[inline(always)]
pub fn exchanged(one: Dentry, other: Dentry) {
    changed(one, other.inode(), how::REPLACED);
    changed(other, one.inode(), how::REPLACED);
}

/// The name is about to lose its file.
#[inline(always)]
pub fn deleted(name: Dentry) {
    changed(name, 0, how::DELETED);
}

#[inline(never)]
fn changed(name: Dentry, inode: u64, how: u32) {
    let place = name.place();
    let Some(known) = KNOWN_PLACES.find(&place) else { return };
    let version = if how == how::DELETED { NO_FILE } else { file_version(inode) };
    if field!(known.version).get() == version {
        return;
    }
    field!(known.version).set(version);
    if may_report(known) {
        publish(field!(known.cgroup).get(), |record| {
            let pid = Task::current().visible_pid();
            *record = ChangeRecord { time: now(), place, version, pid, how };
        });
    }
}

#[inline(always)]
fn may_report(known: Shared<Known>) -> bool {
    field!(known.touched).set(now());
    let may = rate::afford(field!(known.paid_off), INTERVAL_NS, TOLERANCE_NS);
    if !may {
        lose(Loss::RateLimited);
    }
    may
}

/// Returns false if there is no room to follow the volume.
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
        record.change =
            ChangeRecord { time: now(), place, version, pid: Task::current().visible_pid(), how };
        record.cgroup = cgroup;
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

/// A rename or an unlink has succeeded, and only the name that it made or removed is known.
#[inline(always)]
pub fn renamed(dirfd: i32, name: Name, is_unlink: bool) {
    let Some(scratch) = SCRATCH.find(&0) else { return };
    // SAFETY: it is this CPU's, and one tracepoint's program never interrupts another's.
    let scratch = unsafe { scratch.borrow() };
    if scratch.path.set_name(name).is_none() {
        return;
    }
    if filter::ends_like_config(|back| scratch.path.byte_from_end(back))
        || filter::ends_like_data(&scratch.path)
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
