//! The view of memory.

use model::{Bytes, MemorySnapshot, MemoryState, Status, WorkloadSnapshot};

use super::table::{Cell, Column, Row, Tone};
use crate::{
    phrases::{duration, kinds, rate},
    story::BARS,
};

const SPARKS: usize = 10;

/// A limit this full of unreclaimable memory leaves little room for a spike.
const NEARLY_FULL: f64 = 0.9;

pub const COLUMNS: &[Column] = &[
    Column::text("WORKLOAD", None),
    Column::number("HELD", 8),
    Column::number("LIMIT", 8),
    Column::number("FULL", 4),
    Column::text("TREND", Some(SPARKS as u16)),
    Column::number("OOM-IN", 8),
    Column::number("PSI", 4),
    Column::number("KILLS", 5),
];

/// Most at risk first.
pub fn rows(status: &Status) -> Vec<Row> {
    let shown =
        |workload: &&WorkloadSnapshot| workload.memory.is_some() || workload.counters.oom_kills > 0;
    let mut workloads: Vec<_> = status.snapshot.workloads.iter().filter(shown).collect();
    workloads.sort_by(|a, b| risk(b).partial_cmp(&risk(a)).unwrap_or(std::cmp::Ordering::Equal));
    workloads.into_iter().map(row).collect()
}

fn risk(workload: &WorkloadSnapshot) -> impl PartialOrd + use<> {
    let memory = workload.memory.as_ref();
    (
        workload.is_warned,
        memory.and_then(|memory| memory.seconds_to_oom).map(|seconds| -seconds),
        workload.counters.oom_kills > 0,
        memory.is_some_and(|memory| memory.state.is_some()),
        memory.and_then(|memory| memory.unreclaimable_ratio),
        memory.map(|memory| memory.sample.breakdown.unreclaimable()),
    )
}

fn row(workload: &WorkloadSnapshot) -> Row {
    let (name, memory, kills) =
        (workload.workload.to_string(), workload.memory.as_ref(), workload.counters.oom_kills);
    let size = |bytes| Cell::ranked(bytes, Bytes::as_f64, |bytes| bytes.to_string());
    let share =
        |share| Cell::ranked(share, |share: f64| share, |share| format!("{:.0}%", 100.0 * share));
    let (full, eta) = (
        memory.and_then(|memory| memory.unreclaimable_ratio),
        memory.and_then(|memory| memory.seconds_to_oom),
    );
    let is_strained = memory.is_some_and(|memory| memory.state.is_some());
    let cells = vec![
        Cell::text(&name),
        size(memory.map(|memory| memory.sample.breakdown.unreclaimable())),
        size(memory.and_then(|memory| memory.limit)),
        share(full),
        Cell::ranked(memory, |memory| memory.growth_bytes_per_second.unwrap_or(0.0), sparkline),
        Cell::ranked(eta, |seconds| -seconds, duration),
        share(memory.and_then(|memory| Some(f64::from(memory.sample.pressure?.some_avg10) / 1e4))),
        Cell::count(kills),
    ];
    let tone = match () {
        () if workload.is_warned || kills > 0 => Tone::Alarming,
        () if is_strained || eta.is_some() || full >= Some(NEARLY_FULL) => Tone::Uneasy,
        () => Tone::Calm,
    };
    let mut details =
        Vec::from_iter(workload.is_warned.then(|| "A warning of a kill stands.".into()));
    details.extend(
        (kills > 0)
            .then(|| format!("It has had a kill. On the node, run: nodescope explain {name}")),
    );
    details.extend(memory.map_or_else(|| vec!["It is not running.".into()], describe));
    details.push(format!("Cgroup {}", workload.workload.cgroup));
    Row { key: name, tone, cells, details }
}

/// The top of a bar is the limit or, with none, the highest reading.
fn sparkline(memory: &MemorySnapshot) -> String {
    let Some(top) = memory.history.iter().copied().chain(memory.limit).max() else {
        return String::new();
    };
    let groups = memory.history.rchunks(memory.history.len().div_ceil(SPARKS).max(1)).rev();
    let bar =
        |level: &Bytes| BARS[((8.0 * level.as_f64() / top.as_f64()).round() as usize).clamp(1, 8)];
    groups.filter_map(|group| group.iter().max()).map(bar).collect()
}

fn describe(memory: &MemorySnapshot) -> Vec<String> {
    let state = memory.state.map(|state| match state {
        MemoryState::Thrashing => {
            "It is thrashing: its files do not fit beside what it holds.".into()
        }
        MemoryState::Throttled => "memory.high is holding it back.".into(),
    });
    let growth = memory.growth_bytes_per_second.filter(|growth| *growth >= 1.0).map(|growth| {
        let eta = memory
            .seconds_to_oom
            .map(|seconds| format!(", and full in about {}", duration(seconds)));
        format!("Growing by {}{}.", rate(growth as u64), eta.unwrap_or_default())
    });
    let usage = format!("Uses {}: {}.", memory.sample.usage, kinds(&memory.sample.breakdown));
    state.into_iter().chain(growth).chain([usage]).collect()
}
