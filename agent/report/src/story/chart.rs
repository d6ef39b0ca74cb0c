//! A text chart of memory up to a kill.

use std::fmt::Write;

use model::{Bytes, event::HistoryPoint};

use crate::phrases::duration;

const WIDTH: usize = 60;
const HEIGHT: usize = 8;
/// From no eighths of a line to all eight.
pub const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// `None` when there is too little to draw.
pub fn draw(
    history: &[HistoryPoint],
    limit: Option<Bytes>,
    warned_seconds: Option<f64>,
) -> Option<String> {
    let span = history.first().filter(|_| history.len() >= 3)?.seconds_before;
    let top = history.iter().map(|point| point.unreclaimable_bytes).chain(limit).max()?;
    let column_of = |seconds_before: f64| {
        (((1.0 - seconds_before / span) * WIDTH as f64) as usize).min(WIDTH - 1)
    };
    let mut columns = [None; WIDTH];
    for point in history {
        let column = &mut columns[column_of(point.seconds_before)];
        *column = Some(point.unreclaimable_bytes).max(*column);
    }
    // A column with no reading keeps the height of the one before.
    let mut last = Bytes::ZERO;
    let heights = columns.map(|column| {
        last = column.unwrap_or(last);
        (last.as_f64() / top.as_f64() * (8 * HEIGHT) as f64).round() as usize
    });

    let mut chart = String::new();
    for row in (0..HEIGHT).rev() {
        let label = match row + 1 {
            HEIGHT => top.to_string(),
            line if line == HEIGHT / 2 => Bytes(top.0 / 2).to_string(),
            _ => String::new(),
        };
        let bars: String =
            heights.iter().map(|height| BARS[height.saturating_sub(8 * row).min(8)]).collect();
        let _ = writeln!(chart, "{label:>10} │{}", bars.trim_end());
    }
    let warned = warned_seconds.map(column_of);
    let axis: String =
        (0..WIDTH).map(|column| if Some(column) == warned { '!' } else { '─' }).collect();
    let end = if warned.is_some() { "! warning   kill" } else { "kill" };
    let start = format!("{} before", duration(span));
    let _ = writeln!(
        chart,
        "{:>10} └{axis}\n{:>12}{start}{end:>rest$}",
        "",
        "",
        rest = WIDTH.saturating_sub(start.len())
    );
    Some(chart)
}
