//! The view of config loads.

use std::{cmp::Reverse, time::Duration};

use model::{Durations, Lags, LoadResult, Status, WorkloadSnapshot};

use super::table::{Cell, Column, Row, Tone};

pub const COLUMNS: &[Column] = &[
    Column::text("WORKLOAD", None),
    Column::number("LOADS", 8),
    Column::number("FAILED", 7),
    Column::number("TIME", 8),
    Column::number("LAG", 8),
    Column::number("STALE", 5),
    Column::number("STORMS", 6),
];

/// Those in trouble first.
pub fn rows(status: &Status) -> Vec<Row> {
    let shown = |workload: &&WorkloadSnapshot| {
        workload.counters.loads.is_some() || !workload.stale_files.is_empty()
    };
    let mut workloads: Vec<_> = status.snapshot.workloads.iter().filter(shown).collect();
    workloads.sort_by_key(|workload| {
        let loads = workload.counters.loads.unwrap_or_default();
        Reverse((
            workload.stale_files.len(),
            workload.storms.len(),
            loads.parse_failed,
            loads.permission_denied,
            loads.ok,
        ))
    });
    workloads.into_iter().map(row).collect()
}

fn mean(durations: Durations, scale: u64) -> Cell {
    let mean =
        durations.sum_ns.checked_div(durations.count()).map(|mean| mean.saturating_mul(scale));
    Cell::ranked(mean, |ns| ns as f64, |ns| format!("{:.1?}", Duration::from_nanos(ns)))
}

fn row(workload: &WorkloadSnapshot) -> Row {
    let WorkloadSnapshot { stale_files, storms, counters, .. } = workload;
    let (name, loads) = (workload.workload.to_string(), counters.loads.unwrap_or_default());
    let all: u64 = LoadResult::ALL.map(|result| loads.of(result)).iter().sum();
    let cells = vec![
        Cell::text(&name),
        Cell::count(all),
        Cell::count(all - loads.ok),
        mean(loads.durations, 1),
        mean(counters.reload_lags.unwrap_or_default().scaled, Lags::SCALE),
        Cell::count(stale_files.len() as u64),
        Cell::count(storms.len() as u64),
    ];
    // Looking for a file that is not there is routine.
    let tone = match () {
        () if !stale_files.is_empty() || !storms.is_empty() => Tone::Alarming,
        () if all > loads.ok + loads.not_found => Tone::Uneasy,
        () => Tone::Calm,
    };
    let results = LoadResult::ALL.into_iter().filter(|result| loads.of(*result) > 0);
    let results: Vec<_> = results
        .map(|result| format!("{} {}", loads.of(result), result.name().replace('_', " ")))
        .collect();
    let mut details: Vec<_> =
        stale_files.iter().map(|path| format!("Runs on an old version of {path}")).collect();
    details.extend(storms.iter().map(|path| format!("Keeps loading {path}")));
    details.extend((all > 0).then(|| format!("Loads: {}.", results.join(", "))));
    details.extend(
        workload.inotify.map(|held| {
            format!("inotify instances: {}, watches: {}.", held.instances, held.watches)
        }),
    );
    Row { key: name, tone, cells, details }
}
