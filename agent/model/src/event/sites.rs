//! The places in a program's code at which its memory has grown.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::{Bytes, end_of, start_of};

/// Sites that explain less of the growth than this are only a hint.
const FINDING_RATIO: f64 = 0.5;
/// A healthy process can gain this much garbage between two full collections.
const USUAL_GARBAGE_BYTES: f64 = (16 << 20) as f64;
/// An allocator can take this much more while a full cache replaces its entries.
const USUAL_CHURN_BYTES: f64 = (4 << 20) as f64;

/// What has grown in one process. `docs/internals/memory-methods.md` explains the methods.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sites {
    /// The largest growth comes first. A site of another kind after it can describe the same memory. The
    /// list is empty only if the note says why.
    pub sites: Vec<Site>,
    /// The share of the process's growth that these sites explain, from 0 to 1.
    pub sites_explain_ratio: f64,
    /// The time over which the growth was measured.
    pub sites_seconds: f64,
    /// A sentence on what these sites cannot show.
    pub sites_note: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Site {
    pub name: String,
    pub kind: SiteKind,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub growth_bytes: Bytes,
    /// How many objects, threads, goroutines or pages were added. For a holder, how many entries it has.
    pub count: u64,
    /// How many entries a holder gains.
    pub count_per_second: Option<f64>,
    /// A holder's own type, and that of most of its entries.
    #[serde(rename = "type")]
    pub type_name: Option<String>,
    pub holds: Option<String>,
    /// The innermost frame of the program's own code, if the site is in a library.
    pub caller: Option<Frame>,
    /// The calls that led there, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Frame>,
    pub basis: Basis,
}

/// In native code, the file is the binary and the line is 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub function: String,
    pub file: String,
    pub line: u32,
}

/// The sites of a process that has a warning.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MemorySites {
    pub pid: u32,
    pub comm: String,
    #[serde(flatten)]
    pub found: Sites,
}

named! {
    /// What a site's name is the name of.
    SiteKind {
        Function: "function",
        Type: "type",
        /// The function that started the goroutines.
        Goroutines: "goroutines",
        SizeClass: "size_class",
        /// A container that keeps growing, by its path from a root.
        Holder: "holder",
        /// The threads that have this name, apart from its numbers.
        Threads: "threads",
        /// A kind of memory that is not in the runtime's heap.
        OffHeap: "off_heap",
    }

    /// What a site rests on.
    Basis {
        /// The runtime's own record of who allocated the memory.
        Allocated: "allocated",
        /// A count of what is alive.
        Census: "census",
        /// A walk of the heap from its roots.
        Walked: "walked",
        /// The runtime's and the kernel's own counters.
        Counted: "counted",
        /// The last writes to sampled addresses in the new memory.
        LastWriter: "last_writer",
        /// The sampled faults on pages that have stayed. Other code may own those pages now.
        FirstTouched: "first_touched",
    }
}

impl Site {
    /// A site with no growth, and no place in the code.
    pub fn new(name: String, kind: SiteKind, basis: Basis) -> Self {
        Self {
            name,
            kind,
            file: None,
            line: None,
            growth_bytes: Bytes::ZERO,
            count: 0,
            count_per_second: None,
            type_name: None,
            holds: None,
            caller: None,
            stack: Vec::new(),
            basis,
        }
    }

    pub fn at(frame: Frame, kind: SiteKind, basis: Basis) -> Self {
        let line = (frame.line > 0).then_some(frame.line);
        Self { file: Some(frame.file), line, ..Self::new(frame.function, kind, basis) }
    }
}

impl Frame {
    pub const MAX_FUNCTION_BYTES: usize = 256;
    /// What follows the name of a Java method that is written in C.
    pub const NATIVE_METHOD: &str = " (native)";
    const MAX_FILE_BYTES: usize = 384;

