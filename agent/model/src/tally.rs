//! Counters and histograms, most of which the BPF programs keep in the kernel.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// The inclusive upper bound of every histogram bucket but the last, which is unbounded. The BPF
/// programs use the same bounds.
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
const BUCKETS: usize = BOUNDS_NS.len() + 1;

/// A histogram of durations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Durations {
    pub sum_ns: u64,
    /// The count in each bucket, not cumulative. Recordings store these counts, so [`BOUNDS_NS`] is
    /// part of the recording format.
    pub buckets: [u64; BUCKETS],
}

impl Durations {
    pub const BUCKETS: usize = BUCKETS;

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// The index of the bucket that counts this duration.
    pub fn bucket_of(duration_ns: u64) -> usize {
        BOUNDS_NS.partition_point(|bound| *bound < duration_ns)
    }

    pub fn observe(&mut self, duration_ns: u64) {
        self.sum_ns = self.sum_ns.wrapping_add(duration_ns);
        self.buckets[Self::bucket_of(duration_ns)] += 1;
    }

    /// Returns each bucket's upper bound and its count. The bound is in seconds, multiplied by
    /// `scale`.
    pub fn bounded(&self, scale: u64) -> impl Iterator<Item = (f64, u64)> {
        BOUNDS_NS
            .iter()
            .map(move |bound| (bound * scale) as f64 / 1e9)
            .chain([f64::INFINITY])
            .zip(self.buckets)
    }
}

impl AddAssign for Durations {
    fn add_assign(&mut self, more: Self) {
        self.sum_ns = self.sum_ns.wrapping_add(more.sum_ns);
        for (count, more) in self.buckets.iter_mut().zip(more.buckets) {
            *count = count.wrapping_add(more);
        }
    }
}

/// A histogram of reload lags: the times from a config change to its first load by a reader.
///
/// Lags are much longer than loads, so this histogram's bounds are [`Self::SCALE`] times larger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lags {
    /// The lags, each divided by [`Self::SCALE`].
    #[serde(rename = "hundredths")]
    pub scaled: Durations,
}

impl Lags {
    pub const SCALE: u64 = 100;

    pub fn observe(&mut self, lag_ns: u64) {
        self.scaled.observe(lag_ns / Self::SCALE);
    }
}

impl AddAssign for Lags {
    fn add_assign(&mut self, more: Self) {
        self.scaled += more.scaled;
    }
}

/// How a config load ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoadResult {
    Ok,
    NotFound,
    PermissionDenied,
    ParseFailed,
    Other,
}

impl LoadResult {
    pub const ALL: [Self; 5] =
        [Self::Ok, Self::NotFound, Self::PermissionDenied, Self::ParseFailed, Self::Other];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::NotFound => "not_found",
            Self::PermissionDenied => "permission_denied",
            Self::ParseFailed => "parse_failed",
            Self::Other => "other",
        }
    }
}

/// The number of config loads with each [`LoadResult`], including loads that had no event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadCounts {
    pub ok: u64,
    pub not_found: u64,
    pub permission_denied: u64,
    pub parse_failed: u64,
    pub other: u64,
    pub durations: Durations,
}

impl LoadCounts {
    pub fn of(&self, result: LoadResult) -> u64 {
        match result {
            LoadResult::Ok => self.ok,
            LoadResult::NotFound => self.not_found,
            LoadResult::PermissionDenied => self.permission_denied,
            LoadResult::ParseFailed => self.parse_failed,
            LoadResult::Other => self.other,
        }
    }
}

impl AddAssign for LoadCounts {
    fn add_assign(&mut self, more: Self) {
        self.ok = self.ok.wrapping_add(more.ok);
        self.not_found = self.not_found.wrapping_add(more.not_found);
        self.permission_denied = self.permission_denied.wrapping_add(more.permission_denied);
        self.parse_failed = self.parse_failed.wrapping_add(more.parse_failed);
        self.other = self.other.wrapping_add(more.other);
        self.durations += more.durations;
    }
}
