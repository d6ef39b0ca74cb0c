//! Events as spans.

use std::time::{Duration, SystemTime};

use opentelemetry::{
    InstrumentationScope,
    trace::{Link, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceState},
};
use opentelemetry_sdk::trace::SpanData;

use super::attributes::Attributes;

use crate::model::{
    Event, TraceId, WallTime,
    event::{
        Body, ClearReason, ConfigLoad, ConfigStale, ConfigUpdate, OomCleared, OomKill, StaleReason,
        TimedStep, UpdateSpan,
    },
};
use crate::sink::terminal;

/// A warning has none of its own: its span is sent when it ends, in a kill or otherwise.
pub fn has_span(event: &Event) -> bool {
    match &event.body {
        Body::OomCleared(cleared) => cleared.reason != ClearReason::Killed,
        Body::ConfigLoad(_) | Body::ConfigUpdate(_) | Body::ConfigStale(_) | Body::OomKill(_) => {
            event.trace_id.is_some()
        }
        _ => false,
    }
}

pub fn of(event: &Event) -> Vec<SpanData> {
    let Some(trace_id) = event.trace_id.filter(|_| has_span(event)) else { return Vec::new() };
    let mut trace = Trace {
        id: trace_id,
        first_span: first_span(trace_id, event.time).wrapping_add(salt(event)),
        spans: Vec::new(),
    };
    let mut attributes = Attributes::default();
    attributes.text("cgroup.path", event.cgroup.as_ref());
    match &event.body {
        Body::ConfigLoad(load) => trace.config_load(event.time.into(), load, attributes),
        Body::ConfigUpdate(update) => trace.config_update(event.time, update, attributes),
        Body::ConfigStale(stale) => trace.config_stale(event.time.into(), stale, attributes),
        Body::OomKill(kill) => {
            trace.oom_incident(event.time.into(), kill, attributes.clone());
            trace.tie_to_update(kill, attributes);
        }
        Body::OomCleared(cleared) => trace.oom_warning(event.time.into(), cleared, attributes),
        _ => {}
    }
    trace.spans
}

fn first_span(trace_id: TraceId, time: WallTime) -> u64 {
    trace_id.0 as u64 ^ time.0
}

/// Tells apart the stale readers of one update, which may be announced at one moment.
fn salt(event: &Event) -> u64 {
    let Body::ConfigStale(stale) = &event.body else { return 0 };
    stale
        .path
        .bytes()
        .fold(stale.pid.into(), |salt: u64, byte| salt.wrapping_mul(257) ^ u64::from(byte))
}

fn span_of(update: UpdateSpan) -> SpanId {
    first_span(update.trace_id, update.time).max(1).into()
}

struct Trace {
    id: TraceId,
    /// Derived from the event, so that a replay sends the same spans and not near-copies.
    first_span: u64,
    spans: Vec<SpanData>,
}

impl Trace {
    fn config_load(&mut self, start: SystemTime, load: &ConfigLoad, mut attributes: Attributes) {
        let opened = start + Duration::from_nanos(load.open_ns);
        let end = load.duration_ns.map(|duration| start + Duration::from_nanos(duration));
        attributes
            .number("process.pid", load.pid.map(u64::from))
            .text("process.executable.name", Some(&load.comm))
            .text("file.path", Some(&load.path))
            .text("config.source", load.source.as_ref())
            .flag("config.path_cut", load.path_cut)
            .bytes("config.bytes", load.bytes)
            .flag("config.still_open", load.still_open)
            .flag("config.torn", load.torn)
            .number("config.reload_lag_ns", load.reload_lag_ns)
            .number("config.misses", (load.misses > 0).then_some(load.misses.into()))
            .list("config.missed_paths", load.missed_paths.iter().cloned());
        let at = |offset_ns: i64| {
            let offset = Duration::from_nanos(offset_ns.unsigned_abs());
            if offset_ns < 0 { start - offset } else { start + offset }
        };
        let times = |step: &TimedStep| {
            (at(step.offset_ns), at(step.offset_ns) + Duration::from_nanos(step.parse.duration_ns))
        };
        let whole = load
            .steps
            .iter()
            .map(times)
            .fold((start, end.unwrap_or(opened)), |a, b| (a.0.min(b.0), a.1.max(b.1)));
        let root = self.add(
            "config.load",
            load.update.map_or(SpanId::INVALID, span_of),
            whole,
            attributes,
            load.error.as_deref(),
        );

        let mut attributes = Attributes::default();
        attributes.text("file.path", Some(&load.path));
        let error = load.error.as_deref().filter(|_| load.parse.is_none());
        if load.source.is_some() {
            // A remote read has its parse inside it.
            let fetched = load.steps.first().map(|step| times(step).0.max(start)).or(end);
            self.add("config.read", root, (start, fetched.unwrap_or(start)), attributes, error);
        } else {
            self.add("config.open", root, (start, opened), attributes.clone(), error);
            if let Some(end) = end.filter(|_| error.is_none()) {
                attributes.bytes("config.bytes", load.bytes);
                self.add("config.read", root, (opened, end), attributes, None);
            }
        }
        for step in &load.steps {
            self.config_step(root, times(step), step);
        }
    }

