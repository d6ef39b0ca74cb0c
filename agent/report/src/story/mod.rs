//! The story of a death, a warning or a stall, in plain words.
//!
//! A [`Story`] has every sentence. Its text, its Markdown and its HTML only lay them out, so they cannot
//! disagree.

mod advice;
mod chart;
mod death;
mod growth;
mod levels;
mod limits;
mod patch;
mod report;
mod settings;
mod text;
mod workload;

use std::fmt::Write;

use model::{
    Event,
    event::{Body, EarlierUpdate, Situation},
};

pub(crate) use self::levels::Levels;
pub use self::{chart::BARS, report::Report};
use crate::{
    phrases::{duration, updated},
    terminal::{facts, summary},
    verdict::{alternatives, headline},
};

pub struct Story<'a> {
    pub(crate) report: &'a Report,
    pub(crate) situation: Situation<'a>,
    /// The verdict and how sure it is. The journals of older releases have none.
    pub(crate) verdict: Option<String>,
    pub(crate) opening: String,
    pub(crate) evidence: &'a [String],
    pub(crate) growth: Vec<String>,
    /// The paragraphs on what filled the limit, and on a config update before it.
    pub(crate) circumstances: Vec<String>,
    pub(crate) levels: Levels,
    /// The levels before a death, drawn in characters.
    pub(crate) chart: Option<String>,
    pub(crate) details: Vec<String>,
    pub(crate) lead_up: Vec<String>,
    pub(crate) steps: Vec<Step<'a>>,
    /// What ran where, as names and values.
    pub(crate) workload: Vec<(&'static str, String)>,
    /// Sentences on what the report does not cover, such as other replicas. The caller adds what it knows.
    pub context: Vec<String>,
}

pub(crate) struct Step<'a> {
    pub advice: &'a str,
    pub patch: Option<&'a str>,
}

impl Report {
    /// Returns `None` for an event that is no death, warning or stall.
    pub fn story(&self) -> Option<Story<'_>> {
        let Self { event, extras } = self;
        let situation = event.body.situation()?;
        let death = event.body.death();

        let why = death.map(|death| death::why(death, extras.filled_by.as_deref()));
        let lead = if death.is_some() { "The kill came" } else { "This is" };
        let update = situation.config_update.map(|update| after_update(lead, update));
        let steps = extras.advice.iter().enumerate().map(|(index, advice)| {
            let patch = extras.patch.as_ref().filter(|patch| patch.advice == index);
            Step { advice, patch: patch.map(|patch| &*patch.text) }
        });
        let left_out = (extras.before_left_out > 0).then(|| {
            let count = extras.before_left_out;
            format!("{count} earlier events are not shown; `nodescope events` lists them all.")
        });
        let levels = Levels::of(situation, death);
        Some(Story {
            report: self,
            situation,
            verdict: situation
                .diagnosis
                .map(|diagnosis| format!("{}.{}", headline(diagnosis), alternatives(diagnosis))),
            opening: death
                .map_or_else(|| what_stands(event), |death| death::what_happened(event, death)),
            evidence: situation.diagnosis.map_or(&[], |diagnosis| &diagnosis.evidence),
            growth: situation.sites.map(crate::sites::lines).unwrap_or_default(),
            circumstances: why.into_iter().chain(update).collect(),
            chart: death.and_then(|death| death::chart(death, &levels)),
            levels,
            details: death.map(death::details).unwrap_or_default(),
            lead_up: earlier_events(event, situation, &extras.before),
            steps: steps.collect(),
            workload: workload::describe(event, &extras.before),
            context: left_out.into_iter().collect(),
        })
    }
}

fn what_stands(event: &Event) -> String {
    let time = humantime::format_rfc3339_seconds(event.time.into());
    let place = event.location().unwrap_or_default();
    match event.body {
        Body::MemoryThrashing(_) | Body::MemoryThrottled(_) => {
            format!("At {time} {place} was {}. It may never be killed.", facts(event))
        }
        _ => format!("At {time} a warning for {place}: {}.", facts(event)),
    }
}

/// Returns one item for each run of consecutive events of the same type. The story has the latest figures, so
/// earlier ones are left out.
fn earlier_events(event: &Event, situation: Situation, before: &[Event]) -> Vec<String> {
    let is_told = |earlier: &&Event| {
        matches!(earlier.body, Body::MemorySites(_))
            && (situation.sites.is_some() || earlier.trace_id != event.trace_id)
    };
    let before: Vec<_> = before.iter().filter(|earlier| !is_told(earlier)).collect();
    let mut items = Vec::new();
    for run in before.chunk_by(|a, b| a.body.name() == b.body.name()) {
        let first = run[0];
        let ago = duration(event.time.0.saturating_sub(first.time.0) as f64 / 1e9);
        let what = match &first.body {
            Body::OomWarning(warning) => format!(
                "full in about {}, from {}",
                duration(warning.seconds_to_oom),
                warning.unreclaimable_bytes
            ),
            Body::OomKill(_) | Body::MemoryDeath(_) => facts(first).to_string(),
            _ => summary(first).to_string(),
        };
        let mut item = format!("{ago} before, {}: {what}", first.body.name());
        if run.len() > 1 {
            let _ = write!(item, " (and {} more)", run.len() - 1);
        }
        items.push(item);
    }
    items
}

fn after_update(lead: &str, update: &EarlierUpdate) -> String {
    let what = updated(&update.configmap, &update.volume, &update.path);
    let mut text = format!("{lead} {} after an update of {what}", duration(update.seconds_before));
    if update.updates > 1 {
        let _ = write!(text, ", the first of {}", update.updates);
    }
    let growth = if update.began_growth { " The growth began at that update." } else { "" };
    let _ = write!(
        text,
        ".{growth} That is the order of events, and no proof of a cause. The update's trace is {}.",
        update.span.trace_id
    );
    text
}
