//! Cgroups coming and going.

/// Set in the id of a cgroup of the v1 memory hierarchy, whose ids overlap those of v2.
pub const V1: u64 = 1 << 63;

/// Room for a cgroup's name, or for a watched path, with its NUL.
pub const NAME_LEN: usize = 256;

wire! {
    /// A cgroup was made or removed.
    pub struct CgroupRecord {
        /// When.
        pub time: u64,
        /// The cgroup.
        pub id: u64,
        /// Its parent; 0 for a removal.
        pub parent: u64,
        /// The last part of its path.
        pub name: [u8; NAME_LEN],
    }
}
