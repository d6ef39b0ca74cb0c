//! Changes to config files, and the identities that tie them to loads.
//!
//! A *place* is a name in a directory, whichever file has it now. A volume's place is its `..data`.
//! A *version* is what is there: a file as last written, or one of kubelet's dated directories. Both
//! are digests, which the agent must be able to repeat, so their recipe is here.

use crate::load::PATH_LEN;

/// How much of a name's end goes into a digest.
pub const NAME_END: usize = 63;
/// Those bytes, padded with NULs.
pub type NameWords = [u64; 8];
/// The name of the link that kubelet swaps.
pub const DATA: u64 = u64::from_ne_bytes(*b"..data\0\0");

/// Adds a word to a digest.
#[inline(always)]
pub const fn mix(digest: u64, word: u64) -> u64 {
    let product = (digest ^ word).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}

/// Adds a name to a digest. A key's digest takes its names from the last to the first.
#[inline(always)]
pub fn mix_name(digest: u64, name: &NameWords) -> u64 {
    name.iter().fold(digest, |digest, word| mix(digest, *word))
}

/// `device` is as the kernel spells it, with 20 bits for the minor number.
#[inline(always)]
pub fn place(device: u32, directory_inode: u64, name: &NameWords) -> u64 {
    mix_name(mix(mix(0, device.into()), directory_inode), name)
}

/// The version of a file outside a volume.
#[inline(always)]
pub const fn file_version(inode: u64, size: u64, seconds: u64, nanoseconds: u32) -> u64 {
    mix(mix(mix(mix(0, inode), size), seconds), nanoseconds as u64)
}

/// Values of [`ChangeRecord::how`].
pub mod how {
    /// No change: a volume has had its first load.
    pub const FOUND: u32 = 0;
    /// A volume was filled for the first time.
    pub const POPULATED: u32 = 1;
    /// Its `..data` was replaced.
    pub const SWAPPED: u32 = 2;
    /// Another file was renamed to this place.
    pub const REPLACED: u32 = 3;
    /// A writer has closed the file.
    pub const WRITTEN: u32 = 4;
    /// The same, leaving it empty.
    pub const EMPTIED: u32 = 5;
    /// The file was deleted, or renamed to another place.
    pub const DELETED: u32 = 6;
}

/// The [`Known::version`] of a place that holds no file now.
pub const NO_FILE: u64 = u64::MAX;

/// How deep in its file system a volume may lie.
pub const VOLUME_PATH_DEPTH: usize = 20;

wire! {
    /// A place has a new version.
    pub struct ChangeRecord {
        /// When.
        pub time: u64,
        /// The place.
        pub place: u64,
        /// The version; 0 when it is unknown.
        pub version: u64,
        /// Who did it, as the agent sees them.
        pub pid: u32,
        /// One of [`how`].
        pub how: u32,
    }

    /// The same for a volume, with where to find it.
    pub struct VolumeRecord {
        /// The change.
        pub change: ChangeRecord,
        /// The cgroup of whoever made it; 0 if the agent does not watch that.
        pub cgroup: u64,
        /// The inode number of its directory.
        pub inode: u64,
        /// Its file system, as in [`place`].
        pub device: u64,
        /// The names from its directory up to the file system's root, and then an empty one.
        pub names: [[u8; 80]; VOLUME_PATH_DEPTH],
    }

    /// A rename or an unlink, where only system calls can be hooked. The agent has to find its place.
    pub struct RenameRecord {
        /// When.
        pub time: u64,
        /// The cgroup of whoever did it; 0 if the agent does not watch that.
        pub cgroup: u64,
        /// Who did it, as the agent sees them.
        pub pid: u32,
        /// Whether it was an unlink.
        pub is_unlink: u32,
        /// The name that was made or removed, as an absolute path.
        pub path: [u8; PATH_LEN],
    }

    /// A process that had loaded a file has ended.
    pub struct ExitRecord {
        /// When.
        pub time: u64,
        /// The process, as the agent sees it.
        pub pid: u64,
    }

    /// What the probes remember of a place that has been loaded.
    pub struct Known {
        /// The latest version that nobody was in the middle of writing.
        pub version: u64,
        /// When it will have paid off the changes that it has reported.
        pub paid_off: u64,
        /// When it was last loaded or changed.
        pub touched: u64,
        /// The cgroup whose share of the map it takes.
        pub cgroup: u64,
    }

    /// What the probes remember of a process that has loaded a file.
    pub struct Reader {
        /// The cgroup whose share of the map it takes.
        pub cgroup: u64,
        /// The process, as the agent sees it.
        pub pid: u64,
    }
}
