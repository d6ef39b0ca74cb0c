//! Works out the shapes of the chart of memory.
//!
//! Positions are percentages from the top left. The page stretches the shapes, and sets the labels as
//! ordinary text, so that they can be read at any width.

use model::{
    Bytes,
    event::{DeathBy, PodLevel, Scope, Situation},
};

use super::marks::{self, Mark};
use crate::{
    phrases::duration,
    story::{Levels, Story},
};

/// The class and the name of each of [`model::event::Timeline::kinds`].
const KINDS: [(&str, &str); 5] = [
    ("anon", "Anonymous"),
    ("shmem", "tmpfs and shared"),
    ("kernel", "Kernel"),
    ("socket", "Sockets"),
    ("rest", "Other"),
];
/// The highest line leaves this much room above it, for its label.
const HEADROOM: f64 = 1.12;
/// A kind that never reaches this share of the chart would not be visible.
const MIN_SHARE: f64 = 0.004;
/// Marks that are closer than this many percent get different rows.
const MARK_WIDTH: f64 = 7.0;
const MARK_ROWS: usize = 3;
/// More readings than this are so close that the line needs no dots.
const MAX_DOTS: usize = 64;
/// The steps of the time axis, in seconds.
const TIME_STEPS: [f64; 16] = [
    1.0, 2.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 1800.0, 3600.0, 7200.0, 21_600.0,
    43_200.0, 86_400.0, 259_200.0,
];

pub struct Chart {
    pub title: &'static str,
    /// The whole level comes first. Each kind is drawn over it, where the kinds are known.
    pub areas: Vec<Area>,
    /// What the chart shows without a reading.
    pub note: String,
    pub outline: String,
    /// Where memory was read. A line between two distant readings does not show when it rose.
    pub dots: Vec<(f64, f64)>,
    pub live_heap: Option<String>,
    pub rules: Vec<Rule>,
    pub size_ticks: Vec<Tick>,
    pub time_ticks: Vec<Tick>,
    pub marks: Vec<PlacedMark>,
    pub mark_rows: usize,
}

pub struct Area {
    pub class: &'static str,
    /// `None` if other areas cover it.
    pub name: Option<&'static str>,
    pub points: String,
}

/// A limit or a request.
pub struct Rule {
    pub class: &'static str,
    pub at: Tick,
}

pub struct Tick {
    pub position: f64,
    pub label: String,
}

pub struct PlacedMark {
    pub mark: Mark,
    pub at: Tick,
    pub row: usize,
}

#[derive(Clone, Copy)]
struct Scale {
    seconds: f64,
    bytes: f64,
}

impl Scale {
    fn x(self, seconds_before: f64) -> f64 {
        (10_000.0 * (1.0 - seconds_before / self.seconds)).round() / 100.0
    }

    fn y(self, bytes: f64) -> f64 {
        (10_000.0 * (1.0 - bytes / self.bytes)).round() / 100.0
    }

    fn points(self, readings: impl Iterator<Item = (f64, f64)>) -> String {
        let point = |(seconds, bytes)| format!("{},{}", self.x(seconds), self.y(bytes));
        readings.map(point).collect::<Vec<_>>().join(" ")
    }
}

