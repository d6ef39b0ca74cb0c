//! Counts and histograms in per-CPU maps.
//!
//! Keys name a window of about a second. Once a window has passed nothing writes to it, so the
//! agent can read and delete it without losing a count, and the maps hold only busy cgroups.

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

    /// Durations.
    pub struct Histogram {
        /// Their sum.
        pub sum_ns: u64,
        /// How many fell in each bucket.
        pub buckets: [u64; BUCKETS],
    }

    /// Config loads.
    pub struct LoadTally {
        /// How many ended in each [`result`].
        pub results: [u64; 5],
        /// How long they took, where that is known.
        pub durations: Histogram,
    }
}
