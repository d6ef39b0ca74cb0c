//! What a search for a leak reads in a process. The engine ranks it, so a finding can be replayed.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::event::{Frame, Site};

/// The most origins that one reading has.
pub const MAX_ORIGINS: usize = 8192;
/// With this many last writes near a function's pages, those pages go to the writers.
pub const MIN_WRITES: usize = 4;

/// One reading of one process.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    /// The age of the search.
    pub seconds: f64,
    /// How many bytes of private memory the process has gained in that time.
    pub resident_growth: f64,
    /// The time since the process was first read, and its private memory. Unlike the two figures above,
    /// these do not start again when the sampling does.
    #[serde(default)]
    pub clock_seconds: f64,
    #[serde(default)]
    pub resident_bytes: u64,
    /// Each survey keeps its place in this list. It is `None` if it could not be taken this time.
    pub surveys: Vec<Option<Survey>>,
    /// A sentence on why no code can be named.
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Survey {
    Heap(Heap),
    Touches(Touches),
    Holders(Holders),
    Outside(Outside),
    /// The call that most of the newest threads are in.
    NewestThreads(Frame),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holders {
    pub holders: Vec<Holder>,
    /// How many bytes the process needs for each byte that is alive, besides that byte.
    pub garbage_ratio: f64,
    /// Kinds of memory outside the heap, each with its bytes.
    pub counters: Vec<(String, u64)>,
}

/// What a process has besides its heap.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outside {
    /// How much of its private memory is a collected heap, if it has one.
    pub heap_bytes: Option<u64>,
    /// Kinds of memory outside the heap, each with its bytes.
    pub counters: Vec<(String, u64)>,
    /// How many threads have each name, apart from its numbers.
    pub threads: Vec<(String, u64)>,
    pub freed: Option<Freed>,
}

/// The resident memory that a program has freed, and that glibc's allocator has kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Freed {
    /// There can be more, since small pieces are not counted.
    pub bytes: u64,
    /// How many arenas hold a notable part of it.
    pub arenas: u32,
}

impl Freed {
    /// This share of a process's memory is much of it.
    pub const MUCH: f64 = 0.4;

    /// Whether this explains the size of a process that holds `bytes`.
    pub fn is_much_of(self, bytes: f64) -> bool {
        self.bytes >= 8 << 20 && self.bytes as f64 >= Self::MUCH * bytes
    }
}

/// One of the largest containers in a heap.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub id: u32,
    pub length: u64,
    /// An estimate, which includes what only the entries refer to.
    pub bytes_per_entry: u64,
    /// The entries of all containers that are alike, such as the shards of a map, for each of its own.
    pub spread: f32,
    /// Naming is costly, so only those that have grown most have this. It has no growth yet.
    pub site: Option<Box<Site>>,
    /// Whether its path leads only through the runtime's own library, as that of a timer does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_platform: bool,
}

/// What a runtime's heap holds now, by where it came from.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heap {
    /// Only the readings of one series can be compared.
    pub series: u32,
    pub noise: Noise,
    /// The id of each origin, with its bytes and its number of objects.
    pub amounts: Vec<(u32, [u64; 2])>,
    /// Naming an origin is costly, so only those that have risen most are named.
    pub origins: Vec<Origin>,
    /// How many bytes of garbage the collector leaves for each byte that is alive.
    pub garbage_ratio: f64,
    /// The room that the collector has added to the heap during the series.
    pub added_room: f64,
    /// The runtime's own exact count of what is alive.
    pub live_bytes: Option<u64>,
    /// A sentence on what this survey cannot show.
    pub note: Option<String>,
}

/// What else than a leak can make an amount rise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Noise {
    /// The amounts are estimates from a random sample of the objects that are alive.
    #[default]
    Sampling,
    /// The amounts include garbage, until a collection removes it.
    Garbage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub id: u32,
    /// The site has no growth yet.
    pub site: Site,
    /// Whether this is a type of the program or its libraries, in a heap that is mostly the runtime's
    /// own arrays and strings.
    pub is_program_type: bool,
}

/// The sampled pages that a process has gained during a search, and who has written to them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Touches {
    /// How many readings there have been, and over how long.
    pub readings: u32,
    pub age_ms: u64,
    /// The time of the search, divided by the time in which faults were sampled.
    pub scale: f64,
    pub page_bytes: u64,
    /// For how long watchpoints have looked for writes.
    pub watched_ms: u64,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    pub pages: Vec<Page>,
    pub writes: Vec<Write>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    /// Indexes into [`Touches::frames`], innermost first.
    pub frames: Vec<usize>,
    /// The one of those indexes that is the innermost frame that the program's authors can change.
    pub responsible: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// The index of the calls that first touched the page.
    pub stack: usize,
    pub age_ms: u64,
    /// How much memory this sample stands for.
    pub bytes: u64,
    pub is_rewritten: bool,
}

/// The last write that a watchpoint saw at an address in new memory.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub stack: usize,
    /// The index of the calls that first touched the memory next to that address.
    pub near: usize,
    pub age_ms: u64,
    pub is_rewritten: bool,
    /// Whether a second look saw no further write. `None` until there has been one.
    pub has_stayed_quiet: Option<bool>,
}
