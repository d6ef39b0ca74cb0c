//! The structs and constants that the eBPF programs and the agent share.
//!
//! Every struct is `repr(C)` with no padding, which the `user` feature proves at compile time.
//! Times are `CLOCK_MONOTONIC` nanoseconds.
#![no_std]
#![allow(clippy::inline_always, reason = "eBPF programs must inline these to pass the verifier")]

/// Declares structs that both the kernel programs and the agent treat as plain bytes.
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
pub mod death;
pub mod inotify;
pub mod layout;
pub mod load;
pub mod oom;
pub mod parse;
pub mod reader;
pub mod record;
pub mod tally;
pub mod touch;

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

/// The inode number of the initial PID namespace, which is the same on every node.
pub const INITIAL_PID_NAMESPACE: u32 = 0xefff_fffc;

wire! {
    /// The settings that the agent gives the probes when it loads them.
    pub struct Settings {
        /// The shortest average interval between one cgroup's load records; 0 disables the limit.
        pub load_interval_ns: u64,
        /// How far a burst may run ahead of that rate, as a time.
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

    /// A description of a process, captured while the process still exists.
    pub struct Process {
        /// The id of its cgroup. See [`cgroup::V1`] for ids on cgroup v1.
        pub cgroup: u64,
        /// Its id in the agent's PID namespace; 0 if the process is outside that namespace.
        pub pid: u32,
        /// The id of the thread that the record is about, in the initial PID namespace.
        pub thread: u32,
        /// The name of its main thread.
        pub comm: [u8; COMM_LEN],
        /// The base name of its executable. A name that fills the array may be truncated.
        pub executable: [u8; EXECUTABLE_LEN],
    }
}

/// The buffer size for an executable's name. Nearly every name fits.
pub const EXECUTABLE_LEN: usize = 64;

/// The reason why a probe dropped something. It is the index into the `LOSSES` map.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Loss {
    /// A load record was dropped because its ring buffer was full.
    LoadRingFull,
    /// A kill record was dropped because its ring buffer was full.
    OomRingFull,
    /// A cgroup record was dropped because its ring buffer was full.
    CgroupRingFull,
    /// A binary record was dropped because its ring buffer was full.
    BinaryRingFull,
    /// A change or inotify record was dropped because its ring buffer was full.
    ChangeRingFull,
    /// A load record exceeded its cgroup's rate limit.
    RateLimited,
    /// An open call, a file or a child process was not tracked because its map was full.
    TrackingFull,
    /// A count was dropped because its per-CPU map was full.
    TallyFull,
    /// Changes to a file or volume are not reported because the map of places was full.
    TooManyPlaces,
    /// A load was parsed more often than the limit on reported parses.
    TooManyParses,
    /// The kernel had no return probe left for an open.
    ReturnMissed,
    /// The ring for the peaks of processes was full.
    PeakRingFull,
    /// An exit record was dropped because its ring buffer was full.
    ExitRingFull,
    /// A reader's fork, exec or exit was dropped because its ring buffer was full.
    ReaderRingFull,
}

impl Loss {
    /// Every kind, in index order.
    pub const ALL: [Self; 14] = [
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
        Self::PeakRingFull,
        Self::ExitRingFull,
        Self::ReaderRingFull,
    ];
}
