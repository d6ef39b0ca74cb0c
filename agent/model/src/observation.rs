//! The engine's input. A recording is these in JSON, so a field's name and meaning are a stored
//! format: add optional fields and new facts, and change nothing else without a new version.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    Bytes, CgroupId, CpuSample, Durations, LoadCounts, MemorySample, Moment, Names, NodeSample,
    PodDetails, Process, TraceId,
    change::{Change, Edit, Identity, Place, SubPath, Volume},
    event::{HeapProfile, ProbeDetached, ProcessSize, StepKind},
    inotify::{Census, Refusal},
};

/// How soon after a load, or its last parse, a parse must begin to belong to that load. The probes
/// use the same window.
pub const TIE_WINDOW: Duration = Duration::from_millis(500);

/// Something that a source saw, and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation(pub Moment, pub Fact);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    /// The first fact of every run.
    Started(Policy),
    /// What to add to a [`Moment`] to get the wall time, until further notice.
    Clock {
        offset_ns: i64,
    },
    /// Everything that happened before this has been observed.
    Tick,
    /// The last fact of a run that ended in good order.
    Stopped,
    CgroupFound(CgroupFound),
    CgroupRemoved(CgroupId),
    Memory(CgroupId, Box<MemorySample>),
    Node(Box<NodeSample>),
    Load(Box<Load>),
    /// Loads since the last such fact for this cgroup.
    LoadCounts(CgroupId, Box<LoadCounts>),
    /// Memory stalls since the last such fact for this cgroup.
    Stalls(CgroupId, Box<Durations>),
    Kill(Box<Kill>),
    /// The largest processes at or below a cgroup.
    Processes(CgroupId, Vec<ProcessSize>),
    Cpu(CgroupId, CpuSample),
    Step(Box<Step>),
    /// A process was already running when the probes on one of its binaries were attached.
    Probed {
        pid: u32,
        since: Moment,
    },
    ProbeDetached(ProbeDetached),
    GoProcess(Box<GoProcess>),
    /// A process that had a probed binary, or was written in Go, has ended.
    ProcessGone(u32),
    HeapProfile(CgroupId, TraceId, HeapProfile),
    /// By its uid on the node, which for a static pod is not the API server's.
    PodNamed(String, Names),
    /// By its id.
    ContainerNamed(String, Names),
    PodDetails(String, Box<PodDetails>),
    Changed(Change),
    /// The file or volume at this place was deleted or moved away.
    Deleted(Place),
    Volume(Box<Volume>),
    /// The answer to a request for the edit behind the swap at this time.
    Edited(Place, Moment, Option<Edit>),
    SubPath(Box<SubPath>),
    /// A process that had loaded a file has ended.
    ReaderGone(u32),
    Inotify(Box<Census>),
    InotifyRefused(Box<Refusal>),
    InotifyOverflowed(CgroupId),
}

/// The settings that change what the engine decides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// Where trace ids come from.
    pub seed: u64,
    /// How many load events one workload may have; `None` for all of them.
    pub load_rate: Option<Rate>,
    /// Whether a load waits for a parse that may follow it.
    #[serde(default)]
    pub awaits_parses: bool,
    /// How long a reader may ignore an update; `None` for ever.
    pub stale_after: Option<Duration>,
    /// `None` to call nothing a storm.
    pub storm: Option<StormRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StormRule {
    pub per_second: NonZeroU32,
    pub lasting: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub per_second: NonZeroU32,
    pub burst: NonZeroU32,
}

impl Rate {
    pub fn interval_ns(self) -> u64 {
        1_000_000_000 / u64::from(self.per_second.get())
    }

    /// How far ahead of the steady pace a burst may run.
    pub fn tolerance_ns(self) -> u64 {
        self.interval_ns() * u64::from(self.burst.get() - 1)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CgroupFound {
    pub id: CgroupId,
    pub parent: Option<CgroupId>,
    /// From the root of the hierarchy.
    pub path: String,
    /// False for an ancestor of a watched subtree, which matters only for its limits.
    pub watched: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub process: Process,
    pub path: String,
    pub path_cut: bool,
    /// The store that a remote load read from, such as `consul://host:8500`.
    pub source: Option<String>,
    pub started: Moment,
    pub opened: Moment,
    pub ended: Moment,
    pub ending: Ending,
    pub errno: Option<u32>,
    /// The file position at the end.
    pub position: Bytes,
    /// The file's size at the open.
    pub size: Bytes,
    /// How many missing names the process tried, and the first few.
    pub misses: u32,
    pub missed: Vec<String>,
    pub identity: Option<Identity>,
    /// Someone was writing the file, unless that turns out to have ended before the open.
    #[serde(default)]
    pub torn: bool,
    /// How many times its cgroup has opened this path, reported or not.
    pub nth: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Finished,
    StillOpen,
    /// The file was released, but when and at what position is unknown.
    Unseen,
}

/// A parse or a reload has begun or ended.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub pid: u32,
    /// Tells its goroutine or thread from the process's others.
    pub actor: u32,
    /// When the load that it belongs to began.
    pub load: Option<Moment>,
    pub kind: StepKind,
    /// The parser or the function.
    pub name: String,
    pub started: Moment,
    pub ended: Moment,
    pub outcome: Outcome,
    pub cpu_ns: Option<u64>,
    pub line: Option<u32>,
    pub column: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Running,
    /// Whether it failed is unknown.
    Ended,
    Ok,
    Failed,
    EndOfStream,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GoProcess {
    pub pid: u32,
    pub comm: String,
    pub cgroup: CgroupId,
    pub version: String,
    /// From its environment.
    pub gomemlimit: Option<Bytes>,
    pub gomaxprocs: Option<u32>,
    /// In its affinity mask.
    pub cpus: u32,
    /// Its runtime, or a library in it, sets these from the cgroup.
    pub fits_cpu_itself: bool,
    pub fits_memory_itself: bool,
    /// Whether its runtime is new enough to have a memory limit at all.
    pub has_memory_limit: bool,
}

/// One process killed for want of memory.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kill {
    pub time: Moment,
    pub victim: Process,
    pub resident: Resident,
    /// Whose allocation failed.
    pub trigger: Process,
    /// `None` where only tracepoints attach.
    pub decision: Option<Decision>,
    /// The victim's memory cgroups at the kill, from its own upwards.
    pub chain: Vec<Memcg>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resident {
    pub anon: Bytes,
    pub shmem: Bytes,
    pub file: Bytes,
}

/// One run of the OOM killer, which its victims share.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub time: Moment,
    /// `None` when the node ran out.
    pub limit_cgroup: Option<CgroupId>,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memcg {
    pub id: CgroupId,
    pub max: Option<Bytes>,
    /// What it could still charge; `None` with no limit.
    pub room: Option<Bytes>,
    pub oom_group: bool,
}
