//! Says what ran, and where.

use model::Event;

use crate::phrases::duration;

const MAX_EARLIER_DEATHS: usize = 5;

pub fn describe(event: &Event, before: &[Event]) -> Vec<(&'static str, String)> {
    let names = event.names.as_ref();
    let facts = [
        ("Namespace", names.map(|names| names.namespace.clone())),
        ("Owner", event.owner.as_ref().map(ToString::to_string)),
        ("Pod", names.map(|names| names.pod.clone())),
        ("Container", names.and_then(|names| names.container.clone())),
        ("Cgroup", if names.is_none() { event.cgroup.clone() } else { None }),
        ("Image", event.image.clone()),
        ("Revision", event.revision.clone()),
        ("Node", event.node.clone()),
        ("Earlier deaths", earlier_deaths(event, before)),
        ("Trace", event.trace_id.map(|id| id.to_string())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// The latest come first.
fn earlier_deaths(event: &Event, before: &[Event]) -> Option<String> {
    let deaths = before.iter().rev().filter(|earlier| earlier.body.death().is_some());
    let mut ages = deaths.map(|death| duration(event.time.since(death.time).as_secs_f64()));
    let listed: Vec<_> = ages.by_ref().take(MAX_EARLIER_DEATHS).collect();
    let more = match ages.count() {
        0 => String::new(),
        count => format!(", and {count} more"),
    };
    (!listed.is_empty()).then(|| format!("{} before{more}", listed.join(", ")))
}
