//! The structs and limits that cross the kernel boundary.
//!
//! Every struct is `repr(C)` with no padding, which the `user` feature proves at compile time.
//! Times are `CLOCK_MONOTONIC` nanoseconds.
#![no_std]

/// Declares structs that are plain bytes on both sides of the boundary.
macro_rules! wire {
    ($($(#[$meta:meta])* pub struct $name:ident { $($body:tt)* })*) => {$(
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        #[cfg_attr(
            feature = "user",
            derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)
        )]
        pub struct $name { $($body)* }
    )*};
}

pub mod cgroup;
pub mod change;
pub mod inotify;
pub mod layout;
pub mod load;
pub mod oom;
pub mod parse;
pub mod record;
pub mod tally;

/// The length of a task's name, with its NUL.
pub const COMM_LEN: usize = 16;

/// Values of [`Settings::scope`].
pub mod scope {
    /// Every process.
    pub const NODE: u32 = 0;
    /// Processes below the cgroups in the `WATCHED_CGROUPS` map.
    pub const CGROUPS: u32 = 1;
    /// The agent's children and their descendants.
    pub const CHILDREN: u32 = 2;
}

wire! {
    /// What the agent tells the probes at load.
    pub struct Settings {
        /// The time between load records that one cgroup may sustain; 0 for no limit.
        pub load_interval_ns: u64,
        /// How far a cgroup may run ahead of that pace.
        pub load_burst_ns: u64,
        /// One of [`scope`].
        pub scope: u32,
        /// The agent's process id, in its own PID namespace.
        pub agent_pid: u32,
        /// The inode number of that namespace. Records give process ids as seen from it.
        pub pid_namespace: u32,
        /// The hierarchy id of the cgroup v1 memory tree; 0 when memory is on v2.
        pub memory_v1: u16,
        /// Whether the agent can see a cgroup v2 tree.
        pub unified: u8,
        /// Whether loads are remembered for the parser probes.
        pub parsers: u8,
    }

    /// A process, described while it still exists.
    pub struct Process {
        /// Its cgroup: see [`cgroup::V1`].
        pub cgroup: u64,
        /// Its id in the agent's PID namespace; 0 when it lives outside that.
        pub pid: u32,
        /// The thread concerned, in the initial PID namespace.
        pub thread: u32,
        /// The name of its main thread.
        pub comm: [u8; COMM_LEN],
        /// The base name of its executable. One that fills this may have been cut.
        pub executable: [u8; EXECUTABLE_LEN],
    }
}

/// Room for nearly every executable's name.
pub const EXECUTABLE_LEN: usize = 64;

/// Why a probe lost something. Indexes the `LOSSES` map.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Loss {
    /// A load record found its ring full.
    LoadRingFull,
    /// A kill record found its ring full.
    OomRingFull,
    /// A cgroup record found its ring full.
    CgroupRingFull,
    /// A binary record found its ring full.
    BinaryRingFull,
    /// A change, an exit or an inotify record found its ring full.
    ChangeRingFull,
    /// A load record exceeded its cgroup's rate.
    RateLimited,
    /// An open, a file or a child found its tracking map full.
    TrackingFull,
    /// A count found its per-CPU map full.
    TallyFull,
    /// A file or a volume found no room among those whose changes are reported.
    TooManyPlaces,
    /// A load had more parses than are reported.
    TooManyParses,
    /// The kernel had no return probe left for an open.
    ReturnMissed,
}

impl Loss {
    /// Every kind, in index order.
    pub const ALL: [Self; 11] = [
        Self::LoadRingFull,
        Self::OomRingFull,
        Self::CgroupRingFull,
        Self::BinaryRingFull,
        Self::ChangeRingFull,
        Self::RateLimited,
        Self::TrackingFull,
        Self::TallyFull,
        Self::TooManyPlaces,
        Self::TooManyParses,
        Self::ReturnMissed,
    ];
}