impl Chart {
    /// Returns `None` if the event has too few readings.
    pub fn of(story: &Story) -> Option<Self> {
        let situation = story.situation;
        let timeline = situation.timeline.cloned().unwrap_or_default();
        let levels = story.levels.all();
        let &[(seconds @ 0.1.., _), _, ..] = &levels[..] else { return None };
        let mut live_heap = timeline.live_heap;
        live_heap.retain(|(age, _)| *age <= seconds);

        let rules = rules(story);
        let sizes = levels.iter().chain(&live_heap).map(|(_, size)| *size);
        let highest = sizes.chain(rules.iter().map(|(.., size)| *size)).max()?;
        let scale = Scale { seconds, bytes: highest.as_f64().max(1.0) * HEADROOM };
        let line = |readings: &[(f64, Bytes)]| {
            scale.points(readings.iter().map(|(age, size)| (*age, size.as_f64())))
        };
        let marks = place(marks::of(story, &levels), scale);
        let rule = |(class, name, size): (_, _, Bytes)| Rule {
            class,
            at: Tick { position: scale.y(size.as_f64()), label: format!("{name} {size}") },
        };
        Some(Self {
            title: story.levels.title,
            areas: areas(&story.levels, &timeline.kinds, scale),
            note: note(&story.levels, &timeline.kinds, seconds),
            outline: line(&levels),
            dots: dots(story.levels.taken(), scale),
            live_heap: (live_heap.len() > 1).then(|| line(&live_heap)),
            rules: rules.into_iter().map(rule).collect(),
            size_ticks: size_ticks(scale),
            time_ticks: time_ticks(scale),
            mark_rows: marks.iter().map(|mark| mark.row + 1).max().unwrap_or(0),
            marks,
        })
    }
}

pub fn limit_name(situation: Situation) -> &'static str {
    match (situation.by, situation.scope) {
        (Some(DeathBy::Runtime), _) => "Runtime's limit",
        (Some(DeathBy::Eviction), _) => "Eviction level",
        _ if situation.is_throttled => "memory.high",
        (_, Scope::Node) => "Node's memory",
        (_, Scope::Cgroup) => "Limit",
    }
}

/// The class, the name and the size of each horizontal line.
fn rules(story: &Story) -> Vec<(&'static str, &'static str, Bytes)> {
    let situation = story.situation;
    // Beyond its pod, the chart shows other workloads too, and a request would mean nothing there.
    let level = situation.limit_cgroup.and_then(|cgroup| story.report.event.level_of(cgroup));
    let is_own = matches!(level, Some(PodLevel::Container | PodLevel::Pod));
    let request =
        if is_own { situation.timeline.and_then(|timeline| timeline.request_bytes) } else { None };
    let limit = situation.limit_bytes;
    let rules = if request.is_some() && request == limit {
        [limit.map(|size| ("limit", "Request and limit", size)), None]
    } else {
        [
            limit.map(|size| ("limit", limit_name(situation), size)),
            request.map(|size| ("request", "Request", size)),
        ]
    };
    rules.into_iter().flatten().collect()
}

fn dots(readings: &[(f64, Bytes)], scale: Scale) -> Vec<(f64, f64)> {
    if readings.len() > MAX_DOTS {
        return Vec::new();
    }
    readings.iter().map(|(age, size)| (scale.x(*age), scale.y(size.as_f64()))).collect()
}

fn note(levels: &Levels, kinds: &[(f64, [Bytes; 5])], seconds: f64) -> String {
    let count = kinds.iter().filter(|(age, _)| *age <= seconds).count();
    let of_kinds = (!kinds.is_empty()).then(|| match count {
        0 | 1 => "The split by kind of memory is estimated from one reading.".into(),
        _ => format!("The split by kind of memory is estimated from {count} readings."),
    });
    let of_jump = levels.jump_to.map(|_| "The last jump came too quickly to be read.".into());
    of_kinds.into_iter().chain(of_jump).collect::<Vec<_>>().join(" ")
}

