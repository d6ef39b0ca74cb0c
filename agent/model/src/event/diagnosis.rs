//! What filled a limit, who filled it, and how that is known.

use serde::{Deserialize, Serialize};
use serde_with::{DefaultOnError, VecSkipError, serde_as, skip_serializing_none};

use super::place;
use crate::{Bytes, Names, Space, setting::Setting};

/// The conclusion about one warning, kill or death. `docs/memory.md` explains it.
#[serde_as]
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    /// A verdict from a newer release reads as unknown.
    #[serde_as(deserialize_as = "DefaultOnError")]
    pub verdict: Verdict,
    /// `None` for an unknown verdict, and in the journals of older releases.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub confidence: Option<Confidence>,
    /// What else a likely verdict could be.
    #[serde_as(deserialize_as = "VecSkipError<_>")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alternatives: Vec<Verdict>,
    pub culprit: Option<Culprit>,
    /// What the verdict rests on, in sentences. For an unknown verdict, they say what was missing.
    pub evidence: Vec<String>,
    /// The size to set. The verdict decides of what: a heap, shared memory, a tmpfs or a limit.
    pub advised_bytes: Option<Bytes>,
    /// How many of the culprit's processes fit.
    pub advised_processes: Option<u32>,
    /// What the culprit has got more of while its memory rose.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub multiplied: Option<Multiplied>,
    /// The workload's sockets hold much data that nobody has read yet.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub has_backlog: bool,
    /// How many of the allocator's arenas hold the freed memory.
    pub arenas: Option<u32>,
    /// The part of a runtime's memory that was full, unless that was its heap.
    #[serde_as(deserialize_as = "DefaultOnError")]
    #[serde(default)]
    pub space: Option<Space>,
    /// The culprit's flags and variables that bear on its memory.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settings: Vec<Setting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Multiplied {
    pub what: Countable,
    pub from: u64,
    pub to: u64,
}

impl Countable {
    pub fn words(self) -> &'static str {
        match self {
            Self::Threads | Self::Goroutines => self.name(),
            Self::Descriptors => "open connections and files",
        }
    }
}

impl Diagnosis {
    pub fn is_confirmed(&self) -> bool {
        self.confidence == Some(Confidence::Confirmed)
    }
}

/// The process, or the processes of one name, that filled the limit.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Culprit {
    pub pid: Option<u32>,
    /// `None` if only the workload is known.
    pub comm: Option<String>,
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub names: Option<Names>,
    /// How many processes have this name, if their number is what filled the limit.
    pub processes: Option<u32>,
}

impl Culprit {
    /// Where the culprit runs, for display. See [`place`].
    pub fn location(&self) -> Option<String> {
        place(&self.names, &self.cgroup)
    }
}

named! {
    /// How sure a verdict or a rejection is.
    #[derive(PartialOrd, Ord)]
    Confidence {
        /// It fits the evidence best, but another cause could look the same.
        Likely: "likely",
        /// A measurement, or the program itself, shows it.
        Confirmed: "confirmed",
    }

    /// Something of which a process can have more and more.
    Countable {
        Threads: "threads",
        Goroutines: "goroutines",
        /// Open connections and files.
        Descriptors: "descriptors",
    }

    /// What filled a limit.
    #[derive(Default)]
    Verdict {
        /// One process kept growing.
        Growth: "growth",
        /// A runtime may take more heap than the limit leaves, and much of that heap is garbage.
        HeapLimit: "heap_limit",
        /// The workload's need is bounded, and above its limit.
        TooSmall: "too_small",
        /// The allocator keeps memory that the program has freed.
        Allocator: "allocator",
        /// Processes multiplied, or the workers of a pool all got work.
        MoreProcesses: "more_processes",
        /// Pages that were shared with a forked child were copied.
        ForkCopy: "fork_copy",
        /// A process that had just started tipped a steady workload over.
        Newcomer: "newcomer",
        /// Another workload filled a shared limit, or the node.
        Neighbour: "neighbour",
        /// Shared memory that living processes map.
        SharedMemory: "shared_memory",
        /// Files that outlive their writers.
        Tmpfs: "tmpfs",
        Kernel: "kernel",
        Socket: "socket",
        /// The workload never got through its start.
        Startup: "startup",
        /// A steady process took the rest within seconds.
        Spike: "spike",
        /// The evidence is missing, or does not decide.
        #[default]
        Unknown: "unknown",
    }
}
