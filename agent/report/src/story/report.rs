//! A death, a warning or a stall with its advice and the events before it. This is all that a story is made of.

use model::{
    Event,
    advice::{Explanation, MemoryKind},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{advice::describe_advice, death::describe_kind, patch::Patch};

pub struct Report {
    pub event: Event,
    pub extras: Extras,
}

/// The fields that a report's JSON has besides those of its event.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub advice: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<Patch>,
    /// The kind of memory that filled the limit, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filled_by: Option<String>,
    /// The events that led up to it, oldest first.
    #[serde(deserialize_with = "known_events")]
    pub before: Vec<Event>,
    /// The number of earlier events that are not in `before`.
    #[serde(skip_serializing_if = "is_zero")]
    pub before_left_out: usize,
}

impl Report {
    pub fn new(event: Event, before: Vec<Event>, explanation: &Explanation) -> Self {
        let extras = Extras {
            advice: explanation.advice.iter().map(|one| describe_advice(&event, one)).collect(),
            patch: Patch::among(&explanation.advice, &event),
            filled_by: explanation.filled_by.map(|kind| describe_kind(kind).into()),
            before,
            before_left_out: 0,
        };
        Self { event, extras }
    }

    /// Returns `None` if this release cannot read the event.
    pub fn from_json(json: &Value) -> Option<Self> {
        let event = Event::deserialize(json).ok()?;
        let mut extras = Extras::deserialize(json).ok()?;
        // The reports of earlier releases name that kind only in the event.
        let cause = event.body.death().and_then(|death| death.cause).map(MemoryKind::Cause);
        extras.filled_by = extras.filled_by.or(cause.map(|kind| describe_kind(kind).into()));
        Some(Self { event, extras })
    }

    pub fn json(&self) -> Value {
        #[derive(Serialize)]
        struct Joined<'a> {
            #[serde(flatten)]
            event: &'a Event,
            #[serde(flatten)]
            extras: &'a Extras,
        }
        json!(Joined { event: &self.event, extras: &self.extras })
    }
}

/// Leaves out the events of a newer release.
fn known_events<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Event>, D::Error> {
    let events = Vec::<Value>::deserialize(input)?;
    Ok(events.iter().filter_map(|event| Event::deserialize(event).ok()).collect())
}

#[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
fn is_zero(count: &usize) -> bool {
    *count == 0
}
