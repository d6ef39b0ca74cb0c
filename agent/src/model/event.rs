//! The engine's output. In JSON these are the public events of `docs/events.md`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Breakdown, Bytes, TraceId, WallTime, Workload};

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
    ConfigLoad(Box<ConfigLoad>),
    #[serde(rename = "oom.kill")]
    OomKill(Box<OomKill>),
    #[serde(rename = "oom.warning")]
    OomWarning(OomWarning),
    #[serde(rename = "oom.cleared")]
    OomCleared(OomCleared),
    #[serde(rename = "memory.thrashing")]
    MemoryThrashing(MemoryThrashing),
    #[serde(rename = "memory.throttled")]
    MemoryThrottled(MemoryThrottled),
    #[serde(rename = "runtime.advice")]
    RuntimeAdvice(RuntimeAdvice),
    #[serde(rename = "heap.profile")]
    HeapProfile(HeapProfile),
    #[serde(rename = "probe.detached")]
    ProbeDetached(ProbeDetached),
}

impl Body {
    /// The types of the events for which [`Self::is_rare`] holds.
    pub const RARE: &[&str] = &[
        "oom.kill",
        "oom.warning",
        "oom.cleared",
        "memory.thrashing",
        "memory.throttled",
        "runtime.advice",
        "heap.profile",
        "probe.detached",
    ];

    pub fn name(&self) -> &'static str {
        match self {
            Self::ConfigLoad(_) => "config.load",
            Self::OomKill(_) => "oom.kill",
            Self::OomWarning(_) => "oom.warning",
            Self::OomCleared(_) => "oom.cleared",
            Self::MemoryThrashing(_) => "memory.thrashing",
            Self::MemoryThrottled(_) => "memory.throttled",
            Self::RuntimeAdvice(_) => "runtime.advice",
            Self::HeapProfile(_) => "heap.profile",
            Self::ProbeDetached(_) => "probe.detached",
        }
    }

    /// Rare events go to the journal, and are the last to be dropped.
    pub fn is_rare(&self) -> bool {
        !matches!(self, Self::ConfigLoad(_))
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
    pub source: Option<String>,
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
    /// All its parses together.
    pub parse: Option<Parse>,
    pub reload: Option<Reload>,
    /// Each of them, for spans. Not part of the JSON.
    #[serde(skip)]
    pub steps: Vec<TimedStep>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeAdvice {
    pub pid: u32,
    pub comm: String,
    pub go_version: String,
    pub rule: Rule,
    pub suggestion: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    GomemlimitUnset,
    GomemlimitAboveLimit,
    GomaxprocsAboveQuota,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapProfile {
    pub path: String,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeDetached {
    pub path: String,
    pub function: String,
    pub hits_per_second: u64,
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
    pub cause: Option<Cause>,
    pub memory: Option<AgedBreakdown>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub largest: Vec<ProcessSize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<HistoryPoint>,
    pub growth_bytes_per_second: Option<u64>,
    pub growing_seconds: Option<u64>,
    pub warned_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgedBreakdown {
    #[serde(flatten)]
    pub breakdown: Breakdown,
    pub age_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryPoint {
    pub seconds_before: f64,
    pub unreclaimable_bytes: Bytes,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomWarning {
    pub seconds_to_oom: f64,
    pub cause: Option<Cause>,
    pub scope: Scope,
    pub limit_cgroup: Option<String>,
    pub limit_bytes: Bytes,
    pub unreclaimable_bytes: Bytes,
    pub growth_bytes_per_second: u64,
    pub growing_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomCleared {
    pub reason: ClearReason,
    pub warned_seconds: f64,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryThrashing {
    pub stalled_ratio: f64,
    pub refaults_per_second: u64,
    pub limit_bytes: Option<Bytes>,
    pub unreclaimable_bytes: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryThrottled {
    pub stalled_ratio: f64,
    pub high_cgroup: String,
    pub high_bytes: Bytes,
    pub usage_bytes: Bytes,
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

/// Declares an enum whose variants have public names.
macro_rules! named {
    ($($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident: $name:literal,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $enum { $($(#[$doc])* #[serde(rename = $name)] $variant,)* }

        impl $enum {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    )*};
}

named! {
    /// Whose memory ran out.
    Scope {
        Cgroup: "cgroup",
        /// The node's memory, or the limit on all its pods.
        Node: "node",
    }

    /// A kind of unreclaimable memory.
    Cause {
        Anon: "anon",
        Shmem: "shmem",
        Kernel: "kernel",
        Socket: "socket",
    }

    /// Why a warning no longer stands.
    ClearReason {
        Killed: "killed",
        Exited: "exited",
        /// Memory was freed, or the limit was raised.
        MoreRoom: "more_room",
        GrowthStopped: "growth_stopped",
    }
}

impl Cause {
    pub const ALL: [Self; 4] = [Self::Anon, Self::Shmem, Self::Kernel, Self::Socket];

    pub fn size_in(self, breakdown: &Breakdown) -> Bytes {
        match self {
            Self::Anon => breakdown.anon,
            Self::Shmem => breakdown.shmem,
            Self::Kernel => breakdown.kernel.unwrap_or_default(),
            Self::Socket => breakdown.socket.unwrap_or_default(),
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
