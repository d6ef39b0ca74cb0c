//! The agent's account of itself: which probes work, and what it has lost.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A way of attaching to the kernel, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookKind {
    Fentry,
    Kprobe,
    Tracepoint,
    /// In a workload's own code.
    Uprobe,
    /// No hook, but a watch on the API server.
    Api,
}
impl HookKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Fentry => "fentry",
            Self::Kprobe => "kprobe",
            Self::Tracepoint => "tracepoint",
            Self::Uprobe => "uprobe",
            Self::Api => "api",
        }
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbeStatus {
    pub probe: String,
    /// `None` when it is not attached.
    pub hook: Option<HookKind>,
    /// Why it is not attached, and what to do about that.
    pub problem: Option<String>,
}

impl ProbeStatus {
    pub fn attached(probe: &str, hook: HookKind) -> Self {
        Self { probe: probe.into(), hook: Some(hook), problem: None }
    }

    pub fn failed(probe: &str, problem: String) -> Self {
        Self { probe: probe.into(), hook: None, problem: Some(problem) }
    }
}

/// What one kernel program has cost, while `kernel.bpf_stats_enabled` was on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgramCost {
    pub program: String,
    pub runs: u64,
    pub seconds: f64,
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
    RunSkipped: "kernel", "run_skipped";
    TooManyCgroups: "cgroups", "too_many";
    UnreadableCgroup: "cgroups", "unreadable";
    SightingsQueueFull: "parsers", "queue_full";
    UnreadableBinary: "parsers", "unreadable";
    TooManyProbes: "parsers", "too_many";
    AttachFailed: "parsers", "attach_failed";
    NotAttachedYet: "parsers", "not_attached_yet";
    TooFrequent: "parsers", "too_frequent";
    VolumesQueueFull: "volumes", "queue_full";
    InotifyQueueFull: "inotify", "queue_full";
    ProfileFailed: "profiles", "failed";
    EngineRateLimited: "engine", "rate_limited";
    ForgottenEarly: "engine", "forgotten_early";
    TooManyNames: "engine", "too_many_names";
    HeldFull: "engine", "held_full";
    TooManyFiles: "engine", "too_many_files";
    EventsQueueFull: "events", "queue_full";
    EventsWriteFailed: "events", "write_failed";
    RecordingQueueFull: "recording", "queue_full";
    RecordingWriteFailed: "recording", "write_failed";
    RecordingFull: "recording", "size_limit";
    JournalQueueFull: "journal", "queue_full";
    JournalWriteFailed: "journal", "write_failed";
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

    pub fn get(&self, loss: Loss) -> u64 {
        self.0[loss as usize].load(Relaxed)
    }
}
