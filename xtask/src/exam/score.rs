//! Scores the warnings of the agent and of the alert rules.
//!
//! A kill is caught if a warning is active at the kill, and began at least five seconds before it.
//! Any warning in a scenario that survives is a false alarm.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{rules::Rule, runner::Outcome};

const MIN_LEAD_SECONDS: f64 = 5.0;

/// How the agent or one rule did on one scenario.
#[derive(Clone, Copy, Default)]
pub struct Verdict {
    pub has_warned: bool,
    /// For how many seconds a warning had been active at the kill.
    pub lead: Option<f64>,
    /// The seconds until the kill, as that warning predicted them.
    pub forecast: Option<f64>,
    /// The seconds before the kill that its history covers.
    pub charted: f64,
}

impl Verdict {
    pub fn of_rule(rule: &Rule, outcome: &Outcome) -> Self {
        let mut has_warned = false;
        let mut since = None;
        for (index, now) in outcome.readings.iter().enumerate() {
            if (rule.fires)(&outcome.readings[..=index], now) {
                has_warned = true;
                since.get_or_insert(now.time);
            } else {
                since = None;
            }
        }

        let lead = match (outcome.killed, since) {
            (Some(killed), Some(since)) => Some(killed - since),
            _ => None,
        };
        Self { has_warned, lead, ..Self::default() }
    }

    pub fn of_agent(events: &[Value], outcome: &Outcome) -> Result<Self> {
        let own = Path::new("/exam").join(&outcome.name);
        let mut verdict = Self::default();
        for event in events {
            if !event["cgroup"].as_str().is_some_and(|cgroup| Path::new(cgroup).starts_with(&own)) {
                continue;
            }

            let time = event["time"].as_str().context("an event has no time")?;
            let time = super::seconds(humantime::parse_rfc3339(time)?);
            match event["type"].as_str() {
                Some("oom.kill") => {
                    verdict.charted = event["history"][0]["seconds_before"].as_f64().unwrap_or(0.0);
                    break;
                }
                Some("oom.warning") => {
                    let lead = outcome.killed.map(|killed| killed - time);
                    verdict = Self {
                        has_warned: true,
                        lead,
                        forecast: event["seconds_to_oom"].as_f64(),
                        ..verdict
                    };
                }
                Some("oom.cleared") => verdict.lead = None,
                _ => {}
            }
        }
        Ok(verdict)
    }

    /// Returns the lead if it is long enough to count the kill as caught.
    pub fn caught(&self) -> Option<f64> {
        self.lead.filter(|lead| *lead >= MIN_LEAD_SECONDS)
    }
}

pub struct Score {
    pub caught: usize,
    pub false_alarms: usize,
    pub f1: f64,
    /// The median lead of the kills that were caught, in seconds.
    pub lead: f64,
    /// The median lead of only the kills that came between one and two minutes after the start.
    pub lead_on_short_leaks: f64,
}

impl Score {
    pub fn of<'a>(runs: impl Iterator<Item = (&'a Outcome, &'a Verdict)>) -> Self {
        let runs: Vec<_> = runs.collect();
        let both = || runs.iter();
        let leads = || both().filter_map(|(_, verdict)| verdict.caught());
        let kills = both().filter(|(outcome, _)| outcome.killed.is_some()).count();
        let caught = leads().count();
        let false_alarms = both()
            .filter(|(outcome, verdict)| outcome.killed.is_none() && verdict.has_warned)
            .count();
        let is_short = |outcome: &Outcome| {
            outcome
                .killed
                .is_some_and(|killed| (60.0..=120.0).contains(&(killed - outcome.started)))
        };
        Self {
            caught,
            false_alarms,
            f1: 2.0 * caught as f64 / (caught + false_alarms + kills) as f64,
            lead: median(leads().collect()),
            lead_on_short_leaks: median(
                both()
                    .filter(|(outcome, _)| is_short(outcome))
                    .filter_map(|(_, verdict)| verdict.caught())
                    .collect(),
            ),
        }
    }
}

/// Returns zero if there are no values.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let at = |index: usize| values.get(index).copied().unwrap_or(0.0);
    f64::midpoint(at(values.len().saturating_sub(1) / 2), at(values.len() / 2))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_warning_that_stands_and_came_in_time_catches_a_kill() {
        let event = |name: &str, kind: &str, second: u32| json!({"cgroup": format!("/exam/{name}"), "type": kind, "time": format!("1970-01-01T00:00:{second:02}Z")});
        let events = [
            event("good", "oom.warning", 30),
            event("good", "oom.kill", 50),
            event("good", "oom.cleared", 51),
            event("late", "oom.warning", 46),
            event("withdrawn", "oom.warning", 10),
            event("withdrawn", "oom.cleared", 20),
            event("alive", "oom.warning", 10),
        ];
        let outcomes = ["good", "late", "withdrawn", "alive"].map(|name| Outcome {
            name: name.into(),
            started: 0.0,
            killed: if name == "alive" { None } else { Some(50.0) },
            readings: Vec::new(),
        });
        let verdicts = outcomes.each_ref().map(|own| Verdict::of_agent(&events, own).unwrap());
        let score = Score::of(outcomes.iter().zip(&verdicts));
        assert_eq!((score.caught, score.false_alarms, score.f1, score.lead), (1, 1, 0.4, 20.0));
    }
}
