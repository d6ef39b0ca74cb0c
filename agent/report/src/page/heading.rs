//! The top of a page: what happened to what, the verdict, and the main figures.

use model::event::{Body, Confidence, DeathBy};

use super::{name, sentence};
use crate::{
    phrases::{duration, rate},
    story::Story,
    verdict::{alternatives, title},
};

pub struct Heading {
    /// The word under which Kubernetes or an operator knows this kind of event.
    pub kind: &'static str,
    pub is_death: bool,
    pub place: String,
    pub time: String,
    pub title: String,
    pub verdict: &'static str,
    pub confidence: Option<Confidence>,
    /// What else a likely verdict could be, as a sentence.
    pub doubt: String,
    pub figures: Vec<(&'static str, String)>,
}

impl Heading {
    pub fn of(story: &Story) -> Self {
        let event = &story.report.event;
        let diagnosis = story.situation.diagnosis;
        let kind = match (&event.body, story.situation.by) {
            (Body::OomKill(_), _) => "OOMKilled",
            (Body::MemoryDeath(_), Some(DeathBy::Eviction)) => "Evicted",
            (Body::MemoryDeath(_), Some(DeathBy::Killer)) => "Ended by an OOM daemon",
            (Body::MemoryDeath(_), _) => "Out of memory",
            (Body::MemoryThrashing(_), _) => "Thrashing",
            (Body::MemoryThrottled(_), _) => "Throttled",
            _ => "Running out of memory",
        };
        let doubt = diagnosis.filter(|diagnosis| !diagnosis.is_confirmed()).map(alternatives);
        Self {
            kind,
            is_death: event.body.death().is_some(),
            place: name(&event.location().unwrap_or_default()),
            time: humantime::format_rfc3339_seconds(event.time.into()).to_string(),
            title: diagnosis.map_or(kind.into(), |diagnosis| sentence(&title(diagnosis))),
            verdict: diagnosis.map(|diagnosis| diagnosis.verdict).unwrap_or_default().name(),
            confidence: diagnosis.and_then(|diagnosis| diagnosis.confidence),
            doubt: doubt.unwrap_or_default(),
            figures: figures(story),
        }
    }
}

fn figures(story: &Story) -> Vec<(&'static str, String)> {
    let situation = story.situation;
    let percent = |ratio: f64| format!("{:.0}%", 100.0 * ratio);
    let of_kind = match &story.report.event.body {
        Body::OomKill(death) | Body::MemoryDeath(death) => {
            death.warned_seconds.map(|seconds| ("Warned ahead", duration(seconds)))
        }
        Body::OomWarning(warning) | Body::OomRevised(warning) => {
            Some(("Time left", duration(warning.seconds_to_oom)))
        }
        Body::MemoryThrashing(state) => Some(("Time lost", percent(state.stalled_ratio))),
        Body::MemoryThrottled(state) => Some(("Time lost", percent(state.stalled_ratio))),
        _ => None,
    };
    let growth = situation.growth_bytes_per_second.filter(|growth| *growth > 0);
    let figures = [
        situation.limit_bytes.map(|limit| (super::chart::limit_name(situation), limit.to_string())),
        growth.map(|growth| ("Growth", rate(growth))),
        of_kind,
    ];
    figures.into_iter().flatten().collect()
}
