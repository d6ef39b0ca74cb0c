//! Updates: kubelet's swap of a volume, and a write to or a rename over a file that was loaded.
//!
//! Whoever makes the change need not be watched. Output: `CHANGE_RECORDS`.

use agent_common::{
    Loss,
    change::{ChangeRecord, DATA, Known, RenameRecord, VolumeRecord, how},
};
use aya_ebpf::{
    macros::map,
    maps::{LruHashMap, RingBuf},
};

use super::{
    Name, SCRATCH, filter,
    identity::{Dentry, FMODE_WRITE, file_version, with_name},
    is_regular, report,
};
use crate::{
    kernel::{Access, copy_string, copy_value, entry, follow, now, read},
    tally::lose,
    task::Task,
};

/// Apart from loads, so that no flood of those can hide a change.
#[map]
static CHANGE_RECORDS: RingBuf = RingBuf::with_byte_size(512 << 10, 0);

#[map]
pub static KNOWN_PLACES: LruHashMap<u64, Known> = LruHashMap::with_max_entries(8192, 0);

/// One file may report 100 changes at once, and then 20 a second.
const INTERVAL_NS: u64 = 50_000_000;
const TOLERANCE_NS: u64 = 100 * INTERVAL_NS;

#[inline(always)]
pub fn send<T>(record: &T) {
    if CHANGE_RECORDS.output::<T>(record, 0).is_err() {
        lose(Loss::ChangeRingFull);
    }
}

#[inline(always)]
fn publish<T: 'static>(fill: impl FnOnce(&mut T)) {
    let Some(mut slot) = CHANGE_RECORDS.reserve::<T>(0) else { return lose(Loss::ChangeRingFull) };
    if let Some(record) = entry(Some(slot.as_mut_ptr())) {
        fill(record);
    }
    slot.submit(0);
}

/// Runs for every file's release on the node.
#[inline(always)]
pub fn released<A: Access>(file: u64) {
    if A::get::<u32>(file + at!(file.mode)) & FMODE_WRITE != 0 {
        let inode: u64 = A::get(file + at!(file.inode));
        if is_regular(A::get(inode + at!(file.inode_mode))) {
            let is_empty = A::get::<u64>(inode + at!(file.inode_size)) == 0;
            changed(
                Dentry::of_file(file),
                inode,
                if is_empty { how::EMPTIED } else { how::WRITTEN },
            );
        }
    }
}

/// A rename has succeeded, and `from` is about to take the name of `to`.
#[inline(always)]
pub fn moved(from: Dentry, to: Dentry) {
    // A name's padding is not cleared, but it has a NUL.
    let is_data = (read::<u64>(to.name()) ^ DATA).to_ne_bytes()[..7] == [0; 7];
    if !is_data {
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

#[inline(never)]
fn changed(name: Dentry, inode: u64, how: u32) {
    let place = name.place();
    let Some(known) = entry(KNOWN_PLACES.get_ptr_mut(place)) else { return };
    let version = file_version(inode);
    if core::mem::replace(&mut known.version, version) == version {
        return;
    }
    if !report::afford(&mut known.paid_off, INTERVAL_NS, TOLERANCE_NS) {
        return lose(Loss::RateLimited);
    }
    send(&ChangeRecord { time: now(), place, version, pid: Task::current().visible_pid(), how });
}

#[inline(never)]
pub fn announce_volume(volume: Dentry, place: u64, version: u64, how: u32) {
    match entry(KNOWN_PLACES.get_ptr_mut(place)) {
        Some(known) => {
            if !report::afford(&mut known.paid_off, INTERVAL_NS, TOLERANCE_NS) {
                return lose(Loss::RateLimited);
            }
        }
        None => _ = KNOWN_PLACES.insert(place, Known { version, paid_off: 0 }, 0),
    }
    publish(|record: &mut VolumeRecord| {
        record.change =
            ChangeRecord { time: now(), place, version, pid: Task::current().visible_pid(), how };
        (record.inode, record.device) = (volume.inode_number(), volume.device().into());
        let mut folder = volume;
        for name in &mut record.names {
            let parent = folder.parent();
            if parent == folder {
                name[0] = 0;
                break;
            }
            copy_string(name, folder.name());
            folder = parent;
        }
    });
}

/// A rename has succeeded, and only its new name is known.
#[inline(always)]
pub fn renamed(dirfd: i32, name: Name) -> Option<()> {
    let scratch = entry(SCRATCH.get_ptr_mut(0))?;
    scratch.path.set_name(name)?;
    if filter::ends_like_config(|back| scratch.path.byte_from_end(back))
        || filter::ends_like_data(&scratch.path)
    {
        scratch.path.make_absolute(dirfd);
        scratch.path.store(&mut scratch.record.load);
        let task = Task::current();
        let (pid, is_watched) = (task.visible_pid(), (task.watched_cgroup() != 0).into());
        publish(|record: &mut RenameRecord| {
            (record.time, record.pid, record.is_watched) = (now(), pid, is_watched);
            copy_value(&mut record.path, &scratch.record.load.path);
        });
    }
    None
}
