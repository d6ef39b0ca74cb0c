//! Finds an incident in the journal, and the events that led up to it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use model::{
    Event, FairMap, Holder, Printable, WallTime,
    event::{Body, EarlierUpdate, HeapProfile, Sites},
    resource::is_recent,
};

use crate::{
    journal::{Entry, Journal},
    target,
};

/// How far to look back for related events, from the kill's warning or from the config update
/// before the kill, whichever came first.
const LOOKBACK: Duration = Duration::from_mins(15);
/// How many runs of events are returned. A run is consecutive events of one type.
const MAX_RUNS: usize = 8;
/// Beyond this many related events, the oldest of the most common type are only counted.
const MAX_EVENTS: usize = 1024;
/// How many other places are suggested when the target has had no kill.
const MAX_SUGGESTIONS: usize = 10;

/// An agent reports a standing warning again well within this time.
const MAX_SILENCE: Duration = Duration::from_mins(15);

/// Finds what there is to tell of `target`, or of the whole node: its latest death, and a warning or a stall
/// that stands. The list has at least one event, and the one that says most is first.
pub fn latest_incidents(directory: &Path, target: Option<&str>) -> Result<Vec<Event>> {
    let mut finder = Finder::new(target);
    let mut standing = BTreeMap::new();
    let mut end = 0;
    Journal::new(directory).read(|Entry { event, .. }| {
        end = event.time.0;
        if event.body.death().is_some() {
            standing.remove(&event.cgroup);
            finder.offer(event);
        } else if event.body.is_relief() {
            standing.remove(&event.cgroup);
        } else if event.body.situation().is_some() {
            standing.insert(event.cgroup.clone(), event);
        }
        Ok(())
    })?;

    let mut standing: Vec<_> = standing.into_values().collect();
    standing.retain(|event| {
        let is_warning = matches!(event.body, Body::OomWarning(_) | Body::OomRevised(_));
        !is_warning || Duration::from_nanos(end.saturating_sub(event.time.0)) < MAX_SILENCE
    });
    standing.sort_by_key(|event| event.time);
    let death = finder.latest.take();
    for event in standing {
        finder.offer(event);
    }
    let standing = finder.latest.take();
    let is_death_first = death
        .as_ref()
        .zip(standing.as_ref())
        .is_some_and(|(death, standing)| is_recent(death.time, standing.time));
    let both = if is_death_first { [death, standing] } else { [standing, death] };
    let found: Vec<_> = both.into_iter().flatten().collect();
    finder.latest = found.first().cloned();
    finder.finish(directory, "OOM kill or other death")?;
    Ok(found)
}

/// What is kept of an incident for `go tool pprof`.
pub enum Profile {
    Heap(HeapProfile),
    Growth(Sites),
}

/// A program's own heap profile comes before the sites of the same incident.
pub fn latest_profile(directory: &Path, target: Option<&str>) -> Result<Profile> {
    let profile_in = |body: &Body| match body {
        Body::HeapProfile(profile) => Some(Profile::Heap(profile.clone())),
        other => other.sites().cloned().map(Profile::Growth),
    };
    let mut finder = Finder::new(target);
    Journal::new(directory).read(|Entry { event, .. }| {
        if profile_in(&event.body).is_some() {
            finder.offer(event);
        }
        Ok(())
    })?;
    let event = finder.finish(directory, "profile")?;
    let mut profile = profile_in(&event.body).context("the event has no profile")?;
    Journal::new(directory).read(|Entry { event: other, .. }| {
        if let Body::HeapProfile(heap) = other.body
            && other.trace_id == event.trace_id
        {
            profile = Profile::Heap(heap);
        }
        Ok(())
    })?;
    Ok(profile)
}

/// Keeps the last event that is in a target. A target must stand for only one workload.
struct Finder<'a> {
    target: Option<&'a str>,
    latest: Option<Event>,
    candidates: BTreeSet<String>,
    others: BTreeSet<String>,
}

impl<'a> Finder<'a> {
    fn new(target: Option<&'a str>) -> Self {
        Self { target, latest: None, candidates: BTreeSet::new(), others: BTreeSet::new() }
    }

