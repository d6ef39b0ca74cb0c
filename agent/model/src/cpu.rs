//! Readings of the CPU controller.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// One cgroup's own limits, and what its quota has cost it.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuSample {
    pub quota_millicpus: Option<u64>,
    /// How many CPUs it may run on.
    pub cpuset: Option<u32>,
    pub periods: Option<u64>,
    pub throttled_periods: Option<u64>,
    pub throttled_us: Option<u64>,
}
