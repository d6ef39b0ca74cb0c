//! The view of the latest events.

use model::{Event, Status, event::Severity};

use super::table::{Cell, Column, Row, Tone};
use crate::terminal::summary;

pub const COLUMNS: &[Column] = &[
    Column::number("UTC", 8),
    Column::text("TYPE", Some(17)),
    Column::text("WORKLOAD", Some(22)),
    Column::text("WHAT", None),
];

/// Returns a row for each recent event, newest first.
pub fn rows(status: &Status) -> Vec<Row> {
    let mut events: Vec<_> = status.recent_events.iter().collect();
    events.sort_by_key(|event| event.time);
    events.into_iter().rev().map(row).collect()
}

fn row(event: &Event) -> Row {
    let place = event.location().unwrap_or_else(|| "-".into());
    let what = summary(event).to_string();
    let cells = vec![
        Cell { text: event.time.of_day(), rank: event.time.0 as f64 },
        Cell::text(event.body.name()),
        Cell::text(&place),
        Cell::text(&what),
    ];
    let tone = match event.body.severity() {
        Severity::Routine | Severity::Info => Tone::Normal,
        Severity::Warning => Tone::Warning,
        Severity::Critical => Tone::Critical,
    };

    let mut details = vec![what];
    if let Some(id) = event.trace_id {
        details.push(format!("Trace {id}"));
    }
    Row { key: format!("{} {place} at {}", event.body.name(), event.time), tone, cells, details }
}
