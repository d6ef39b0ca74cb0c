//! The loop of the engine's thread: read the sources, run the engine, answer queries, and wait.

use std::sync::Arc;

use model::{Depth, Fact, Loss, Moment, Observation, Status};
use tokio::sync::watch;

use super::{
    link::{Link, QUERY_TIMEOUT, Query},
    pipeline::{Draining, Pipeline},
    reload::Reloader,
    requests,
};
use crate::{
    linux::clock,
    source::{TurnKind, live::Live},
    worker::Worker,
};

/// After a snapshot, the next queries wait for this multiple of the time that the snapshot took.
/// Frequent scrapes therefore cannot keep the engine busy.
const SNAPSHOT_PAUSE_FACTOR: u32 = 4;

/// The state of the engine's thread.
pub struct EventLoop<'a> {
    pub live: &'a mut Live,
    pub pipeline: Pipeline,
    pub reloader: Option<Arc<Worker<Reloader>>>,
    pub link: &'a Link,
    pub publisher: &'a watch::Sender<Arc<Status>>,
}

impl EventLoop<'_> {
    /// Runs until another thread requests a stop through the link.
    pub fn run(mut self) -> Draining {
        let mut next_snapshot = Moment(0);
        let mut published_ready = None;
        while !self.link.is_stopping() {
            self.apply_new_filters();

            let began = clock::now();
            let queries =
                if began >= next_snapshot { self.link.take_queries() } else { Vec::new() };
            if queries.is_empty() {
                self.take_turn(TurnKind::Records);
            } else {
                self.take_turn(TurnKind::Refresh);
                self.answer(queries);
                let now = clock::now();
                let pause = (now - began) * SNAPSHOT_PAUSE_FACTOR;
                next_snapshot = now + pause.min(QUERY_TIMEOUT / 2);
            }

            let is_ready = self.live.is_ready();
            if published_ready != Some(is_ready) {
                published_ready = Some(is_ready);
                self.publish(Depth::Metrics);
            }

            let until = if self.link.has_queries() { Some(next_snapshot) } else { None };
            let was_woken = self.live.wait(self.link.waker(), until);
            if was_woken {
                self.link.reset_waker();
            }
        }

        for observation in self.live.read(TurnKind::Last) {
            self.pipeline.observe(observation);
        }
        self.pipeline.close()
    }

    fn apply_new_filters(&mut self) {
        let Some(reloader) = &self.reloader else { return };
        for filter in reloader.answers() {
            match self.live.sources.config.set_filter(&filter) {
                Ok(()) => tracing::info!("reloaded the filters"),
                Err(error) => {
                    tracing::warn!("cannot install the new filters: {error:#}; restart nodescope");
                    self.pipeline.losses.add(Loss::SettingsRefused, 1);
                }
            }
        }
    }

    /// Reads the sources once, and carries out what the engine requests in response.
    fn take_turn(&mut self, at_least: TurnKind) {
        for observation in self.live.read(at_least) {
            let is_tick = matches!(observation, Observation(_, Fact::Tick));
            for request in self.pipeline.observe(observation) {
                requests::carry_out(request, self.live);
            }
            if is_tick {
                self.link.record_tick();
            }
        }
    }

    /// Answers all the queries with one status, which has as much detail as any of them needs.
    fn answer(&self, queries: Vec<Query>) {
        let depth = queries.iter().map(|query| query.depth).max().unwrap_or(Depth::Metrics);
        let status = self.publish(depth);
        for query in queries {
            // The client may have timed out.
            let _ = query.reply.send(status.clone());
        }
    }

    /// Builds a new status, and makes it the one that the other threads see.
    fn publish(&self, depth: Depth) -> Arc<Status> {
        let engine_status = self.pipeline.status(depth);
        let status = Arc::new(Status {
            ready: self.live.is_ready(),
            probes: self.live.probes(),
            ..engine_status
        });
        self.publisher.send_replace(status.clone());
        status
    }
}
