//! Counts the leaks that a rule catches, and its false warnings.

use std::fmt;

use crate::trace::{DAY, Reading, length};

/// A leak is caught if a warning has stood for this many seconds at the death.
const MIN_LEAD: f64 = 900.0;
/// False warnings count once if at most this many seconds lie between them.
const SAME_WARNING_GAP: f64 = 1800.0;

#[derive(Default)]
pub struct Score {
    healthy_days: f64,
    false_warnings: u32,
    deaths: u32,
    /// The lead of each leak that was caught, in seconds.
    leads: Vec<f64>,
}

impl Score {
    pub fn add_healthy(&mut self, readings: &[Reading], stands: &[bool]) {
        self.healthy_days += length(readings) / DAY;
        let mut last = f64::MIN;
        for (reading, _) in readings.iter().zip(stands).filter(|(_, stands)| **stands) {
            self.false_warnings += u32::from(reading.second - last > SAME_WARNING_GAP);
            last = reading.second;
        }
    }

    pub fn add_leaking(&mut self, readings: &[Reading], stands: &[bool]) {
        self.deaths += 1;
        let warned = readings.iter().zip(stands).rev().take_while(|(_, stands)| **stands);
        let lead = warned.last().map(|(first, _)| length(readings) - first.second);
        self.leads.extend(lead.filter(|lead| *lead >= MIN_LEAD));
    }
}

/// Writes the cells of a table's row.
impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut leads = self.leads.clone();
        leads.sort_by(f64::total_cmp);
        write!(
            f,
            "{:.1}% of {} | {:.0} min | {:.2}",
            100.0 * leads.len() as f64 / f64::from(self.deaths.max(1)),
            self.deaths,
            leads.get(leads.len() / 2).unwrap_or(&0.0) / 60.0,
            100.0 * f64::from(self.false_warnings) / self.healthy_days,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_warning_that_stands_in_time_catches_and_close_false_ones_count_once() {
        let every_ten_minutes = |index| Reading { second: 600.0 * f64::from(index), level: 0.5 };
        let readings: Vec<_> = (0..=6).map(every_ten_minutes).collect();
        let marks = |text: &str| text.chars().map(|mark| mark == '!').collect::<Vec<_>>();
        let mut score = Score::default();
        for stands in ["!..!!!!", ".....!!", "!!!!!!."] {
            score.add_leaking(&readings, &marks(stands));
        }
        score.add_healthy(&readings, &marks("!.!...!"));
        assert_eq!(score.to_string(), "33.3% of 3 | 30 min | 4800.00");
    }
}
