//! The agent's account of itself: which probes work, and what it has lost.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

named! {
    /// A way of attaching to the kernel, cheapest first.
    HookKind {
        Fentry: "fentry",
        Kprobe: "kprobe",
        Tracepoint: "tracepoint",
        /// A hook in a workload's own code.
        Uprobe: "uprobe",
        /// A watch on the API server, which needs no hook.
        Api: "api",
    }
}

named! {
    /// A set of hooks that works or fails as one.
    Probe {
        Cgroups: "cgroups",
        Oom: "oom",
        Stalls: "stalls",
        Config: "config",
        Inotify: "inotify",
        /// Follows the descendants of the command that `nodescope trace` runs.
        Children: "children",
        /// Reports the code that processes map.
        Binaries: "binaries",
        Parsers: "parsers",
        /// The watch on the API server. It has no hook, but is reported like a probe.
        KubernetesApi: "kubernetes_api",
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeStatus {
    pub probe: Probe,
    /// `None` when it is not attached.
    pub hook: Option<HookKind>,
    /// The parts of the probe that had to take another kind of hook.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub other_hooks: BTreeMap<String, HookKind>,
    /// Why it is not attached, and what to do about that.
    pub problem: Option<String>,
}

impl ProbeStatus {
    pub fn attached(probe: Probe, hook: HookKind) -> Self {
        Self { probe, hook: Some(hook), other_hooks: BTreeMap::new(), problem: None }
    }

    pub fn failed(probe: Probe, problem: String) -> Self {
        Self { probe, hook: None, other_hooks: BTreeMap::new(), problem: Some(problem) }
    }
}

/// One of the threads that wait, so that the engine need not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub worker: String,
    /// The jobs in its queue.
    pub waiting: usize,
    /// What each of its threads that has missed its deadline is still waiting for.
    pub stuck_on: Vec<String>,
}

/// What one kernel program has cost, while `kernel.bpf_stats_enabled` was on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgramCost {
    pub program: String,
    pub runs: u64,
    pub seconds: f64,
    /// The runs that the kernel left out. These are counted at all times.
    #[serde(default)]
    pub skipped_runs: u64,
}

macro_rules! losses {
    ($($name:ident: $stage:literal, $reason:literal;)*) => {
        /// Something that a cap or a fault cost.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Loss { $($name,)* }

        impl Loss {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn stage_and_reason(self) -> (&'static str, &'static str) {
                match self { $(Self::$name => ($stage, $reason),)* }
            }
        }
    };
}

losses! {
    LoadRingFull: "kernel", "load_ring_full";
    OomRingFull: "kernel", "oom_ring_full";
    CgroupRingFull: "kernel", "cgroup_ring_full";
    BinaryRingFull: "kernel", "binary_ring_full";
    ChangeRingFull: "kernel", "change_ring_full";
    KernelRateLimited: "kernel", "rate_limited";
    TrackingFull: "kernel", "tracking_full";
    TallyFull: "kernel", "tally_full";
    TooManyPlaces: "kernel", "too_many_files";
    KernelTooManyParses: "kernel", "too_many_parses";
    ReturnMissed: "kernel", "return_missed";
    RunSkipped: "kernel", "run_skipped";
    Undecodable: "kernel", "undecodable";
    TooManyCgroups: "cgroups", "too_many";
    UnreadableCgroup: "cgroups", "unreadable";
    MappingEventsQueueFull: "parsers", "queue_full";
    BinaryTimedOut: "parsers", "timed_out";
    RemoteBinary: "parsers", "remote_file_system";
    TooManyProcesses: "parsers", "too_many_processes";
    UnreadableBinary: "parsers", "unreadable";
    TooManyProbes: "parsers", "too_many";
    AttachFailed: "parsers", "attach_failed";
    NotAttachedYet: "parsers", "not_attached_yet";
    TooFrequent: "parsers", "too_frequent";
    VolumesQueueFull: "volumes", "queue_full";
    VolumeTimedOut: "volumes", "timed_out";
    RemoteVolume: "volumes", "remote_file_system";
    VolumeTooLarge: "volumes", "too_large";
    InotifyQueueFull: "inotify", "queue_full";
    InotifyTimedOut: "inotify", "timed_out";
    TooManyInotifyUsers: "inotify", "too_many";
    ProcessListQueueFull: "processes", "queue_full";
    ProcessListTimedOut: "processes", "timed_out";
    ProcessListLate: "processes", "late";
    NamesQueueFull: "names", "queue_full";
    NamesTimedOut: "names", "timed_out";
    ProfileFailed: "profiles", "failed";
    ProfileEvicted: "profiles", "evicted";
    EngineRateLimited: "engine", "rate_limited";
    ForgottenEarly: "engine", "forgotten_early";
    TooManyNames: "engine", "too_many_names";
    HeldFull: "engine", "held_full";
    TooManyFiles: "engine", "too_many_files";
    TooManyStorms: "engine", "too_many_storms";
    TooManyParses: "engine", "too_many_parses";
    TooMuchAdvice: "engine", "too_much_advice";
    LogQueueFull: "log", "queue_full";
    LogWriteFailed: "log", "write_failed";
    HttpBusy: "http", "busy";
    SlowClient: "http", "slow_client";
    EventsQueueFull: "events", "queue_full";
    EventsWriteFailed: "events", "write_failed";
    RecordingQueueFull: "recording", "queue_full";
    RecordingWriteFailed: "recording", "write_failed";
    RecordingFull: "recording", "size_limit";
    JournalQueueFull: "journal", "queue_full";
    JournalWriteFailed: "journal", "write_failed";
    JournalEvicted: "journal", "evicted";
    SpansQueueFull: "otlp", "queue_full";
    SpansExportFailed: "otlp", "export_failed";
    SpansRejected: "otlp", "rejected";
    SettingsRefused: "settings", "refused";
    PodGlobsRefused: "kubernetes", "globs_refused";
    PodEventRateLimited: "kubernetes", "event_rate_limited";
    PodEventFailed: "kubernetes", "event_failed";
    EditLookupFailed: "kubernetes", "lookup_failed";
}

/// A count of each [`Loss`], which any thread may add to.
#[derive(Debug)]
pub struct Losses([AtomicU64; Loss::ALL.len()]);

impl Default for Losses {
    fn default() -> Self {
        Self(std::array::from_fn(|_| AtomicU64::new(0)))
    }
}

impl Losses {
    pub fn add(&self, loss: Loss, count: u64) {
        self.0[loss as usize].fetch_add(count, Relaxed);
    }

    /// For a loss that someone else keeps the total of.
    pub fn raise_to(&self, loss: Loss, total: u64) {
        self.0[loss as usize].fetch_max(total, Relaxed);
    }

    pub fn get(&self, loss: Loss) -> u64 {
        self.0[loss as usize].load(Relaxed)
    }
}