    /// Each node's is a root of the edit's trace, since no node could know to send a shared one.
    fn config_update(&mut self, time: WallTime, update: &ConfigUpdate, mut attributes: Attributes) {
        attributes
            .text("file.path", Some(&update.path))
            .text("k8s.volume.name", update.volume.as_ref())
            .text("k8s.configmap.name", update.configmap.as_ref())
            .list("config.keys", update.keys.iter().cloned())
            .flag("config.content_unknown", update.content_unknown);
        let start = update.edited.unwrap_or(time).min(time);
        self.add("config.update", SpanId::INVALID, (start.into(), time.into()), attributes, None);
    }

    /// So that the trace of an edit shows whom it did not reach.
    fn config_stale(&mut self, time: SystemTime, stale: &ConfigStale, mut attributes: Attributes) {
        attributes
            .number("process.pid", Some(stale.pid.into()))
            .text("process.executable.name", Some(&stale.comm))
            .text("file.path", Some(&stale.path));
        let error = stale.error.as_deref().unwrap_or(if stale.reason == StaleReason::Subpath {
            "subpath"
        } else {
            "not_reloaded"
        });
        self.add(
            "config.stale",
            stale.update.map_or(SpanId::INVALID, span_of),
            (earlier(time, stale.behind_seconds.unwrap_or(0.0)), time),
            attributes,
            Some(error),
        );
    }

    fn config_step(
        &mut self,
        load: SpanId,
        times: (SystemTime, SystemTime),
        TimedStep { is_reload, parse, .. }: &TimedStep,
    ) {
        let mut attributes = Attributes::default();
        let (name, error) = if *is_reload {
            ("config.reload", "reload_failed")
        } else {
            ("config.parse", "parse_failed")
        };
        attributes
            .text(
                if *is_reload { "code.function.name" } else { "config.parser" },
                Some(&parse.parser),
            )
            .put(format!("{name}.failed"), parse.failed)
            .number(format!("{name}.cpu_ns"), parse.cpu_ns)
            .number("config.parse.line", parse.line.map(u64::from))
            .number("config.parse.column", parse.column.map(u64::from));
        self.add(
            name,
            load,
            times,
            attributes,
            parse.failed.and_then(|failed| failed.then_some(error)),
        );
    }

    fn oom_incident(&mut self, killed: SystemTime, kill: &OomKill, mut attributes: Attributes) {
        let first = kill.victims.first();
        let history = kill
            .history
            .iter()
            .map(|point| format!("-{}s {}", point.seconds_before, point.unreclaimable_bytes));
        for (kind, bytes) in kill.memory.iter().flat_map(|memory| memory.breakdown.kinds()) {
            attributes.bytes(format!("oom.memory.{kind}_bytes"), Some(bytes));
        }
        attributes
            .number("process.pid", first.and_then(|victim| victim.pid).map(u64::from))
            .text("process.executable.name", first.map(|victim| &victim.comm))
            .list(
                "oom.victims",
                kill.victims.iter().map(|victim| terminal::sized(victim).to_string()),
            )
            .number(
                "oom.victim_count",
                Some(kill.victims.len() as u64 + u64::from(kill.more_victims)),
            )
            .number("oom.trigger.pid", kill.trigger.pid.map(u64::from))
            .text("oom.trigger.comm", Some(&kill.trigger.comm))
            .text("oom.trigger.cgroup", kill.trigger.cgroup.as_ref())
            .text("oom.scope", Some(kill.scope.name()))
            .text("oom.limit_cgroup", kill.limit_cgroup.as_ref())
            .bytes("oom.limit_bytes", kill.limit_bytes)
            .text("oom.cause", kill.cause.map(|cause| cause.name()))
            .put("oom.memory.age_seconds", kill.memory.map(|memory| memory.age_seconds))
            .list(
                "oom.largest",
                kill.largest.iter().map(|process| terminal::sized(process).to_string()),
            )
            .list("oom.history", history)
            .number("oom.growth_bytes_per_second", kill.growth_bytes_per_second)
            .number("oom.growing_seconds", kill.growing_seconds)
            .put("oom.warned_seconds", kill.warned_seconds);
        if let Some(update) = &kill.config_update {
            attributes
                .text("oom.config_update.path", Some(&update.path))
                .put("oom.config_update.seconds_before", Some(update.seconds_before))
                .put(
                    "oom.config_update.growth_before_bytes_per_second",
                    update.growth_before_bytes_per_second,
                )
                .put(
                    "oom.config_update.growth_after_bytes_per_second",
                    update.growth_after_bytes_per_second,
                );
        }
        let warned = earlier(killed, kill.warned_seconds.unwrap_or(0.0));
        self.add("oom.incident", SpanId::INVALID, (warned, killed), attributes, Some("oom_kill"));
    }