    /// The workload chose both names, and an answer repeats them a hundred times, so long ones are cut.
    pub fn new(function: &str, file: &str, line: u32) -> Self {
        let function = start_of(function, Self::MAX_FUNCTION_BYTES);
        Self { function, file: end_of(file, Self::MAX_FILE_BYTES), line }
    }

    /// Whether the code has come from a package manager, or only starts the program.
    pub fn is_of_library(&self) -> bool {
        const MARKS: [&str; 6] =
            ["-packages/", "/lib/python3", "/lib64/python3", "/vendor/", "@v", ".so."];
        let Self { function, file, .. } = self;
        // The name of a native method has its Java class, which is as near to the program as a stack gets.
        if function.ends_with(Self::NATIVE_METHOD) {
            return false;
        }
        let is_launcher =
            function == "_start" || (function == "<module>" && file.contains("/bin/"));
        let is_shared_object =
            Path::new(file).extension().is_some_and(|extension| extension == "so");
        is_launcher
            || is_shared_object
            || file.starts_with('<')
            || MARKS.iter().any(|mark| file.contains(mark))
    }
}

impl Sites {
    /// The ratio is cut to two digits, so that no hint is shown as a half.
    pub fn new(sites: Vec<Site>, ratio: f64, seconds: f64) -> Self {
        let sites_explain_ratio = (ratio.clamp(0.0, 1.0) * 100.0 + 1e-9).floor() / 100.0;
        Self { sites, sites_explain_ratio, sites_seconds: seconds.round(), sites_note: None }
    }

    /// The site that says most: a holder that explains much of the growth, or else the first.
    pub fn lead(&self) -> Option<&Site> {
        let first = self.sites.first()?;
        let is_lead = |site: &&Site| {
            site.kind == SiteKind::Holder && 3 * site.growth_bytes.0 >= first.growth_bytes.0
        };
        self.sites.iter().find(is_lead).or(Some(first))
    }

    /// That site, if it is a finding of a kind that rules garbage out.
    pub fn live_lead(&self) -> Option<&Site> {
        let lead = self.lead()?;
        let is_alive =
            matches!(lead.kind, SiteKind::Holder | SiteKind::Threads | SiteKind::Goroutines)
                || lead.basis == Basis::Allocated;
        (is_alive && self.is_finding()).then_some(lead)
    }

    /// A short look at a process that has no warning can see only garbage. So a small growth of objects or
    /// buffers is a hint, unless something is seen to hold them.
    #[must_use]
    pub fn doubting_garbage(mut self) -> Self {
        let is_unheld = |site: &Site| matches!(site.kind, SiteKind::Type | SiteKind::OffHeap);
        let is_touched =
            |site: &Site| matches!(site.basis, Basis::LastWriter | Basis::FirstTouched);
        if (self.sites.iter().all(is_unheld) && self.bytes() < USUAL_GARBAGE_BYTES)
            || (self.sites.iter().all(is_touched) && self.bytes() < USUAL_CHURN_BYTES)
        {
            self.sites_explain_ratio = self.sites_explain_ratio.min(FINDING_RATIO - 0.1);
        }
        self
    }

    pub fn bytes(&self) -> f64 {
        self.sites.iter().map(|site| site.growth_bytes.as_f64()).sum()
    }

    pub fn is_finding(&self) -> bool {
        self.sites_explain_ratio >= FINDING_RATIO
    }
}

#[test]
fn a_small_growth_that_nothing_holds_may_be_garbage() {
    let is_finding = |kinds: &[SiteKind], mib| {
        let site = |kind: &SiteKind| Site {
            growth_bytes: Bytes::mib(mib),
            ..Site::new(String::new(), *kind, Basis::Counted)
        };
        Sites::new(kinds.iter().map(site).collect(), 1.0, 20.0).doubting_garbage().is_finding()
    };
    assert!(!is_finding(&[SiteKind::OffHeap], 5) && !is_finding(&[SiteKind::Type], 7));
    assert!(is_finding(&[SiteKind::OffHeap], 40));
    assert!(is_finding(&[SiteKind::OffHeap, SiteKind::Holder], 5));
}
