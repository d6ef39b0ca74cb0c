//! What the engine wants done.

use super::{
    CgroupId, ConfigMapVolume, Moment, PodOptions, TraceId,
    change::{Place, Version},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Read this cgroup's memory without waiting for its turn.
    SampleSoon(CgroupId),
    SetPace(CgroupId, Pace),
    /// List the largest processes at or below this cgroup.
    ListProcesses(CgroupId),
    /// Keep a heap profile of this workload for this warning, if it has opted in: by a flag,
    /// or by an annotation that gave this port.
    ProfileHeap(CgroupId, TraceId, Option<u16>),
    /// Look harder for the name of a container that kubelet may never have seen start.
    NameContainer {
        id: String,
        pod_uid: String,
    },
    /// Apply these to the pod with this cgroup.
    ApplyPodOptions(CgroupId, PodOptions),
    FindEdit(Box<EditQuery>),
    /// Let go of every other file, and tell of any of these readers whose exit was missed.
    Reconcile(Box<Followed>),
}

/// What the engine follows. Both lists are sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Followed {
    pub places: Vec<Place>,
    /// The living processes that were seen to load one of them.
    pub readers: Vec<u32>,
}

/// Which edit of a `ConfigMap` a volume's swap brought.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EditQuery {
    pub place: Place,
    pub time: Moment,
    pub version: Version,
    pub namespace: String,
    pub config_map: ConfigMapVolume,
}

/// How closely a cgroup's memory is followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Quiet,
    /// Near a limit, or stalling.
    Close,
    /// Growing fast for the room that it has.
    Urgent,
}
