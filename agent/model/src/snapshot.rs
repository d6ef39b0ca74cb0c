//! What the engine knows at one moment, for `/metrics` and `/status`.

use std::{collections::BTreeMap, ops::AddAssign, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnError, VecSkipError, serde_as, skip_serializing_none};

use super::{
    Bytes, CpuSample, Durations, Event, Lags, LoadCounts, MemorySample, ProbeStatus, ProgramCost,
    TraceId, WallTime, WorkerStatus, Workload, inotify::Usage,
};

/// How much a question needs, so that none costs more than it must.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Figures,
    /// With histories and the latest events.
    Whole,
}

/// The agent's state and the engine's.
///
/// A client may be older than the agent, so it skips the probes and events that it does not know.
#[serde_as]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    pub ready: bool,
    #[serde_as(deserialize_as = "VecSkipError<_>")]
    pub probes: Vec<ProbeStatus>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub programs: Vec<ProgramCost>,
    #[serde(default)]
    pub workers: Vec<WorkerStatus>,
    /// When the engine last took in everything that there was. Absent before the first time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_tick: Option<WallTime>,
    /// Oldest first.
    #[serde_as(deserialize_as = "VecSkipError<_>")]
    pub recent_events: Vec<Event>,
    #[serde(flatten)]
    pub snapshot: Arc<Snapshot>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub time: WallTime,
    pub workloads: Vec<WorkloadSnapshot>,
    pub pods: Vec<PodSnapshot>,
    /// By namespace, which is empty outside Kubernetes.
    pub config_updates: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inotify: Option<InotifySnapshot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InotifySnapshot {
    pub limits: Usage,
    /// By user id.
    pub users: BTreeMap<String, Usage>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodSnapshot {
    #[serde(flatten)]
    pub workload: Arc<Workload>,
    /// Unreclaimable memory that none of its running containers holds.
    pub unowned_bytes: Bytes,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// Each path that it runs on an old version of.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale_files: Vec<String>,
    /// Each path that it is loading in a storm.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub storms: Vec<String>,
    pub inotify: Option<Usage>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub go_processes: Vec<GoSnapshot>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CpuSnapshot {
    /// The least that any quota or cpuset at or above it allows.
    pub effective: Option<f64>,
    #[serde(flatten)]
    pub sample: CpuSample,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GoSnapshot {
    pub pid: u32,
    pub comm: String,
    pub version: String,
}

/// What outlives a workload's cgroups.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub oom_kills: u64,
    pub loads: Option<LoadCounts>,
    pub parses: Option<Durations>,
    pub stalls: Option<Durations>,
    pub reload_lags: Option<Lags>,
    pub inotify_refusals: Option<u64>,
    pub inotify_overflows: Option<u64>,
    /// The latest load in each duration bucket.
    #[serde(skip)]
    pub exemplars: Vec<Exemplar>,
}

impl AddAssign for Counters {
    fn add_assign(&mut self, more: Self) {
        fn add<T: AddAssign + Default>(total: &mut Option<T>, more: Option<T>) {
            more.into_iter().for_each(|more| *total.get_or_insert_default() += more);
        }
        self.oom_kills += more.oom_kills;
        add(&mut self.loads, more.loads);
        add(&mut self.parses, more.parses);
        add(&mut self.stalls, more.stalls);
        add(&mut self.reload_lags, more.reload_lags);
        add(&mut self.inotify_refusals, more.inotify_refusals);
        add(&mut self.inotify_overflows, more.inotify_overflows);
        more.exemplars.into_iter().for_each(|load| self.exemplify(load));
    }
}

impl Counters {
    pub fn exemplify(&mut self, load: Exemplar) {
        let bucket = |load: &Exemplar| Durations::bucket_of(load.duration_ns);
        self.exemplars.retain(|old| bucket(old) != bucket(&load));
        self.exemplars.push(load);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Exemplar {
    pub trace_id: TraceId,
    pub duration_ns: u64,
}

#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub state: Option<MemoryState>,
    pub refaults_per_second: Option<f64>,
    pub major_faults_per_second: Option<f64>,
    /// Unreclaimable memory, oldest first, at steps of [`Self::HISTORY_STEP`] up to now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history: Vec<Bytes>,
}

impl MemorySnapshot {
    pub const HISTORY_STEP: Duration = Duration::from_secs(10);
    pub const HISTORY_POINTS: u32 = 30;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemoryState {
    Thrashing,
    Throttled,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{HookKind, Probe, event::examples};

    #[test]
    fn a_newer_agents_status_loses_only_what_is_new() {
        let known = Status {
            probes: vec![ProbeStatus::attached(Probe::Oom, HookKind::Fentry)],
            recent_events: examples(),
            ..Status::default()
        };
        let mut newer = json!(known);
        newer["new_field"] = json!({"a": 1});
        newer["recent_events"][0]["new_field"] = json!(1);
        let events = newer["recent_events"].as_array_mut().unwrap();
        events.insert(0, json!({"type": "new.event", "time": "2026-01-02T03:04:05Z"}));
        let probes = newer["probes"].as_array_mut().unwrap();
        probes.push(json!({"probe": "new_probe", "hook": "fentry"}));
        probes.push(json!({"probe": "config", "hook": "new_hook"}));

        let read: Status = serde_json::from_str(&newer.to_string()).unwrap();
        assert_eq!(json!(read), json!(known));
    }

    #[test]
    fn a_new_memory_state_leaves_the_other_figures_readable() {
        let mut newer = json!(MemorySample::default());
        newer["state"] = json!("new_state");
        newer["limit"] = json!(4096);

        let read: MemorySnapshot = serde_json::from_value(newer).unwrap();
        assert_eq!(read.state, None);
        assert_eq!(read.limit, Some(Bytes(4096)));
    }
}
