//! The events about configuration.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{LoadError, is_default};
use crate::{Bytes, Names, TraceId, WallTime, inotify::Resource};

/// The event's time is when the open began.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigLoad {
    pub pid: Option<u32>,
    pub comm: String,
    pub executable: Option<String>,
    pub path: String,
    #[serde(skip_serializing_if = "is_default")]
    pub path_cut: bool,
    pub source: Option<String>,
    pub bytes: Option<Bytes>,
    pub duration_ns: Option<u64>,
    pub open_ns: u64,
    pub error: Option<LoadError>,
    #[serde(skip_serializing_if = "is_default")]
    pub still_open: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub misses: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub missed_paths: Vec<String>,
    /// All its parses together.
    pub parse: Option<Parse>,
    pub reload: Option<Reload>,
    pub reload_lag_ns: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub torn: bool,
    /// Its span's parent. Not part of the JSON.
    #[serde(skip)]
    pub update: Option<UpdateSpan>,
    /// Each of them, for spans. Not part of the JSON.
    #[serde(skip)]
    pub steps: Vec<TimedStep>,
}

impl ConfigLoad {
    pub fn has_parse_failed(&self) -> bool {
        self.error == Some(LoadError::ParseFailed)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parse {
    pub parser: String,
    pub duration_ns: u64,
    pub cpu_ns: Option<u64>,
    pub failed: Option<bool>,
    pub line: Option<u32>,
    pub column: Option<u32>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reload {
    pub function: String,
    pub duration_ns: u64,
    pub failed: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TimedStep {
    pub is_reload: bool,
    /// From the start of the load. A function that does its own loading starts before it.
    pub offset_ns: i64,
    pub parse: Parse,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Parse,
    UserParse,
    Reload,
}

/// The event's time is when the file changed on the node.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigUpdate {
    pub path: String,
    pub volume: Option<String>,
    pub configmap: Option<String>,
    /// Those that changed, came or went.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub content_unknown: bool,
    /// When the `ConfigMap` was edited.
    pub edited: Option<WallTime>,
}

/// Enough to name an update's span.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpdateSpan {
    pub time: WallTime,
    pub trace_id: TraceId,
}

/// The first of the updates that came shortly before a warning or a kill.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EarlierUpdate {
    #[serde(flatten)]
    pub span: UpdateSpan,
    pub path: String,
    pub volume: Option<String>,
    pub configmap: Option<String>,
    /// It and those that followed closely.
    pub updates: u32,
    pub seconds_before: f64,
    pub growth_before_bytes_per_second: Option<i64>,
    pub growth_after_bytes_per_second: Option<i64>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigStale {
    pub pid: u32,
    pub comm: String,
    pub executable: Option<String>,
    pub path: String,
    pub reason: StaleReason,
    /// Why its reload did not count.
    pub error: Option<LoadError>,
    /// How many of the cgroup's processes are behind.
    pub processes: u32,
    pub behind_seconds: Option<f64>,
    /// Its span's parent. Not part of the JSON.
    #[serde(skip)]
    pub update: Option<UpdateSpan>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StaleReason {
    NotReloaded,
    Subpath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigFresh {
    pub path: String,
    pub stale_seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConfigStorm {
    pub path: String,
    pub loads_per_second: f64,
    pub loads: u64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InotifyExhausted {
    pub pid: Option<u32>,
    pub comm: String,
    pub uid: u32,
    pub limit: Resource,
    pub limit_value: Option<u64>,
    pub holders: Vec<InotifyHolder>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InotifyHolder {
    pub pid: u32,
    pub comm: String,
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub names: Option<Names>,
    pub count: u64,
}
