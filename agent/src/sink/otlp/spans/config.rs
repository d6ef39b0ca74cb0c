//! The spans of loads, updates and stale readers.

use std::time::{Duration, SystemTime};

use model::{
    WallTime,
    event::{ConfigLoad, ConfigStale, ConfigUpdate, LoadError, StaleReason, TimedStep},
};
use opentelemetry::trace::SpanId;

use super::{Attributes, Trace, earlier, span_of};

impl Trace {
    pub(super) fn config_load(
        &mut self,
        start: SystemTime,
        load: &ConfigLoad,
        mut attributes: Attributes,
    ) {
        let opened = start + Duration::from_nanos(load.open_ns);
        let end = load.duration_ns.map(|duration| start + Duration::from_nanos(duration));
        attributes
            .number("process.pid", load.pid.map(u64::from))
            .process_names(&load.comm, load.executable.as_deref())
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
        let error = load.error.as_ref().map(LoadError::to_string);
        let root = self.add(
            "config.load",
            load.update.map_or(SpanId::INVALID, span_of),
            whole,
            attributes,
            error.as_deref(),
        );

        let mut attributes = Attributes::default();
        attributes.text("file.path", Some(&load.path));
        // If the file was parsed, the open and the read succeeded.
        let error = if load.parse.is_some() { None } else { error.as_deref() };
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
    pub(super) fn config_update(
        &mut self,
        time: WallTime,
        update: &ConfigUpdate,
        mut attributes: Attributes,
    ) {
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
    pub(super) fn config_stale(
        &mut self,
        time: SystemTime,
        stale: &ConfigStale,
        mut attributes: Attributes,
    ) {
        attributes
            .number("process.pid", Some(stale.pid.into()))
            .process_names(&stale.comm, stale.executable.as_deref())
            .text("file.path", Some(&stale.path));
        let error = match (&stale.error, stale.reason) {
            (Some(error), _) => error.to_string(),
            (None, StaleReason::Subpath) => "subpath".into(),
            (None, StaleReason::NotReloaded) => "not_reloaded".into(),
        };
        self.add(
            "config.stale",
            stale.update.map_or(SpanId::INVALID, span_of),
            (earlier(time, stale.behind_seconds.unwrap_or(0.0)), time),
            attributes,
            Some(&error),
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
}
