//! The record of a cgroup's creation or removal.

/// The bit that is set in the ids of the v1 memory hierarchy, which would otherwise collide with v2
/// ids.
pub const V1: u64 = 1 << 63;

/// The buffer size for a cgroup's name or a watched path, including the NUL.
pub const NAME_LEN: usize = 256;

wire! {
    /// A cgroup was created or removed.
    pub struct CgroupRecord {
        /// The time of the event.
        pub time: u64,
        /// The cgroup's id.
        pub id: u64,
        /// The parent's id; 0 for a removal.
        pub parent: u64,
        /// The last component of the cgroup's path.
        pub name: [u8; NAME_LEN],
    }
}
