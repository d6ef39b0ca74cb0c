//! Identifies the file and the version that a load opened, regardless of the path and the mount
//! that the process used. [`agent_common::change`] defines places and versions.

use agent_common::{
    change::{self, DATA, NAME_END, NO_FILE, NameWords, how, mix, mix_name},
    load::Load,
};
use aya_ebpf::{macros::map, maps::LruHashMap};

use super::{
    changes::{self, KNOWN_PLACES},
    filter::{VOLUME_DEPTH, is_dated_directory},
    readers, rendering,
};
use crate::{
    kernel::{Probed, copy_string, follow, read},
    shared::Lookup,
    task::current_process,
};

/// The version that a process last loaded, by a digest of the process and the file.
#[map]
static LAST_LOADED: LruHashMap<u64, u64> = LruHashMap::with_max_entries(4096, 0);

/// How often a cgroup has opened a path, by a digest of the two.
#[map]
static LOAD_COUNTS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(2048, 0);

pub const FMODE_WRITE: u32 = 2;

/// A `struct dentry`.
#[derive(Clone, Copy, PartialEq)]
pub struct Dentry(pub u64);

impl Dentry {
    #[inline(always)]
    pub fn of_file(file: u64) -> Self {
        Self(follow(file + at!(file.dentry)))
    }

    #[inline(always)]
    pub fn parent(self) -> Self {
        Self(follow(self.0 + at!(file.dentry_parent)))
    }

    /// The address of the inode, or null if no file has this name.
    #[inline(always)]
    pub fn inode(self) -> u64 {
        follow(self.0 + at!(file.dentry_inode))
    }

    #[inline(always)]
    pub fn inode_number(self) -> u64 {
        read(self.inode() + at!(file.inode_number))
    }

    #[inline(always)]
    pub fn device(self) -> u32 {
        read(follow(self.inode() + at!(file.inode_file_system)) + at!(file.device))
    }

    /// The address of its name.
    #[inline(always)]
    pub fn name(self) -> u64 {
        follow(self.0 + at!(file.dentry_name))
    }

    #[inline(always)]
    fn name_end(self) -> u64 {
        let len: u32 = read(self.0 + at!(file.dentry_name_len));
        self.name() + u64::from(len).saturating_sub(NAME_END as u64)
    }

    #[inline(never)]
    pub fn place(self) -> u64 {
        let directory = self.parent();
        change::place(directory.device(), directory.inode_number(), &words(self.name_end()))
    }

    /// The place of the volume whose directory this dentry is.
    #[inline(never)]
    pub fn volume_place(self) -> u64 {
        change::place(self.device(), self.inode_number(), &[DATA, 0, 0, 0, 0, 0, 0, 0])
    }
}

#[inline(always)]
fn words(name: u64) -> NameWords {
    let mut words = NameWords::default();
    // SAFETY: any bytes make valid words.
    copy_string(unsafe { &mut *words.as_mut_ptr().cast::<[u8; size_of::<NameWords>()]>() }, name);
    words
}

/// Adds the string at a kernel address to a digest.
#[inline(never)]
pub fn with_name(digest: u64, name: u64) -> u64 {
    mix_name(digest, &words(name))
}

#[inline(never)]
pub fn file_version(inode: u64) -> u64 {
    change::file_version(
        read(inode + at!(file.inode_number)),
        read(inode + at!(file.inode_size)),
        read(inode + at!(file.inode_seconds)),
        read(inode + at!(file.inode_nanoseconds)),
    )
}

/// Fills in the identity of a file that has just been opened.
#[inline(always)]
pub fn identify(load: &mut Load, file: u64, in_volume: bool) {
    if in_volume {
        identify_key(load, file);
    } else {
        identify_file(load, file);
    }
    count(load);
    if load.place != 0 {
        note_reader(load);
    }
    if in_volume && load.is_first != 0 {
        rendering::key_loaded(load.process.cgroup);
    }
}

