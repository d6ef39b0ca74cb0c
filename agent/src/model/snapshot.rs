//! What the engine knows at one moment, for `/metrics` and `/status`.

use std::sync::Arc;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::{
    Bytes, CpuSample, Durations, LoadCounts, MemorySample, ProbeStatus, TraceId, WallTime, Workload,
};

/// The agent's state and the engine's.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    pub ready: bool,
    pub probes: Vec<ProbeStatus>,
    #[serde(flatten)]
    pub snapshot: Snapshot,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Snapshot {
    pub time: WallTime,
    pub workloads: Vec<WorkloadSnapshot>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
pub struct WorkloadSnapshot {
    #[serde(flatten)]
    pub workload: Arc<Workload>,
    #[serde(flatten)]
    pub counters: Counters,
    #[serde(rename = "oom_warning")]
    pub is_warned: bool,
    /// `None` once its cgroup is gone, and for a cgroup whose figures include other workloads.
    pub memory: Option<MemorySnapshot>,
    pub cpu: Option<CpuSnapshot>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub go_processes: Vec<GoSnapshot>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize)]
pub struct CpuSnapshot {
    /// The least that any quota or cpuset at or above it allows.
    pub effective: Option<f64>,
    #[serde(flatten)]
    pub sample: CpuSample,
}

#[derive(Clone, Debug, Serialize)]
pub struct GoSnapshot {
    pub pid: u32,
    pub comm: String,
    pub version: String,
}

/// What outlives a workload's cgroups.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
pub struct Counters {
    pub oom_kills: u64,
    pub loads: Option<LoadCounts>,
    pub parses: Option<Durations>,
    pub stalls: Option<Durations>,
    /// The latest load in each duration bucket.
    #[serde(skip)]
    pub exemplars: Vec<Exemplar>,
}

#[derive(Clone, Copy, Debug)]
pub struct Exemplar {
    pub trace_id: TraceId,
    pub duration_ns: u64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
pub struct MemorySnapshot {
    #[serde(flatten)]
    pub sample: MemorySample,
    /// The limit that binds, which may be an ancestor's.
    pub limit: Option<Bytes>,
    pub limit_cgroup: Option<String>,
    /// How full the fullest limit at or above it is.
    pub unreclaimable_ratio: Option<f64>,
    pub growth_bytes_per_second: Option<f64>,
    pub seconds_to_oom: Option<f64>,
    pub state: Option<MemoryState>,
    pub refaults_per_second: Option<f64>,
    pub major_faults_per_second: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryState {
    Thrashing,
    Throttled,
}
