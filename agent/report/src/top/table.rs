//! The contents of a table as plain text, independent of any terminal.

use model::Printable;

pub struct Column {
    pub heading: &'static str,
    /// `None` for the column that takes the remaining width.
    pub width: Option<u16>,
    /// Numbers are aligned to the right.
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
    /// The sort key. The highest rank sorts first, and cells of equal rank sort by their text.
    pub rank: f64,
}

impl Cell {
    pub fn text(text: &str) -> Self {
        Self { text: Printable(text).to_string(), rank: 0.0 }
    }

    /// A cell for a value that may be unknown. An unknown value is shown as a dash, and sorts last.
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

/// How much attention a row needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Normal,
    Warning,
    Critical,
}

impl Tone {
    /// A mark that shows the tone on a terminal without colour.
    pub fn mark(self) -> &'static str {
        match self {
            Self::Normal => " ",
            Self::Warning => "?",
            Self::Critical => "!",
        }
    }
}

pub struct Row {
    /// Identifies the row, so that the selection can follow it when the rows are reordered.
    pub key: String,
    pub tone: Tone,
    pub cells: Vec<Cell>,
    /// The lines that are shown below the table while this row is selected.
    pub details: Vec<String>,
}

/// Formats a table for output that is not interactive. Each column is as wide as its widest cell.
pub fn plain(columns: &[Column], rows: &[Row]) -> String {
    let mut widths: Vec<_> = columns.iter().map(|column| column.heading.chars().count()).collect();
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(&row.cells) {
            *width = cell.text.chars().count().max(*width);
        }
    }

    let format_line = |mark: &str, texts: Vec<&str>| {
        let mut padded = Vec::new();
        for ((text, column), width) in texts.iter().zip(columns).zip(&widths) {
            if column.is_number {
                padded.push(format!("{text:>width$}"));
            } else {
                padded.push(format!("{text:<width$}"));
            }
        }
        format!("{mark} {}\n", padded.join("  ").trim_end())
    };

    let headings = columns.iter().map(|column| column.heading).collect();
    let mut table = format_line(" ", headings);
    for row in rows {
        let texts = row.cells.iter().map(|cell| cell.text.as_str()).collect();
        table += &format_line(row.tone.mark(), texts);
    }
    table
}
