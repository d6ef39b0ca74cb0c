//! The moments that a chart marks: warnings, config changes, restarts and deaths.

use model::{Bytes, Event, event::Body};

use super::name;
use crate::{phrases::updated, story::Story};

/// A longer list would hide the chart. The page's list of events has the rest.
const MAX_MARKS: usize = 9;

pub struct Mark {
    pub seconds_before: f64,
    /// The mark's class in the style sheet.
    pub kind: &'static str,
    pub what: String,
}

/// Returns the latest marks within `levels`, oldest first.
pub fn of(story: &Story, levels: &[(f64, Bytes)]) -> Vec<Mark> {
    let (event, before) = (&story.report.event, &story.report.extras.before);
    let mark = |kind, what: &str, seconds_before| Mark { seconds_before, kind, what: name(what) };
    let config =
        |what: String, seconds| mark("config", &format!("Config update of {what}"), seconds);

    let mut marks = Vec::new();
    for earlier in before.iter().chain([event]) {
        let seconds = event.time.since(earlier.time).as_secs_f64();
        marks.extend(match &earlier.body {
            Body::ConfigUpdate(update) => {
                Some(config(updated(&update.configmap, &update.volume, &update.path), seconds))
            }
            _ => label(earlier).map(|(kind, what)| mark(kind, what, seconds)),
        });
    }
    // The event names these two even if the earlier events have been left out.
    if let Some(update) = story.situation.config_update {
        let what = updated(&update.configmap, &update.volume, &update.path);
        marks.push(config(what, update.seconds_before));
    }
    let warned = event.body.death().and_then(|death| death.warned_seconds);
    marks.extend(warned.map(|seconds| mark("warning", "Warning", seconds)));

    // A history holds nothing only between a container and the one that replaces it.
    for run in levels.windows(3) {
        if let [(_, Bytes(1..)), (_, Bytes(0)), (seconds, Bytes(1..))] = run {
            marks.push(mark("restart", "Restart", *seconds));
        }
    }

    marks.retain(|mark| levels.first().is_some_and(|(oldest, _)| mark.seconds_before <= *oldest));
    marks.sort_by(|a, b| b.seconds_before.total_cmp(&a.seconds_before));
    marks.dedup_by(|a, b| a.what == b.what && b.seconds_before - a.seconds_before < 1.0);
    marks.split_off(marks.len().saturating_sub(MAX_MARKS))
}

fn label(event: &Event) -> Option<(&'static str, &'static str)> {
    Some(match event.body {
        Body::OomKill(_) => ("death", "OOM kill"),
        Body::MemoryDeath(_) => ("death", "Death"),
        Body::OomWarning(_) => ("warning", "Warning"),
        Body::MemoryThrashing(_) => ("warning", "Thrashing"),
        Body::MemoryThrottled(_) => ("warning", "Throttling"),
        _ => return None,
    })
}