#[inline(always)]
fn mount_root(file: u64) -> Dentry {
    let mount = follow(file + at!(file.path) + at!(file.path_mount));
    Dentry(follow(mount + at!(file.mount_root)))
}

/// Identifies a file in a kubelet volume. Its version is the name of the timestamped directory.
#[inline(never)]
fn identify_key(load: &mut Load, file: u64) {
    let mut dentry = Dentry::of_file(file);
    let mount_root = mount_root(file);
    for _ in 0..VOLUME_DEPTH {
        load.is_pinned |= u8::from(dentry == mount_root);
        load.key = with_name(load.key, dentry.name_end());
        dentry = dentry.parent();
        if is_dated_directory::<Probed>(dentry.0) {
            break;
        }
    }
    load.is_pinned |= u8::from(dentry == mount_root);
    load.version = with_name(0, dentry.name());
    load.place = dentry.parent().volume_place();

    match KNOWN_PLACES.find(&load.place) {
        Some(known) if field!(known.version).get() != NO_FILE || load.is_pinned != 0 => {
            field!(known.touched).set(load.opened);
        }
        _ => {
            if !changes::announce_volume(dentry.parent(), load.place, load.version, how::FOUND) {
                load.place = 0;
            }
        }
    }
}

/// Identifies a file outside a kubelet volume.
#[inline(never)]
fn identify_file(load: &mut Load, file: u64) {
    let dentry = Dentry::of_file(file);
    let inode = follow(file + at!(file.inode));
    load.place = dentry.place();
    load.version = file_version(inode);
    load.is_pinned = (dentry == mount_root(file)).into();
    load.modified = read(inode + at!(file.inode_seconds));

    // A writer that closes the file wakes its watchers before the kernel lowers the count of
    // writers. So a load is torn only if its version also differs from the last complete one.
    let is_written = read::<i32>(inode + at!(file.inode_writers)) > is_writable(file).into();
    if let Some(known) = KNOWN_PLACES.find(&load.place) {
        field!(known.touched).set(load.opened);
        load.is_torn = (is_written && field!(known.version).get() != load.version).into();
        return;
    }
    load.is_torn = is_written.into();
    let version = if is_written { 0 } else { load.version };
    if !changes::follow_place(load.place, version, load.process.cgroup) {
        load.place = 0;
    }
}

#[inline(always)]
fn is_writable(file: u64) -> bool {
    read::<u32>(file + at!(file.mode)) & FMODE_WRITE != 0
}

/// Marks the load as torn if another process wrote the file between the open and the release.
#[inline(always)]
pub fn recheck(load: &mut Load, file: u64) {
    if load.key == 0
        && file_version(follow(file + at!(file.inode))) != load.version
        && !is_writable(file)
    {
        load.is_torn = 1;
        load.modified = u64::MAX;
    }
}

#[inline(always)]
pub fn has_opened_before(load: &Load) -> bool {
    LOAD_COUNTS.find(&count_key(load)).is_some()
}

#[inline(always)]
fn count_key(load: &Load) -> u64 {
    mix(load.process.cgroup, load.path_hash.into())
}

#[inline(always)]
fn count(load: &mut Load) {
    let key = count_key(load);
    load.nth = 1;
    if let Some(count) = LOAD_COUNTS.find(&key) {
        count.add(1);
        load.nth = count.get();
    } else {
        let _ = LOAD_COUNTS.insert(key, 1, 0);
    }
}

/// Records which version the process loaded, and arranges for its exit to be reported.
#[inline(never)]
pub fn note_reader(load: &mut Load) {
    let pid = current_process();
    let key = mix(load.place ^ load.key, pid.into());
    if LAST_LOADED.find(&key).is_none_or(|version| version.get() != load.version) {
        load.is_first = 1;
        let _ = LAST_LOADED.insert(key, load.version, 0);
    }

    if !readers::loaded(load.process.pid, load.process.cgroup) {
        // If its exit were missed, the reader would count as stale forever, so it is not tracked.
        load.place = 0;
    }
}
