//! The engine's output. In JSON these are the public events of `docs/events.md`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Bytes, TraceId, WallTime, Workload};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(flatten)]
    pub body: Body,
    pub time: WallTime,
    /// The cgroup that it happened in, which may lie below its workload's.
    pub cgroup: Option<String>,
    pub trace_id: Option<TraceId>,
    /// Whose trace it belongs to. Not part of the JSON.
    #[serde(skip)]
    pub workload: Option<Arc<Workload>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
pub enum Body {
    #[serde(rename = "config.load")]
    ConfigLoad(ConfigLoad),
    #[serde(rename = "oom.kill")]
    OomKill(Box<OomKill>),
}

impl Body {
    pub fn name(&self) -> &'static str {
        match self {
            Self::ConfigLoad(_) => "config.load",
            Self::OomKill(_) => "oom.kill",
        }
    }
}

/// The event's time is when the open began.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigLoad {
    pub pid: Option<u32>,
    pub comm: String,
    pub path: String,
    #[serde(skip_serializing_if = "is_default")]
    pub path_cut: bool,
    pub bytes: Option<Bytes>,
    pub duration_ns: Option<u64>,
    pub open_ns: u64,
    pub error: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub still_open: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub misses: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub missed_paths: Vec<String>,
}

/// The event's time is that of the first victim's kill.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomKill {
    pub victims: Vec<ProcessSize>,
    /// Victims beyond those listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_victims: u32,
    pub trigger: Trigger,
    pub scope: Scope,
    pub limit_cgroup: Option<String>,
    pub limit_bytes: Option<Bytes>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessSize {
    pub pid: Option<u32>,
    pub comm: String,
    pub rss_bytes: Bytes,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub pid: Option<u32>,
    pub comm: String,
    pub cgroup: Option<String>,
}

/// Whose memory ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Cgroup,
    /// The node's memory, or the limit on all its pods.
    Node,
}

impl Scope {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cgroup => "cgroup",
            Self::Node => "node",
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
