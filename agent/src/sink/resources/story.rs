//! Applies a container's news to its `MemoryIncident`.

use std::fs;

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use model::{
    Bytes, Event, Printable,
    event::Body,
    resource::{Growth, IncidentState, Kind, MemoryIncident, Profile, Story, label},
};
use report::{story::Report, terminal};
use serde_json::json;

use super::{
    Advise,
    incidents::{Due, News},
    object,
    object::Stored,
    pruning,
};
use crate::{net::kubernetes::Api, sink::journal::Anchors};

const MAX_EVENT_BYTES: usize = 24 << 10;
const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_SUMMARY_BYTES: usize = 1 << 10;
const MAX_PROFILE: Bytes = Bytes(48 << 10);

pub async fn write(
    api: &Api,
    due: &Due,
    advise: Advise,
    anchors: Option<&mut Anchors>,
) -> Result<()> {
    let Due { address, news, .. } = due;
    let stored: Option<Stored<MemoryIncident>> =
        object::read(api, Kind::MEMORY_INCIDENT, address).await?;
    let (metadata, earlier) = stored.map(|stored| (stored.metadata, stored.status)).unzip();

    let mut incident = earlier.clone().unwrap_or_default();
    apply(news, advise, &mut incident);
    if let Some(event) = &news.profile {
        incident.profile = Some(read_profile(event).await);
    }
    if incident.latest().is_none() || earlier.as_ref() == Some(&incident) {
        return Ok(());
    }
    incident.node.clone_from(&api.node);
    if let Some((anchors, event)) = anchors.zip(news.latest.as_ref()) {
        incident.journal_head = anchors.after(event.time).await.map(|head| head.to_string());
    }

    if metadata.is_none() {
        pruning::make_room(api, &address.namespace).await?;
    }
    let state = incident.state.name();
    let mut labels = object::labels(&api.node, &incident.pod, incident.owner.as_ref(), state);
    labels[label::DAY] = incident.last_seen.day().to_string().into();
    let object = json!({
        "metadata": {"labels": labels, "annotations": {pruning::LAST_SEEN: incident.last_seen}},
        "status": incident,
    });
    object::write(api, Kind::MEMORY_INCIDENT, address, object, metadata).await
}

pub(super) fn apply(news: &News, advise: Advise, incident: &mut MemoryIncident) {
    if let Some(event) = &news.latest
        && let Some(names) = &event.names
    {
        incident.pod.clone_from(&names.pod);
        incident.container.clone_from(&names.container);
        incident.pod_uid = event.pod_uid.clone().unwrap_or_default();
        incident.owner = event.owner.clone().or(incident.owner.take());
    }

    let known_death = incident.death.as_ref().map(|story| story.time);
    if let Some((event, before)) = &news.death
        && Some(event.time) != known_death
    {
        let new_times =
            news.death_times.iter().rev().take_while(|time| Some(**time) != known_death);
        incident.count += new_times.count() as u64;
        incident.death = tell(event, before, advise);
        incident.warning = None;
        incident.growth = None;
        incident.last_seen = event.time;
    }
    if let Some((event, before)) = &news.warning {
        incident.warning = tell(event, before, advise);
        incident.state = match event.body {
            Body::OomWarning(_) | Body::OomRevised(_) => IncidentState::Warned,
            _ => IncidentState::Stalled,
        };
        incident.last_seen = event.time;
        // What grew under an earlier warning says nothing of this one. A death keeps its own.
        if incident.death.is_none() {
            incident.growth = None;
        }
    }

    if let Some(event) = &news.sites
        && let Some(found) = event.body.sites()
    {
        let data = Some(BASE64_STANDARD.encode(report::pprof::encode(found)));
        let text = Printable(&report::sites::headline(found)).to_string();
        incident.growth =
            Some(Growth { summary: text, profile: Profile { time: event.time, data } });
    }

    if incident.warning.is_none() || news.is_cleared {
        let has_died = incident.death.is_some();
        incident.state = if has_died { IncidentState::Died } else { IncidentState::Cleared };
    }

    let times = news
        .death_times
        .iter()
        .copied()
        .chain(news.warning.iter().map(|(warning, _)| warning.time));
    for time in times {
        if incident.first_seen.0 == 0 || time < incident.first_seen {
            incident.first_seen = time;
        }
    }
    let verdict = incident.latest().and_then(|story| story.event["diagnosis"]["verdict"].as_str());
    incident.verdict = verdict.map(Into::into);
}

fn tell(event: &Event, before: &[Event], advise: Advise) -> Option<Story> {
    let mut report = Report::new(event.clone(), before.into(), &advise(event, before)?);
    let text = report.story()?.text();
    while report.json().to_string().len() > MAX_EVENT_BYTES && !report.extras.before.is_empty() {
        report.extras.before.remove(0);
        report.extras.before_left_out += 1;
    }
    Some(story(event, text, report.json()))
}

fn story(event: &Event, mut text: String, mut json: serde_json::Value) -> Story {
    if json.to_string().len() > MAX_EVENT_BYTES {
        let verdict = event.body.diagnosis().map(|diagnosis| diagnosis.verdict);
        json = json!({"type": event.body.name(), "time": event.time, "diagnosis": {"verdict": verdict}});
    }
    let mut summary = Printable(&terminal::summary(event).to_string()).to_string();
    summary.truncate(summary.floor_char_boundary(MAX_SUMMARY_BYTES));
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    Story { time: event.time, summary, text, event: json }
}

async fn read_profile(event: &Event) -> Profile {
    let mut data = None;
    if let Body::HeapProfile(profile) = &event.body
        && profile.bytes <= MAX_PROFILE
    {
        let path = profile.path.clone();
        if let Ok(Ok(content)) = tokio::task::spawn_blocking(|| fs::read(path)).await {
            data = Some(BASE64_STANDARD.encode(content));
        }
    }
    Profile { time: event.time, data }
}
