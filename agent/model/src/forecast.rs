//! Memory that can run out, the forecast of when it will, and the warning that follows from that.
//!
//! A [checkpoint](crate::checkpoint) stores these types.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{
    Bytes, CgroupId, Moment, TraceId,
    event::{DeathBy, Diagnosis},
};

/// Memory that can run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pool {
    Node,
    Cgroup(CgroupId),
    /// The working set that kubelet allows before it evicts pods: of the node, or of the cgroup
    /// that holds all pods.
    Eviction(Option<CgroupId>),
    /// The heap of the process with this pid, whose runtime has a limit of its own.
    Heap(CgroupId, u32),
}

impl Pool {
    pub fn cgroup(self) -> Option<CgroupId> {
        match self {
            Self::Node | Self::Heap(..) => None,
            Self::Cgroup(id) => Some(id),
            Self::Eviction(id) => id,
        }
    }

    /// The pool that the kernel charges for this one's memory.
    #[must_use]
    pub fn charged(self) -> Self {
        match self {
            Self::Node | Self::Cgroup(_) => self,
            Self::Eviction(id) => id.map_or(Self::Node, Self::Cgroup),
            Self::Heap(id, _) => Self::Cgroup(id),
        }
    }

    /// The pool whose history a death shows. A heap's is its old generation's, which says little about the process.
    #[must_use]
    pub fn charted(self) -> Self {
        if matches!(self, Self::Heap(..)) { self.charged() } else { self }
    }

    /// What ends a workload when this pool is full. `None` is the kernel's OOM killer.
    pub fn death_by(self) -> Option<DeathBy> {
        match self {
            Self::Node | Self::Cgroup(_) => None,
            Self::Eviction(_) => Some(DeathBy::Eviction),
            Self::Heap(..) => Some(DeathBy::Runtime),
        }
    }
}

/// When a pool will be full. Times are in seconds, and sizes in bytes.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    /// How long the growth has been steady.
    pub window: f64,
    /// The growth in each second.
    pub rate: f64,
    /// The time until the peaks reach the limit.
    pub eta: f64,
    /// How far ahead the evidence reaches.
    pub horizon: f64,
    /// The room between the floor and the capacity.
    pub floor_room: f64,
    /// Whether the forecast is a cause for a warning.
    pub is_imminent: bool,
    /// The number of previous runs that it rests on, if it does not rest on growth.
    pub earlier_lives: Option<u32>,
}

/// An OOM warning that stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub since: Moment,
    pub trace_id: TraceId,
    pub cgroup: CgroupId,
    pub diagnosis: Diagnosis,
    pub pool: Pool,
    /// The last imminent forecast.
    pub forecast: Forecast,
    /// When that forecast was made.
    pub renewed: Moment,
    /// The pool's level at that time.
    pub level: Bytes,
    /// Since when the pool has had enough room, or the cgroup has been gone.
    #[serde(skip)]
    pub safe_since: Option<Moment>,
}