    fn offer(&mut self, event: Event) {
        match self.target.map(|target| target::resolve(&event, target)) {
            Some(None) if self.others.len() < MAX_SUGGESTIONS => {
                self.others.extend(target::suggestion(&event));
            }
            Some(None) => {}
            resolved => {
                self.candidates.extend(resolved.flatten());
                self.latest = Some(event);
            }
        }
    }

    fn finish(self, directory: &Path, what: &str) -> Result<Event> {
        let Self { target, latest, candidates, others } = self;
        let list =
            |names: BTreeSet<String>| Printable(&Vec::from_iter(names).join(", ")).to_string();
        let Some(target) = target else {
            let directory = directory.display();
            return latest.with_context(|| {
                format!(
                    "the journal at {directory} has no {what}; `nodescope events` lists what it has"
                )
            });
        };
        match latest {
            Some(_) if target::is_ambiguous(&candidates) => {
                bail!("{target} can mean several workloads; name one of {}", list(candidates))
            }
            Some(found) => Ok(found),
            None if others.is_empty() => {
                bail!("the journal has no {what} in {target}, or anywhere else")
            }
            None => bail!("the journal has no {what} in {target}; it has one in {}", list(others)),
        }
    }
}

/// Returns the events that led up to an incident, oldest first, and the number of related events that
/// did not fit in memory.
pub fn lead_up(directory: &Path, incident: &Event) -> Result<(Vec<Event>, usize)> {
    let mut kept = FairMap::default();
    let mut related = 0;
    Journal::new(directory).within(period_before(incident)).read(|Entry { event, .. }| {
        if is_related(&event, incident) && may_have_led_to(&event, incident) {
            related += 1;
            // The journal is not in order of time: an update is written once its trace is known,
            // which can be after the events that it caused.
            let newest_first = Reverse((event.time, related));
            kept.insert(Holder::of(event.body.name()), newest_first, event);
            kept.evict_beyond(MAX_EVENTS);
        }
        Ok(())
    })?;
    let left_out = related - kept.len();

    Ok((last_runs(kept.values().rev().cloned().collect()), left_out))
}

/// Whether an event came shortly before an incident. A revision only repeats a warning.
pub fn may_have_led_to(earlier: &Event, incident: &Event) -> bool {
    period_before(incident).contains(&earlier.time) && !matches!(earlier.body, Body::OomRevised(_))
}

fn period_before(incident: &Event) -> Range<WallTime> {
    let since_warning = incident.body.death().and_then(|death| death.warned_seconds).unwrap_or(0.0);
    let since_update = update_before(incident).map_or(0.0, |update| update.seconds_before);
    let lookback_ns = (since_warning.max(since_update) + LOOKBACK.as_secs_f64()) * 1e9;
    WallTime(incident.time.0.saturating_sub(lookback_ns as u64))..incident.time
}

fn update_before(incident: &Event) -> Option<&EarlierUpdate> {
    incident.body.situation()?.config_update
}

/// Keeps the end of a list of events, which is in order of time.
pub fn last_runs(mut events: Vec<Event>) -> Vec<Event> {
    let runs = events.chunk_by(|a, b| a.body.name() == b.body.name()).rev().take(MAX_RUNS);
    let count: usize = runs.map(<[Event]>::len).sum();
    events.split_off(events.len() - count)
}

/// Whether `event` shares a trace or a pod with the kill, or is in a cgroup that contains the
/// victim.
fn is_related(event: &Event, killed: &Event) -> bool {
    if event.trace_id == killed.trace_id {
        return true;
    }
    if let Some(update) = update_before(killed)
        && event.trace_id == Some(update.span.trace_id)
    {
        return true;
    }
    if let Some(names) = &event.names
        && let Some(victim) = &killed.names
        && names.is_same_pod(victim)
    {
        return true;
    }
    let Some(cgroup) = &event.cgroup else { return false };
    let Some(victim) = &killed.cgroup else { return false };
    cgroup != "/" && Path::new(victim).starts_with(cgroup)
}
