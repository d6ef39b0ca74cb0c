//! The loop of the engine's thread: read the sources, run the engine, answer queries, and wait.

use std::{
    sync::Arc,
    time::{Instant, SystemTime},
};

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
    worker::{Worker, lock},
};

/// After a snapshot, queries wait this many times as long as it took. No number of scrapes can then
/// keep the engine busy.
const SNAPSHOT_PAUSE_FACTOR: u32 = 4;

pub struct EventLoop<'a> {
    pub live: &'a mut Live,
    pub pipeline: Pipeline,
    pub reloader: Option<Arc<Worker<Reloader>>>,
    pub link: &'a Link,
    pub publisher: &'a watch::Sender<Arc<Status>>,
}

impl EventLoop<'_> {
    /// Runs until the link asks it to stop.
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
                next_snapshot =
                    now + ((now - began) * SNAPSHOT_PAUSE_FACTOR).min(QUERY_TIMEOUT / 2);
            }
            if published_ready != Some(self.live.is_ready()) {
                published_ready = Some(self.live.is_ready());
                self.publish(Depth::Figures);
            }
            let until = self.link.has_queries().then_some(next_snapshot);
            if self.live.wait(self.link.waker(), until) {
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

    fn take_turn(&mut self, at_least: TurnKind) {
        for observation in self.live.read(at_least) {
            let is_tick = matches!(observation, Observation(_, Fact::Tick));
            for request in self.pipeline.observe(observation) {
                requests::carry_out(request, self.live);
            }
            if is_tick {
                *lock(&self.link.last_tick) = Some((Instant::now(), SystemTime::now().into()));
            }
        }
    }

    fn answer(&self, queries: Vec<Query>) {
        let depth = queries.iter().map(|query| query.depth).max().unwrap_or(Depth::Figures);
        let status = self.publish(depth);
        for query in queries {
            // The client may have given up.
            let _ = query.reply.send(status.clone());
        }
    }

    fn publish(&self, depth: Depth) -> Arc<Status> {
        let of_engine = self.pipeline.status(depth);
        let status = Arc::new(Status {
            ready: self.live.is_ready(),
            probes: self.live.probes(),
            ..of_engine
        });
        self.publisher.send_replace(status.clone());
        status
    }
}
