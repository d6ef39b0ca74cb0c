//! Decides on one container's finding, request and limit.

use std::time::Duration;

use model::{
    Bytes,
    summary::{MIN_WATCH, Subject},
};
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::{
    Container, evidence,
    heap::{self, Change},
    record::Record,
};

pub const DAY: Duration = Duration::from_hours(24);
/// A shorter watch has not seen every day of the week.
pub const FULL_WATCH: Duration = Duration::from_hours(7 * 24);
/// From this long a watch on, the daily peaks show how far the next one may stray.
const WATCH_FOR_RANGE: Duration = Duration::from_hours(60);
/// The limit is then this many times the need, plus this share of the range of the daily peaks.
const MARGIN: f64 = 1.05;
const RANGE_SHARE: f64 = 0.35;
const SHORT_WATCH_MARGIN: f64 = 1.15;
/// The kernel charges in batches, and `kubectl exec` or a probe needs room too.
const MIN_MARGIN: Bytes = Bytes::mib(6);
/// A container runtime needs about this much to start anything.
const MIN_LIMIT: Bytes = Bytes::mib(16);
/// A kill or a stall hides how much more was wanted, so the limit rises by this factor.
const RAISING_FACTOR: f64 = 1.5;
/// A limit is too large if this share of it would do, and if that saves this much.
const TOO_LARGE_SHARE: f64 = 0.75;
const MIN_SAVING: Bytes = Bytes::mib(16);

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
pub struct Recommendation {
    #[serde(flatten)]
    pub subject: Subject,
    pub finding: Finding,
    pub need_bytes: Option<Bytes>,
    pub request_bytes: Option<Bytes>,
    pub limit_bytes: Option<Bytes>,
    /// How many run now.
    pub pods: u32,
    pub observed_seconds: u64,
    pub provisional: bool,
    pub recommended: Option<Size>,
    pub evidence: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "&str")]
pub enum Finding {
    Fits,
    TooSmall,
    TooLarge,
    NoLimit,
    Leaks,
    TooEarly,
}

#[derive(Clone, Debug, Serialize)]
pub struct Size {
    pub request_bytes: Bytes,
    pub limit_bytes: Bytes,
    pub settings: Vec<Change>,
    /// The variables for flags that the runtime has now.
    #[serde(skip)]
    pub variables: Vec<String>,
}

impl From<Finding> for &str {
    fn from(finding: Finding) -> Self {
        match finding {
            Finding::Fits => "fits",
            Finding::TooSmall => "too_small",
            Finding::TooLarge => "too_large",
            Finding::NoLimit => "no_limit",
            Finding::Leaks => "leaks",
            Finding::TooEarly => "too_early",
        }
    }
}

impl Recommendation {
    /// The size, if that is worth a change.
    pub fn change(&self) -> Option<&Size> {
        if self.finding == Finding::Fits { None } else { self.recommended.as_ref() }
    }
}

pub fn recommend(container: &Container) -> Recommendation {
    let record = &Record::of(container);
    let present = container.present();
    let without_size = |finding, evidence| Recommendation {
        subject: container.subject.clone(),
        finding,
        need_bytes: None,
        request_bytes: record.latest.request_bytes,
        limit_bytes: record.latest.limit_bytes,
        pods: present.pods(),
        observed_seconds: record.observed.as_secs(),
        provisional: record.observed < FULL_WATCH,
        recommended: None,
        evidence,
    };
    if let Some(leak) = present.leak() {
        return without_size(Finding::Leaks, evidence::of_leak(leak, record));
    }
    if !has_fallen_short(record) {
        if let Some(growth) = present.growth()
            && present.pods() > 0
            && record.observed < DAY
        {
            return without_size(Finding::TooEarly, evidence::of_growth(growth, record));
        }
        if record.observed < MIN_WATCH && record.whole_runs == 0 {
            return without_size(Finding::TooEarly, evidence::of_short_watch(record));
        }
    }

    let held = heap::need_of_container(record).unwrap_or(record.peak);
    let (finding, size) = size(record, held);
    Recommendation {
        need_bytes: Some((held + record.cache).min(size.limit_bytes)),
        recommended: Some(size),
        ..without_size(finding, evidence::of_size(record))
    }
}

