//! Workloads' use of inotify.

use crate::Process;

/// Values of [`InotifyRecord::what`].
pub mod what {
    /// An instance was asked for.
    pub const INSTANCE: u16 = 0;
    /// A watch was.
    pub const WATCH: u16 = 1;
    /// A queue has overflowed. Of the process, only the cgroup is known.
    pub const OVERFLOW: u16 = 2;
}

wire! {
    /// A reason to look at a process's instances again. It gets at most one of a kind each second.
    pub struct InotifyRecord {
        /// When.
        pub time: u64,
        /// Who asked.
        pub process: Process,
        /// The user whose limits it draws on.
        pub uid: u32,
        /// One of [`what`].
        pub what: u16,
        /// Whether it got the error that a limit gives.
        pub was_refused: u16,
    }
}
