//! A text chart of memory up to a kill.

use std::fmt::Write;

use model::Bytes;

use crate::phrases::duration;

const WIDTH: usize = 60;
const HEIGHT: usize = 8;
const MIN_POINTS: usize = 3;
/// `BARS[n]` fills `n` eighths of a line.
pub const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Draws `history`, which is oldest first. Returns `None` if it has too few points.
pub fn draw(
    history: &[(f64, Bytes)],
    limit: Option<Bytes>,
    warned_seconds: Option<f64>,
) -> Option<String> {
    if history.len() < MIN_POINTS {
        return None;
    }
    let (span_seconds, _) = history[0];
    let top = history.iter().map(|(_, level)| *level).chain(limit).max()?;

    let heights = bar_heights(history, span_seconds, top);
    Some(draw_bars(&heights, top) + &draw_time_axis(span_seconds, warned_seconds))
}

fn column_of(seconds_before: f64, span_seconds: f64) -> usize {
    let position = 1.0 - seconds_before / span_seconds;
    ((position * WIDTH as f64) as usize).min(WIDTH - 1)
}

/// Returns the height of each column, in eighths of a line.
fn bar_heights(history: &[(f64, Bytes)], span_seconds: f64, top: Bytes) -> [usize; WIDTH] {
    let mut columns = [None; WIDTH];
    for &(seconds_before, level) in history {
        let (peak, last) =
            columns[column_of(seconds_before, span_seconds)].get_or_insert((level, level));
        *peak = level.max(*peak);
        *last = level;
    }

    // In a column with no point, the level stays where the last point left it.
    let mut level = Bytes::ZERO;
    columns.map(|column| {
        let (peak, last) = column.unwrap_or((level, level));
        level = last;
        (peak.as_f64() / top.as_f64() * (8 * HEIGHT) as f64).round() as usize
    })
}

fn draw_bars(heights: &[usize], top: Bytes) -> String {
    let mut text = String::new();
    for row in (0..HEIGHT).rev() {
        let label = if row + 1 == HEIGHT {
            top.to_string()
        } else if row + 1 == HEIGHT / 2 {
            Bytes(top.0 / 2).to_string()
        } else {
            String::new()
        };
        let bars: String =
            heights.iter().map(|height| BARS[height.saturating_sub(8 * row).min(8)]).collect();
        let _ = writeln!(text, "{label:>10} │{}", bars.trim_end());
    }
    text
}

/// Draws the axis, with a `!` at the time of the warning, and the labels below it.
fn draw_time_axis(span_seconds: f64, warned_seconds: Option<f64>) -> String {
    let warning_column = warned_seconds.map(|seconds| column_of(seconds, span_seconds));
    let axis: String =
        (0..WIDTH).map(|column| if Some(column) == warning_column { '!' } else { '─' }).collect();

    let left = format!("{} before", duration(span_seconds));
    let right = if warning_column.is_some() { "! warning   kill" } else { "kill" };
    let right_width = WIDTH.saturating_sub(left.len());
    let margin = " ".repeat(10);
    format!("{margin} └{axis}\n{margin}  {left}{right:>right_width$}\n")
}

#[test]
fn a_container_that_was_dead_holds_nothing() {
    let history = [(60.0, 10), (50.5, 80), (50.2, 0), (10.0, 10), (0.0, 80)]
        .map(|(age, mib)| (age, Bytes::mib(mib)));
    let heights = bar_heights(&history, 60.0, Bytes::mib(80));
    assert_eq!([heights[5], heights[9], heights[30], heights[55]], [8, 64, 0, 8]);
}
