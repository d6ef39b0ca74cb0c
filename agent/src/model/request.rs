//! What the engine wants done.

use super::{CgroupId, TraceId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Read this cgroup's memory without waiting for its turn.
    SampleSoon(CgroupId),
    SetPace(CgroupId, Pace),
    /// List the largest processes at or below this cgroup.
    ListProcesses(CgroupId),
    /// Keep a heap profile of this workload for this warning, if it has opted in.
    ProfileHeap(CgroupId, TraceId),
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