    /// Links an incident to the update before it, and shows the kill in that update's trace.
    fn tie_to_update(&mut self, kill: &OomKill, mut attributes: Attributes) {
        let Some((update, incident)) = kill.config_update.as_ref().zip(self.spans.last_mut())
        else {
            return;
        };
        let mut other =
            Self { id: update.span.trace_id, first_span: self.first_span, spans: Vec::new() };
        attributes
            .text("process.executable.name", kill.victims.first().map(|victim| &victim.comm))
            .bytes("oom.limit_bytes", kill.limit_bytes)
            .put("oom.config_update.seconds_before", Some(update.seconds_before));
        let times = (incident.start_time.max(update.span.time.into()), incident.end_time);
        other.add("oom.kill", span_of(update.span), times, attributes, Some("oom_kill"));
        incident.links.links.push(Link::with_context(context(other.id, span_of(update.span))));
        other.spans[0].links.links.push(Link::with_context(incident.span_context.clone()));
        self.spans.append(&mut other.spans);
    }

    fn oom_warning(
        &mut self,
        cleared_at: SystemTime,
        cleared: &OomCleared,
        mut attributes: Attributes,
    ) {
        attributes.text("oom.cleared", Some(cleared.reason.name()));
        self.add(
            "oom.warning",
            SpanId::INVALID,
            (earlier(cleared_at, cleared.warned_seconds), cleared_at),
            attributes,
            None,
        );
    }

    fn add(
        &mut self,
        name: &'static str,
        parent: SpanId,
        (start_time, end_time): (SystemTime, SystemTime),
        mut attributes: Attributes,
        error: Option<&str>,
    ) -> SpanId {
        let id = SpanId::from(self.first_span.wrapping_add(self.spans.len() as u64).max(1));
        attributes.text("error.type", error);
        self.spans.push(SpanData {
            span_context: context(self.id, id),
            parent_span_id: parent,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time,
            end_time,
            attributes: attributes.0,
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: error.map_or(Status::Unset, |error| Status::error(error.to_owned())),
            instrumentation_scope: InstrumentationScope::builder("nodescope")
                .with_version(env!("CARGO_PKG_VERSION"))
                .build(),
        });
        id
    }
}

fn context(trace_id: TraceId, id: SpanId) -> SpanContext {
    SpanContext::new(trace_id.0.into(), id, TraceFlags::SAMPLED, false, TraceState::NONE)
}

fn earlier(time: SystemTime, seconds: f64) -> SystemTime {
    Duration::try_from_secs_f64(seconds).ok().and_then(|by| time.checked_sub(by)).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use crate::reference;

    #[test]
    fn the_reference_lists_every_span_and_attribute() {
        let page = reference::page("events.md");
        let rows =
            page.split_once("\n## Spans").unwrap().1.lines().filter(|line| line.starts_with("| `"));
        let listed: BTreeMap<_, BTreeSet<_>> = rows
            .map(reference::quoted)
            .map(|row| (row[0], row[1..].iter().copied().collect()))
            .collect();

        let spans: Vec<_> = reference::examples().iter().flat_map(super::of).collect();
        let mut actual = BTreeMap::<_, BTreeSet<_>>::new();
        for span in &spans {
            actual
                .entry(&*span.name)
                .or_default()
                .extend(span.attributes.iter().map(|pair| pair.key.as_str()));
        }
        assert_eq!(listed, actual);
    }
}