/// No reading shows what a last jump was made of, so that has no kind.
fn areas(levels: &Levels, kinds: &[(f64, [Bytes; 5])], scale: Scale) -> Vec<Area> {
    let stacked = levels.readings.iter().filter_map(|(age, level)| {
        let mut top = 0.0;
        let tops = shares_at(*age, kinds)?.map(|share| {
            top += share * level.as_f64();
            top
        });
        Some((*age, tops))
    });
    let stacked: Vec<_> = stacked.collect();

    let all = levels.all();
    let tops = all.iter().map(|(age, level)| (*age, level.as_f64()));
    let floor = all.iter().rev().map(|(age, _)| (*age, 0.0));
    let earliest = &levels.readings[..levels.readings.len() - stacked.len()];
    let unsplit = earliest.iter().map(|(_, level)| *level).chain(levels.jump_to).map(Bytes::as_f64);
    let name = match unsplit.reduce(f64::max) {
        _ if stacked.is_empty() => Some("All kinds"),
        Some(highest) if highest > 10.0 * MIN_SHARE * scale.bytes => Some("Kind not recorded"),
        _ => None,
    };
    let mut areas = vec![Area { class: "all", name, points: scale.points(tops.chain(floor)) }];

    for (index, (class, name)) in KINDS.into_iter().enumerate() {
        let bottom = |tops: &[f64; 5]| index.checked_sub(1).map_or(0.0, |below| tops[below]);
        if stacked.iter().any(|(_, tops)| tops[index] - bottom(tops) > MIN_SHARE * scale.bytes) {
            let upper = stacked.iter().map(|(age, tops)| (*age, tops[index]));
            let lower = stacked.iter().rev().map(|(age, tops)| (*age, bottom(tops)));
            areas.push(Area { class, name: Some(name), points: scale.points(upper.chain(lower)) });
        }
    }
    areas
}

/// The kinds are read less often than the level, so their shares are interpolated. They are unknown before
/// their first reading.
fn shares_at(age: f64, kinds: &[(f64, [Bytes; 5])]) -> Option<[f64; 5]> {
    /// Both series round their times.
    const TOLERANCE: f64 = 0.25;
    let earlier = kinds.iter().rposition(|(read, _)| *read >= age - TOLERANCE)?;
    let (from_age, from) = kinds[earlier];
    let (to_age, to) = *kinds.get(earlier + 1).unwrap_or(&kinds[earlier]);
    let progress = if from_age > to_age { (from_age - age) / (from_age - to_age) } else { 0.0 };
    let progress = progress.clamp(0.0, 1.0);
    let sizes: [f64; 5] = std::array::from_fn(|kind| {
        from[kind].as_f64() * (1.0 - progress) + to[kind].as_f64() * progress
    });
    let total = sizes.iter().sum::<f64>().max(1.0);
    Some(sizes.map(|size| size / total))
}

fn size_ticks(scale: Scale) -> Vec<Tick> {
    let step = (scale.bytes / 5.0).max(1.0).log2().ceil().exp2();
    let sizes = (0..).map(|count| f64::from(count) * step).take_while(|size| *size <= scale.bytes);
    let label = |size: f64| if size > 0.0 { Bytes(size as u64).to_string() } else { "0".into() };
    sizes.map(|size| Tick { position: scale.y(size), label: label(size) }).collect()
}

fn time_ticks(scale: Scale) -> Vec<Tick> {
    const MOST: u32 = 5;
    let is_wide_enough = |step: &f64| step * f64::from(MOST) > scale.seconds;
    let step = TIME_STEPS.into_iter().find(is_wide_enough).unwrap_or(scale.seconds);
    let label = |age: f64| {
        let units = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s")];
        let (unit, symbol) = units.into_iter().find(|(unit, _)| step >= *unit).unwrap_or(units[3]);
        if age > 0.0 { format!("−{:.0} {symbol}", age / unit) } else { "0".into() }
    };
    let ages = (0..MOST).map(|count| f64::from(count) * step).filter(|age| *age <= scale.seconds);
    ages.map(|age| Tick { position: scale.x(age), label: label(age) }).collect()
}

fn place(marks: Vec<Mark>, scale: Scale) -> Vec<PlacedMark> {
    let mut row_ends = [f64::MIN; MARK_ROWS];
    let place = |(index, mark): (usize, Mark)| {
        let position = scale.x(mark.seconds_before);
        let free = row_ends.iter().position(|end| position - end >= MARK_WIDTH);
        let row = free.unwrap_or(index % MARK_ROWS);
        row_ends[row] = position;
        let label = match mark.seconds_before {
            0.0 => String::new(),
            seconds => format!("{} before", duration(seconds)),
        };
        PlacedMark { mark, at: Tick { position, label }, row }
    };
    marks.into_iter().enumerate().map(place).collect()
}
