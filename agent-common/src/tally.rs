//! Counts and histograms in per-CPU maps.
//!
//! Each key includes a time window of about a second. Nothing writes to a window that has passed,
//! so the agent can read and delete its entry without losing a count. As a result, the maps hold
//! only the cgroups that are active.

/// Shifting a time right by this gives its window.
pub const WINDOW_SHIFT: u32 = 30;

/// The upper bound of every histogram bucket but the last, which has none.
pub const BOUNDS_NS: [u64; 10] = [
    100_000,
    250_000,
    1_000_000,
    2_500_000,
    10_000_000,
    25_000_000,
    100_000_000,
    250_000_000,
    1_000_000_000,
    2_500_000_000,
];

/// The number of buckets in a histogram.
pub const BUCKETS: usize = BOUNDS_NS.len() + 1;

/// Indexes of [`LoadTally::results`].
pub mod result {
    /// The file opened.
    pub const OK: usize = 0;
    /// No name that was tried exists.
    pub const NOT_FOUND: usize = 1;
    /// `EACCES` or `EPERM`.
    pub const PERMISSION_DENIED: usize = 2;
    /// Any other error.
    pub const OTHER: usize = 3;
    /// The file opened, and so counts under [`OK`] as well, but did not parse.
    pub const PARSE_FAILED: usize = 4;
}

wire! {
    /// One cgroup in one window.
    pub struct TallyKey {
        /// The cgroup.
        pub cgroup: u64,
        /// The window.
        pub window: u64,
    }

    /// A histogram of durations.
    pub struct Histogram {
        /// The sum of all durations.
        pub sum_ns: u64,
        /// The number of durations in each bucket.
        pub buckets: [u64; BUCKETS],
    }

    /// One cgroup's waits for memory.
    pub struct StallTally {
        /// The duration of each wait.
        pub durations: Histogram,
        /// The pages that the cgroup's processes have reclaimed, to stay within a cgroup's limit.
        pub reclaimed_pages: u64,
    }

    /// The counts of one cgroup's config loads.
    pub struct LoadTally {
        /// The number of loads with each [`result`].
        pub results: [u64; 5],
        /// The durations of the loads, where those are known.
        pub durations: Histogram,
    }
}
