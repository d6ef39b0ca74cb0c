//! The events about memory. *Unreclaimable* memory is what the kernel cannot free without swap.

use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnError, serde_as, skip_serializing_none};

use super::{AgedRuntime, Diagnosis, EarlierUpdate, Sites, Timeline, is_default, place};
use crate::{Breakdown, Bytes, Names};

/// A death for lack of memory: one run of the kernel's OOM killer, or else what `by` says. The
/// event's time and cgroup are those of the first victim.
#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Death {
    /// `None` for the kernel's OOM killer.
    pub by: Option<DeathBy>,
    /// The OOM daemon that sent `signal`.
    pub sender: Option<Sender>,
    pub signal: Option<u32>,
    pub exit_code: Option<u32>,
    /// The runtime threw an error, and its process kept running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub survived: bool,
    /// `None` in the journals of older releases.
    pub diagnosis: Option<Diagnosis>,
    pub victims: Vec<ProcessSize>,
    /// The number of victims that did not fit in `victims`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub more_victims: u32,
    /// Only a kill by the kernel has one.
    pub trigger: Option<Trigger>,
    pub scope: Scope,
    /// The cgroup whose limit was reached. `None` if the node ran out of memory.
    pub limit_cgroup: Option<String>,
    /// That cgroup's limit, or the node's memory.
    pub limit_bytes: Option<Bytes>,
    /// The limit in `spec.resources` of the victim's pod, if it has one. No container's limit may
    /// exceed it.
    pub pod_limit_bytes: Option<Bytes>,
    /// The largest kind of unreclaimable memory under the limit.
    pub cause: Option<Cause>,
    /// The last breakdown of memory under the limit. `None` if the cgroup was never sampled.
    pub memory: Option<AgedBreakdown>,
    /// The largest processes under the limit, victims included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub largest: Vec<ProcessSize>,
    /// Unreclaimable memory under the limit before the kill, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Vec<HistoryPoint>,
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub timeline: Option<Box<Timeline>>,
    /// The steady growth that led to the kill, if there was any.
    pub growth_bytes_per_second: Option<u64>,
    /// How long that growth had lasted.
    pub growing_seconds: Option<u64>,
    /// How long a warning had been active. `None` if there was no warning.
    pub warned_seconds: Option<f64>,
    /// The runtime of the culprit, or else of the first victim.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub runtime: Option<AgedRuntime>,
    /// Where the culprit had grown, if the verdict is growth.
    #[serde(flatten)]
    pub sites: Option<Sites>,
    /// A config update shortly before the kill.
    pub config_update: Option<EarlierUpdate>,
}

/// A breakdown of memory, and how long before the kill it was sampled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgedBreakdown {
    #[serde(flatten)]
    pub breakdown: Breakdown,
    pub age_seconds: f64,
}

/// A peak of unreclaimable memory, some time before a kill.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryPoint {
    pub seconds_before: f64,
    pub unreclaimable_bytes: Bytes,
}

/// A workload is forecast to reach a memory limit soon. The revisions of the warning, its [`OomCleared`]
/// and any [`Death`] that follow have the same trace id.
#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomWarning {
    pub seconds_to_oom: f64,
    /// The kind of death that is forecast. `None` for the kernel's OOM killer.
    pub by: Option<DeathBy>,
    /// `None` in the journals of older releases.
    pub diagnosis: Option<Diagnosis>,
    /// The kind of memory that is growing most.
    pub cause: Option<Cause>,
    pub scope: Scope,
    /// The cgroup whose limit will be reached. `None` for the node's memory.
    pub limit_cgroup: Option<String>,
    /// That cgroup's limit, or the node's memory.
    pub limit_bytes: Bytes,
    /// See [`Death::pod_limit_bytes`].
    pub pod_limit_bytes: Option<Bytes>,
    /// The unreclaimable memory under the limit now, including what is swapped out.
    pub unreclaimable_bytes: Bytes,
    pub growth_bytes_per_second: u64,
    /// How long the growth has lasted.
    pub growing_seconds: u64,
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub timeline: Option<Box<Timeline>>,
    /// The number of lives that ended at this age, if the warning rests on those and not on growth.
    pub earlier_lives: Option<u32>,
    /// The runtime with the largest heap in the workload.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub runtime: Option<AgedRuntime>,
    /// Where the culprit has grown, if the verdict is growth and the search has an answer.
    #[serde(flatten)]
    pub sites: Option<Sites>,
    /// A config update shortly before the warning.
    pub config_update: Option<EarlierUpdate>,
}

