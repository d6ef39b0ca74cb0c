//! The engine, with the sinks that its input and its events go to.

use std::{fs::File, io, io::Write, path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use engine::Engine;
use model::{Bytes, Depth, Event, Loss, Losses, Observation, Request, Status};
use report::{
    digest::{Recent, StormSuppressor},
    terminal,
};

use crate::{
    net::kubernetes::Api,
    sink::{
        journal::Journal,
        lines::{Destination, Flushed, Lines, WhenFull},
        otlp,
        otlp::Spans,
        pod_events::PodEvents,
        recording::Recorder,
    },
    worker::Workers,
};

pub struct Pipeline {
    engine: Engine,
    recorder: Option<Recorder>,
    journal: Option<Lines>,
    json: Option<Lines>,
    readable: Option<(Lines, StormSuppressor)>,
    recent: Recent,
    spans: Option<Spans>,
    pod_events: Option<PodEvents>,
    when_full: WhenFull,
    flushed: Vec<Flushed>,
    pub workers: Workers,
    pub losses: Arc<Losses>,
}

/// Waits for the sinks of a closed pipeline.
pub struct Draining(Vec<Flushed>);

impl Draining {
    pub async fn finished(self) {
        for flushed in self.0 {
            let _ = flushed.await;
        }
    }
}

impl Pipeline {
    pub fn new(when_full: WhenFull, workers: Workers) -> Self {
        Self {
            engine: Engine::default(),
            recorder: None,
            journal: None,
            json: None,
            readable: None,
            recent: Recent::default(),
            spans: None,
            pod_events: None,
            when_full,
            flushed: Vec::new(),
            losses: workers.losses.clone(),
            workers,
        }
    }

    pub fn write_json(&mut self, path: Option<&Path>) -> Result<()> {
        let Some(path) = path else { return Ok(()) };
        self.json = Some(if is_stdout(Some(path)) {
            self.lines("events", "standard output", io::stdout())
        } else {
            let file = File::options().create(true).append(true).open(path);
            let file = file.map_err(|error| cannot_write(path, &error, "--events"))?;
            self.lines("events", &path.display().to_string(), file)
        });
        Ok(())
    }

    pub fn keep_journal(&mut self, journal: Journal) {
        let (queue_full, write_failed) = (Loss::JournalQueueFull, Loss::JournalWriteFailed);
        let to = Destination {
            worker: "journal",
            name: "the journal".into(),
            output: Box::new(journal),
            queue_full,
            write_failed,
        };
        self.journal = Some(self.keep(Lines::start(to, self.when_full, &self.workers)));
    }

    pub fn write_readable(&mut self, output: impl Write + Send + 'static) {
        self.readable =
            Some((self.lines("terminal", "the terminal", output), StormSuppressor::default()));
    }

    pub fn send_spans(&mut self, options: otlp::Options) -> Result<()> {
        let started = Spans::start(options, self.when_full, self.losses.clone())?;
        self.spans = Some(self.keep(started));
        Ok(())
    }

    pub fn post_pod_events(&mut self, api: Api) {
        self.pod_events = Some(self.keep(PodEvents::start(api, self.losses.clone())));
    }

    pub fn record(&mut self, path: &Path, max_size: Bytes) -> Result<()> {
        let created = Recorder::create(path, max_size, &self.workers);
        self.recorder =
            Some(self.keep(created.map_err(|error| cannot_write(path, &error, "--record"))?));
        Ok(())
    }

    fn lines(
        &mut self,
        worker: &'static str,
        name: &str,
        output: impl Write + Send + 'static,
    ) -> Lines {
        let (queue_full, write_failed) = (Loss::EventsQueueFull, Loss::EventsWriteFailed);
        let to = Destination {
            worker,
            name: name.into(),
            output: Box::new(output),
            queue_full,
            write_failed,
        };
        self.keep(Lines::start(to, self.when_full, &self.workers))
    }

    fn keep<T>(&mut self, (sink, flushed): (T, Flushed)) -> T {
        self.flushed.push(flushed);
        sink
    }

    /// Returns what the engine wants done.
    pub fn observe(&mut self, observation: Observation) -> Vec<Request> {
        if let Some(recorder) = &mut self.recorder {
            recorder.record(&observation);
        }
        let effects = self.engine.observe(observation);
        for loss in effects.losses {
            self.losses.add(loss, 1);
        }
        for event in &effects.events {
            self.publish(event);
        }
        effects.requests
    }

    fn publish(&mut self, event: &Event) {
        let holder = event.holder();
        let json = || serde_json::to_vec(event).expect("events have only string keys");
        if let Some(lines) = &self.json {
            lines.send(holder, json());
        }
        if let Some(journal) = &self.journal
            && event.body.event_type().is_journaled()
        {
            journal.send(holder, json());
        }
        self.recent.note(event);
        if let Some((readable, storms)) = &mut self.readable
            && !storms.absorbs(event)
        {
            readable.send(holder, terminal::line(event).into());
        }
        if let Some(spans) = &self.spans {
            spans.send(event);
        }
        if let Some(pod_events) = &mut self.pod_events {
            pod_events.send(event);
        }
    }

    /// The engine's part of it.
    pub fn status(&self, depth: Depth) -> Status {
        let recent_events = if depth == Depth::Whole { self.recent.events() } else { Vec::new() };
        Status { snapshot: self.engine.snapshot(depth).into(), recent_events, ..Status::default() }
    }

    pub fn close(self) -> Draining {
        Draining(self.flushed)
    }
}

fn cannot_write(path: &Path, error: &io::Error, flag: &str) -> anyhow::Error {
    anyhow!(
        "cannot write {}: {error}; give {flag} a file in a directory that you can write to",
        path.display()
    )
}

pub fn is_stdout(path: Option<&Path>) -> bool {
    path == Some(Path::new("-"))
}
