//! The work that the engine asks sources to do.

use super::{
    CgroupId, ConfigMapVolume, Holder, Moment, PodOptions, TraceId,
    change::{Place, PublicFiles, Route, Version},
    log::LogQuery,
};

/// The engine does no I/O, so it returns requests. Any answer arrives later, as a
/// [`Fact`](crate::Fact).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Sample this cgroup's memory now, ahead of its schedule.
    SampleSoon(CgroupId),
    /// Change how often this cgroup's memory is sampled.
    SetPace(CgroupId, Pace),
    /// List the largest processes in this cgroup and its descendants.
    ListProcesses(CgroupId),
    /// Sample each process in this cgroup and its descendants. `in_depth` adds the figures that
    /// matter only for shared memory and swap, which cost more to read.
    SampleProcesses { cgroup: CgroupId, in_depth: bool },
    /// Read the high-water marks of this cgroup and of its processes.
    ReadHighWater(CgroupId),
    /// Save a heap profile of this cgroup's workload, for the warning with this trace id. The
    /// workload must have opted in, by a flag or by an annotation. The port is the annotation's.
    ProfileHeap(CgroupId, TraceId, Option<u16>),
    /// Take a reading of what this process holds, to find out what grows, or end that search.
    FindSites { cgroup: CgroupId, pid: u32, wanted: SiteSearch },
    /// Search further for the name of a container that kubelet may never have seen start.
    NameContainer { id: String, pod_uid: String },
    /// Apply these options to the pod that has this cgroup. The `tenant` stands for its namespace.
    ApplyPodOptions { pod: CgroupId, tenant: Holder, options: PodOptions },
    /// Ask the API server which edit of a ConfigMap caused an update.
    FindEdit(Box<EditQuery>),
    /// Read a projected volume again, and from now on open these files in it.
    OpenVolume { place: Place, path: String, public: PublicFiles },
    /// Read what a container has logged around a load.
    ReadLog(Box<LogQuery>),
    /// Find out what a path leads to now.
    Inspect(Box<PathQuery>),
    /// Report the changes of a place that no process has been seen to load.
    Follow { place: Place, version: Version, cgroup: CgroupId },
    /// Stop tracking every file that is not listed, and report any listed reader whose exit was
    /// missed.
    Reconcile(Box<Followed>),
}

/// The files, volumes and readers that the engine tracks. Both lists are sorted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Followed {
    pub places: Vec<Place>,
    /// The pids of the running processes that have loaded one of `places`.
    pub readers: Vec<u32>,
}

/// A path that processes have loaded or listed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathQuery {
    pub route: Route,
    /// Processes in whose root directory the path can be looked up.
    pub pids: Vec<u32>,
    pub is_directory: bool,
    /// If the path still leads to this version, there is no answer.
    pub unless_version: Option<Version>,
}

/// A swap of a volume, for which the engine wants to know the ConfigMap's edit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EditQuery {
    pub place: Place,
    /// The time of the swap.
    pub time: Moment,
    /// The volume's version after the swap.
    pub version: Version,
    pub namespace: String,
    pub config_map: ConfigMapVolume,
}

/// How often a cgroup's memory is sampled, from least to most often.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    /// The cgroup holds only a pod's pause process.
    Dormant,
    /// There is no sign of trouble.
    #[default]
    Quiet,
    /// The cgroup is near a limit, or is stalling.
    Close,
    /// The cgroup is growing fast, compared with the room that it has left.
    Urgent,
}

/// A quiet cgroup is read only once its usage has moved, which can be this many seconds after a change began.
pub const READING_DELAY: f64 = 2.0;

/// How much a search for the code that leaks may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteSearch {
    /// No warning stands, so the search must cost the workload nothing.
    Early,
    Warned,
    /// A warning stands, and what grows is outside the process's collected heap.
    BesideHeap,
    Ended,
}