/// An [`OomWarning`] has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomCleared {
    pub reason: ClearReason,
    /// How long the warning was active.
    pub warned_seconds: f64,
}

/// A workload is losing time by rereading pages that were evicted a moment before.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryThrashing {
    /// The share of recent time in which the workload waited for memory, from 0 to 1.
    pub stalled_ratio: f64,
    pub refaults_per_second: u64,
    /// The effective limit, which may be an ancestor's.
    pub limit_bytes: Option<Bytes>,
    pub unreclaimable_bytes: Bytes,
    /// The cgroup that sets that limit.
    pub limit_cgroup: Option<String>,
    #[serde(flatten)]
    pub stall: Stall,
}

/// The kernel is slowing a workload down because of `memory.high`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryThrottled {
    /// The share of recent time in which the workload waited for memory, from 0 to 1.
    pub stalled_ratio: f64,
    /// The cgroup that sets `memory.high`.
    pub high_cgroup: String,
    pub high_bytes: Bytes,
    /// The usage of `high_cgroup`.
    pub usage_bytes: Bytes,
    #[serde(flatten)]
    pub stall: Stall,
}

/// Why a workload is thrashing or throttled. This is empty while a warning stands, which has the story.
#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stall {
    pub diagnosis: Option<Box<Diagnosis>>,
    /// See [`Death::pod_limit_bytes`].
    pub pod_limit_bytes: Option<Bytes>,
    /// The runtime with the largest heap in the workload.
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub runtime: Option<Box<AgedRuntime>>,
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub timeline: Option<Box<Timeline>>,
}

/// A workload that was thrashing or throttled no longer is. The trace id is that of the earlier event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemoryRecovered {
    pub stalled_seconds: f64,
}

/// A process and its resident memory. [`Process`](crate::Process) explains the other fields.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessSize {
    pub pid: Option<u32>,
    pub comm: String,
    pub executable: Option<String>,
    pub rss_bytes: Bytes,
    /// The part of that which is no page cache. Mapped files can be charged to another workload, so the
    /// whole can be more than the limit.
    pub unreclaimable_bytes: Option<Bytes>,
}

impl ProcessSize {
    /// The size that counts against a limit, as far as that is known.
    pub fn size(&self) -> Bytes {
        self.unreclaimable_bytes.unwrap_or(self.rss_bytes)
    }
}

/// The process whose failed allocation started the OOM killer. It need not be a victim.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trigger {
    pub pid: Option<u32>,
    pub comm: String,
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub names: Option<Names>,
}

/// The process that sent a signal.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    pub pid: Option<u32>,
    pub comm: String,
}

impl Trigger {
    /// Where the process runs, for display. See [`place`].
    pub fn location(&self) -> Option<String> {
        place(&self.names, &self.cgroup)
    }
}

named! {
    /// What ended a workload for lack of memory, other than the kernel's OOM killer.
    DeathBy {
        /// kubelet evicted the pod.
        Eviction: "eviction",
        /// An OOM daemon sent a signal.
        Killer: "killer",
        /// The runtime gave up at its own heap limit, or on a failed allocation.
        Runtime: "runtime",
    }

    /// Whose memory ran out.
    Scope {
        /// The limit of one cgroup.
        Cgroup: "cgroup",
        /// The node's memory, or the limit on all its pods.
        Node: "node",
    }

    /// A kind of unreclaimable memory.
    Cause {
        /// Heaps and stacks.
        Anon: "anon",
        /// Shared memory and tmpfs files.
        Shmem: "shmem",
        Kernel: "kernel",
        Socket: "socket",
    }

    /// Why a warning has ended.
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
