//! A table as text, before any terminal is involved.

use model::Printable;

pub struct Column {
    pub heading: &'static str,
    /// `None` for one that takes the room that is left.
    pub width: Option<u16>,
    pub is_number: bool,
}

impl Column {
    pub const fn text(heading: &'static str, width: Option<u16>) -> Self {
        Self { heading, width, is_number: false }
    }

    pub const fn number(heading: &'static str, width: u16) -> Self {
        Self { heading, width: Some(width), is_number: true }
    }
}

pub struct Cell {
    pub text: String,
    /// The highest sorts first. Cells of one rank sort by their text.
    pub rank: f64,
}

impl Cell {
    pub fn text(text: &str) -> Self {
        Self { text: Printable(text).to_string(), rank: 0.0 }
    }

    /// An unknown value is a dash, and sorts last.
    pub fn ranked<T: Copy>(
        value: Option<T>,
        rank: impl Fn(T) -> f64,
        text: impl Fn(T) -> String,
    ) -> Self {
        Self { text: value.map_or("-".into(), text), rank: value.map_or(f64::MIN, rank) }
    }

    pub fn count(count: u64) -> Self {
        Self { text: count.to_string(), rank: count as f64 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Calm,
    Uneasy,
    Alarming,
}

impl Tone {
    /// So that the tone shows with no colour.
    pub fn mark(self) -> &'static str {
        match self {
            Self::Calm => " ",
            Self::Uneasy => "?",
            Self::Alarming => "!",
        }
    }
}

pub struct Row {
    /// What a selection follows as rows move.
    pub key: String,
    pub tone: Tone,
    pub cells: Vec<Cell>,
    pub details: Vec<String>,
}

/// Each column as wide as its widest cell.
pub fn plain(columns: &[Column], rows: &[Row]) -> String {
    let headings = (" ", columns.iter().map(|column| column.heading).collect());
    let rows = rows
        .iter()
        .map(|row| (row.tone.mark(), row.cells.iter().map(|cell| &*cell.text).collect()));
    let lines: Vec<(_, Vec<&str>)> = [headings].into_iter().chain(rows).collect();
    let widest = |index: usize| lines.iter().map(|(_, cells)| cells[index].chars().count()).max();
    let widths: Vec<_> = (0..columns.len()).filter_map(widest).collect();
    let line = |(mark, cells): &(&str, Vec<&str>)| {
        let padded = cells.iter().zip(columns).zip(&widths).map(|((text, column), width)| {
            if column.is_number { format!("{text:>width$}") } else { format!("{text:<width$}") }
        });
        format!("{mark} {}\n", padded.collect::<Vec<_>>().join("  ").trim_end())
    };
    lines.iter().map(line).collect()
}