/// Whether it has died or stalled at a limit that it still has.
fn has_fallen_short(record: &Record) -> bool {
    let reached = record.death_at_limit.and_then(|death| death.limit_bytes).max(record.stalled_at);
    let full_heap = record.death_in_heap.and_then(|death| death.limit_bytes);
    let heap_limit = record.heap.as_ref().and_then(|heap| heap.limit_bytes);
    let is_still = |reached: Option<Bytes>, now: Option<Bytes>| now.is_some() && reached >= now;
    is_still(reached, record.latest.limit_bytes) || is_still(full_heap, heap_limit)
}

/// `held` is the most that it needs besides the page cache.
fn size(record: &Record, held: Bytes) -> (Finding, Size) {
    let present = record.latest.limit_bytes;
    // Page cache gives way in a busy moment, so it may use the margin.
    let with_cache = (held + record.cache).times(MARGIN);
    let mut limit = round_up(with_margin(held, record).max(with_cache)).max(MIN_LIMIT);
    let is_tight = present.is_some_and(|present| with_margin(record.peak, record) > present);
    let has_fallen_short = has_fallen_short(record);
    let mut has_room_for_heap = true;
    if let Some(present) = present
        && !has_fallen_short
    {
        // Page cache fills any limit, so only a stall shows that it needs more room.
        let without_cache = round_up(with_margin(held, record));
        limit = limit.min(if is_tight { without_cache.max(present) } else { present });
        has_room_for_heap = without_cache <= limit;
    }
    limit = limit.max(floor(record));

    let finding = match present {
        None => Finding::NoLimit,
        Some(present) if has_fallen_short || limit > present => Finding::TooSmall,
        Some(present) if limit <= present.times(TOO_LARGE_SHARE).min(present - MIN_SAVING) => {
            Finding::TooLarge
        }
        Some(_) => Finding::Fits,
    };
    let room = (limit - record.cache).max(held.min(limit));
    let size = Size {
        request_bytes: request(record, held, limit),
        limit_bytes: limit,
        settings: if has_room_for_heap { heap::settings(record, limit, room) } else { Vec::new() },
        variables: record.heap.iter().flat_map(|heap| heap.launch.variables.clone()).collect(),
    };
    (finding, size)
}

fn with_margin(held: Bytes, record: &Record) -> Bytes {
    let share = if record.observed >= WATCH_FOR_RANGE { MARGIN } else { SHORT_WATCH_MARGIN };
    (held.times(share) + record.range.times(RANGE_SHARE)).max(held + MIN_MARGIN)
}

/// What deaths and stalls have shown to be too little.
fn floor(record: &Record) -> Bytes {
    let present = record.latest.limit_bytes.unwrap_or_default();
    let death = record.death_at_limit;
    let reached = death.and_then(|death| death.limit_bytes).max(record.stalled_at);
    let raised = match reached {
        Some(reached) if reached >= present => {
            let advised = death.and_then(|death| death.advised_bytes).unwrap_or_default();
            round_up(reached.times(RAISING_FACTOR).max(advised))
        }
        _ => Bytes::ZERO,
    };
    if record.deaths > 0 || reached.is_some() { raised.max(present) } else { raised }
}

/// A request that equals the limit stays so, and one that is lower stays lower. That keeps the pod's class.
fn request(record: &Record, held: Bytes, limit: Bytes) -> Bytes {
    let present = record.latest.request_bytes;
    if present.is_some() && present == record.latest.limit_bytes {
        return limit;
    }
    // A heap that is sized to fit is soon all in use, and a short run has no usual level.
    let is_always_full = held != record.peak
        || record.whole_runs > 0
        || record.deaths > 0
        || record.observed < MIN_WATCH;
    let usual = if is_always_full { held } else { record.usual.min(held) };
    let least = if record.deaths > 0 { present.unwrap_or_default() } else { Bytes::ZERO };
    round_up((usual + record.cache).times(MARGIN)).min(limit - Bytes::mib(1)).max(least)
}

/// A size has whole MiB, and at most about three digits that matter.
fn round_up(size: Bytes) -> Bytes {
    let step = Bytes::mib(1).0.max(1 << size.0.max(1).ilog2().saturating_sub(8));
    Bytes(size.0.max(1).div_ceil(step).saturating_mul(step))
}
