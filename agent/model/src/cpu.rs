//! Samples of the cgroup CPU controller.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// One cgroup's own CPU limits, and how much its quota has throttled it.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuSample {
    /// The quota, in thousandths of a CPU.
    pub quota_millicpus: Option<u64>,
    /// The number of CPUs that the cgroup may run on.
    pub cpuset: Option<u32>,
    /// The number of scheduler periods in which the cgroup ran under its quota.
    pub periods: Option<u64>,
    /// The number of periods in which the cgroup used up its quota.
    pub throttled_periods: Option<u64>,
    /// The total time for which the cgroup was throttled.
    pub throttled_us: Option<u64>,
}
