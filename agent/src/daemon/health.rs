//! Reports the agent's health and status, even when the engine's thread hangs.

use std::{sync::Arc, time::Duration};

use model::{Depth, Loss, Status};
use tokio::{sync::watch, time::timeout};

use super::link::{Link, QUERY_TIMEOUT};
use crate::sink::http::StatusSource;

/// How long the engine may go without a tick before the agent counts as unhealthy.
pub const TICK_TIMEOUT: Duration = Duration::from_secs(10);

/// A handle that any thread can use to check on the daemon.
#[derive(Clone)]
pub struct Health {
    /// The last status that the engine's thread has published.
    published: watch::Receiver<Arc<Status>>,
    link: Arc<Link>,
}

impl Health {
    pub(super) fn new(published: watch::Receiver<Arc<Status>>, link: Arc<Link>) -> Self {
        Self { published, link }
    }
}

impl StatusSource for Health {
    fn is_ready(&self) -> bool {
        self.published.borrow().ready
    }

    /// An agent that is still starting counts as healthy, because `--start-timeout` covers that
    /// phase.
    fn is_healthy(&self) -> bool {
        !self.is_ready()
            || self.link.last_tick().is_some_and(|tick| tick.instant.elapsed() < TICK_TIMEOUT)
    }

    async fn status(&self, depth: Depth) -> Status {
        // A scrape must not wait for an engine that hangs. It could time out, and then nobody would
        // see the metrics that show the hang.
        let wait = if self.is_healthy() { QUERY_TIMEOUT } else { Duration::ZERO };
        let engine_status = match timeout(wait, self.link.request_status(depth)).await {
            Ok(Ok(fresh)) => fresh,
            _ => self.published.borrow().clone(),
        };

        let programs =
            self.link.programs.get().map(|programs| programs.costs()).unwrap_or_default();
        let skipped = programs.iter().map(|program| program.skipped_runs).sum();
        self.link.workers.losses.raise_to(Loss::RunSkipped, skipped);

        Status {
            programs,
            workers: self.link.workers.statuses(),
            last_tick: self.link.last_tick().map(|tick| tick.wall_time),
            ..Status::clone(&engine_status)
        }
    }
}
