//! Notices that a process grows although its heap does not, and says what grows in its place.

use std::collections::BTreeMap;

use model::{
    Bytes,
    event::{Basis, Frame, Site, SiteKind, Sites},
    survey::{Freed, Outside},
};

use super::trend::{Point, Rise, Trend};

/// A counter or the threads explain the growth outside the heap if they have this share of it.
const MIN_SHARE: f64 = 0.5;
const MIN_ADDED_THREADS: f64 = 16.0;
/// A thread takes at most about this much, with its stack and its allocator's cache.
const MAX_THREAD_BYTES: f64 = (1 << 20) as f64;
/// A compiler that warms up can take this much, so less growth of an unknown kind gets no answer.
const MIN_UNNAMED_BYTES: f64 = (12 << 20) as f64;
/// Its calls are sampled from this much growth on, so that they are known by the time of an answer.
const MIN_SAMPLED_BYTES: f64 = (4 << 20) as f64;
/// Where no heap's size is known, the threads must not take the blame for that heap's growth.
const MAX_THREAD_BYTES_WITHOUT_HEAP: f64 = (128 << 10) as f64;
const MAX_NAMES: usize = 64;

#[derive(Default)]
pub struct Rest {
    bytes: Trend,
    counters: BTreeMap<String, Trend>,
    threads: Trend,
    /// The name that most threads have.
    thread_name: String,
    /// The call that most of the newest threads are in.
    pub thread_place: Option<Frame>,
    /// Whether the process has a collected heap, whose size is known.
    pub has_heap: bool,
    /// The last two measurements of what the allocator holds free.
    freed: [Option<Freed>; 2],
}

impl Rest {
    pub fn count(&mut self, counters: &[(String, u64)], at: Point) {
        for (name, bytes) in counters.iter().take(MAX_NAMES.saturating_sub(self.counters.len())) {
            self.counters.entry(name.clone()).or_default().push(at, *bytes as f64);
        }
    }

    pub fn add(&mut self, outside: &Outside, at: Point) -> Option<Sites> {
        self.count(&outside.counters, at);
        if outside.freed.is_some() {
            self.freed = [outside.freed, self.freed[0]];
        }
        self.has_heap = outside.heap_bytes.is_some();
        self.bytes.push(at, at.resident_bytes - outside.heap_bytes.unwrap_or(0) as f64);
        self.threads.push(at, outside.threads.iter().map(|(_, count)| *count as f64).sum());
        if let Some((name, _)) = outside.threads.first() {
            self.thread_name.clone_from(name);
        }

        let (site, rise) = self.counted().or_else(|| {
            let rest = self
                .bytes
                .rise()
                .filter(|rest| self.has_heap && rest.added >= MIN_UNNAMED_BYTES)?;
            Some((site("native code", SiteKind::OffHeap, rest.added), rest))
        })?;
        let ratio = site.growth_bytes.as_f64() / rise.resident_growth.max(1.0);
        Some(Sites::new(vec![site], ratio, rise.seconds))
    }

    /// The lower of two measurements leaves out a buffer that was freed a moment ago, and will be used again.
    pub fn freed(&self) -> Option<Freed> {
        self.freed.into_iter().min_by_key(|freed| freed.map(|freed| freed.bytes))?
    }

    /// How many bytes a second the process gains outside its heap, if that is much of its growth and
    /// no counter explains it.
    pub fn native_rate(&self) -> Option<f64> {
        let rest = self.bytes.rise()?;
        let is_native = self.has_heap
            && rest.added >= MIN_SAMPLED_BYTES.max(MIN_SHARE * rest.resident_growth)
            && self.counted().is_none();
        is_native.then(|| rest.added / rest.seconds.max(1.0))
    }

    /// The counter that has steadily risen most, however little of the process's growth that is.
    pub fn rising_counter(&self) -> Option<Site> {
        self.fastest_counter().map(|(name, rise)| site(name, SiteKind::OffHeap, rise.added))
    }

    fn fastest_counter(&self) -> Option<(&String, Rise)> {
        let rising = self.counters.iter().filter_map(|(name, trend)| Some((name, trend.rise()?)));
        rising.max_by(|one, other| one.1.added.total_cmp(&other.1.added))
    }

    /// The counter or the threads that explain the growth outside the heap.
    fn counted(&self) -> Option<(Site, Rise)> {
        let rest = self.bytes.rise();
        if let Some((name, rise)) = self.fastest_counter() {
            // A heap that commits room before it uses it makes the rest look unsteady.
            let most = rest.as_ref().map_or(rise.resident_growth, |rest| rest.added);
            if rise.added >= MIN_SHARE * most {
                return Some((site(name, SiteKind::OffHeap, rise.added.min(most)), rise));
            }
        }
        let rest = rest?;
        let added = self.threads.rise()?.added;
        let most =
            added * if self.has_heap { MAX_THREAD_BYTES } else { MAX_THREAD_BYTES_WITHOUT_HEAP };
        if added < MIN_ADDED_THREADS || most < MIN_SHARE * rest.added {
            return None;
        }
        let threads = Site {
            count: added as u64,
            stack: self.thread_place.iter().cloned().collect(),
            ..site(&self.thread_name, SiteKind::Threads, most.min(rest.added))
        };
        Some((threads, rest))
    }
}

fn site(name: &str, kind: SiteKind, bytes: f64) -> Site {
    Site { growth_bytes: Bytes(bytes as u64), ..Site::new(name.into(), kind, Basis::Counted) }
}
