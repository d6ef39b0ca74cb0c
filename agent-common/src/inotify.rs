//! The record of a workload's use of inotify.

use crate::Process;

/// Values of [`InotifyRecord::what`].
pub mod what {
    /// A process tried to create an inotify instance.
    pub const INSTANCE: u16 = 0;
    /// A process tried to add a watch.
    pub const WATCH: u16 = 1;
    /// An event queue has overflowed. The record's process has only its cgroup filled in.
    pub const OVERFLOW: u16 = 2;
}

wire! {
    /// Prompts the agent to count a process's inotify use again. A process causes at most one
    /// record of each kind per second.
    pub struct InotifyRecord {
        /// The time of the event.
        pub time: u64,
        /// The calling process.
        pub process: Process,
        /// The user whose inotify limits apply to the call.
        pub uid: u32,
        /// One of [`what`].
        pub what: u16,
        /// Whether the call failed with the error that a limit causes.
        pub was_refused: u16,
    }
}
