//! What the engine concludes about a kill. The `report` crate puts it into words.

use crate::{
    Bytes,
    event::{Cause, ProcessSize},
};

/// What filled the limit, and what an operator can do about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnosis {
    /// The largest part of the memory that could not be reclaimed, if that was seen.
    pub filled_by: Option<MemoryKind>,
    /// What to do, in the order in which to try it.
    pub advice: Vec<Advice>,
}

/// A kind of memory that can fill a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryKind {
    /// One of the kinds that events name in their `cause` field.
    Cause(Cause),
    HugePages,
    Zswap,
    LockedFiles,
    /// Memory that the kernel charges, but does not list in `memory.stat`.
    Unlisted,
}

/// One step for an operator. A `suspect` is the name of the largest process, if that is known.
#[derive(Clone, Debug, PartialEq)]
pub enum Advice {
    /// Memory grew much faster after a config update. `with_storm` is set if a file was also
    /// being loaded in a loop.
    RollBackUpdate {
        with_storm: bool,
    },
    FindLeak {
        suspect: Option<String>,
    },
    FindLargeAllocation {
        suspect: Option<String>,
    },
    EmptyTmpfs,
    FindKernelObjects {
        suspect: Option<String>,
    },
    FindSlowConnections {
        suspect: Option<String>,
    },
    ReadHeapProfile {
        path: String,
    },
    /// The node ran out of memory, so no single limit is at fault.
    LimitWorkloads {
        largest: Option<ProcessSize>,
    },
    RaiseLimit(RaiseLimit),
    /// The allocation that failed came from `trigger`, which shares a limit with the victim.
    SeparateLimits {
        trigger: String,
    },
}

/// The advice to raise a memory limit.
#[derive(Clone, Debug, PartialEq)]
pub struct RaiseLimit {
    /// The cgroup whose limit was reached.
    pub cgroup: String,
    pub from: Bytes,
    pub to: Bytes,
    /// Where to set it. `None` outside Kubernetes, and for a limit that no field of the pod sets.
    pub field: Option<LimitField>,
    /// How much longer the new limit would last. `None` if memory was not growing steadily.
    pub seconds_gained: Option<f64>,
}

/// The fields of a pod's spec that decide a memory limit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LimitField {
    Container {
        name: String,
    },
    Pod,
    /// The container's limit equals the pod's, so it may only have been inherited from the pod.
    PodAndPerhapsContainer {
        name: String,
    },
    /// The new limit would exceed the pod's, so both must rise.
    ContainerAndPod {
        name: String,
        pod_limit: Bytes,
    },
}
