//! Finds a kill in the journal, and the events that led up to it.

use std::{cmp::Reverse, collections::BTreeSet, path::Path, time::Duration};

use anyhow::{Result, bail};
use model::{
    Event, FairMap, Holder, Printable,
    event::{Body, OomKill},
};

use crate::journal::{Entry, Journal};

/// How far before a kill's warning other events count as leading up to it, and how many runs
/// of alike ones are told.
const LEAD_UP: Duration = Duration::from_mins(15);
const MAX_LEAD_UP: usize = 8;
/// Beyond this many events, the oldest of the most common type are only counted.
const MAX_EVENTS: usize = 1024;

pub fn latest_kill(directory: &Path, target: Option<&str>) -> Result<(Event, OomKill)> {
    let (mut latest, mut others) = (None, BTreeSet::new());
    Journal::new(directory).read(|Entry { event, .. }| {
        if let Body::OomKill(kill) = event.body.clone() {
            if target.is_none_or(|target| matches(&event, target)) {
                latest = Some((event, *kill));
            } else if others.len() < 10 {
                others.extend(event.place());
            }
        }
        Ok(())
    })?;
    match (latest, target) {
        (Some(found), _) => Ok(found),
        (None, Some(target)) if !others.is_empty() => {
            bail!(
                "the journal has no kill in {target}; it has kills in {}",
                Printable(&Vec::from_iter(others).join(", "))
            )
        }
        (None, _) => bail!(
            "the journal at {} has no OOM kill; `nodescope events` lists what it has",
            directory.display()
        ),
    }
}

/// A path matches the cgroups at or below it, and a name matches any part of a path. A pod may
/// go by the start of its name, such as its Deployment's.
fn matches(event: &Event, target: &str) -> bool {
    if let Some(names) = &event.names {
        let (whole, target) = (format!("{names}/"), target.strip_prefix("pod/").unwrap_or(target));
        let begins =
            |name: &str| name.strip_prefix(target).is_some_and(|rest| rest.starts_with(['/', '-']));
        if begins(&whole[names.namespace.len() + 1..]) || (target.contains('/') && begins(&whole)) {
            return true;
        }
    }
    let Some(cgroup) = &event.cgroup else { return false };
    let name = target.trim_matches('/');
    if target.starts_with('/') {
        Path::new(cgroup).starts_with(target)
    } else {
        ["/", ".service/", ".scope/"]
            .iter()
            .any(|end| format!("{cgroup}/").contains(&format!("/{name}{end}")))
    }
}

/// The events, and how many more there were than are held in memory.
pub fn lead_up(directory: &Path, killed: &Event, kill: &OomKill) -> Result<(Vec<Event>, usize)> {
    let update = kill.config_update.as_ref();
    let reach_ns = (kill
        .warned_seconds
        .unwrap_or(0.0)
        .max(update.map_or(0.0, |update| update.seconds_before))
        + LEAD_UP.as_secs_f64())
        * 1e9;
    let during = killed.time.0.saturating_sub(reach_ns as u64)..killed.time.0;
    let is_around = |cgroup: &String| {
        killed
            .cgroup
            .as_ref()
            .is_some_and(|victim| cgroup != "/" && Path::new(victim).starts_with(cgroup))
    };
    let mut before = FairMap::default();
    let mut related = 0;
    Journal::new(directory).read(|Entry { event, .. }| {
        let is_related = event.trace_id == killed.trace_id
            || update.is_some_and(|update| event.trace_id == Some(update.span.trace_id))
            || event
                .names
                .as_ref()
                .zip(killed.names.as_ref())
                .is_some_and(|(own, victim)| own.is_same_pod(victim))
            || event.cgroup.as_ref().is_some_and(is_around);
        if is_related && during.contains(&event.time.0) {
            related += 1;
            // An update is journalled once its trace is known, which can be after what it set off.
            before.insert(Holder::of(event.body.name()), Reverse((event.time, related)), event);
            before.evict_beyond(MAX_EVENTS);
        }
        Ok(())
    })?;
    let left_out = related - before.len();
    let mut before: Vec<_> = before.values().rev().cloned().collect();
    let runs = before.chunk_by(|a, b| a.body.name() == b.body.name()).rev().take(MAX_LEAD_UP);
    let kept: usize = runs.map(<[_]>::len).sum();
    Ok((before.split_off(before.len() - kept), left_out))
}
