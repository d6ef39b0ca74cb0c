//! The events about memory.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{EarlierUpdate, is_default, place};
use crate::{Breakdown, Bytes, Names};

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
    /// Set where the victim's pod has a limit in `spec.resources`, which no container's may exceed.
    pub pod_limit_bytes: Option<Bytes>,
    pub cause: Option<Cause>,
    pub memory: Option<AgedBreakdown>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub largest: Vec<ProcessSize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<HistoryPoint>,
    pub growth_bytes_per_second: Option<u64>,
    pub growing_seconds: Option<u64>,
    pub warned_seconds: Option<f64>,
    pub config_update: Option<EarlierUpdate>,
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
    pub config_update: Option<EarlierUpdate>,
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
    pub executable: Option<String>,
    pub rss_bytes: Bytes,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub pid: Option<u32>,
    pub comm: String,
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub names: Option<Names>,
}

impl Trigger {
    pub fn place(&self) -> Option<String> {
        place(&self.names, &self.cgroup)
    }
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
