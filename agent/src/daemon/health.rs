//! Tells how the agent is, whatever has become of the engine's thread.

use std::{sync::Arc, time::Duration};

use model::{Depth, Loss, Status};
use tokio::{sync::watch, time::timeout};

use super::link::{Link, QUERY_TIMEOUT};
use crate::{sink::http::Subject, worker::lock};

/// How long the engine may go without a tick before the agent counts as unhealthy.
pub const MAX_SILENCE: Duration = Duration::from_secs(10);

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

impl Subject for Health {
    fn is_ready(&self) -> bool {
        self.published.borrow().ready
    }

    /// Until the agent is ready it counts as healthy, because the start has a deadline of its own.
    fn is_healthy(&self) -> bool {
        !self.is_ready()
            || lock(&self.link.last_tick).is_some_and(|(at, _)| at.elapsed() < MAX_SILENCE)
    }

    async fn status(&self, depth: Depth) -> Status {
        // The scrapes that show a stopped engine must not time out by waiting for it.
        let wait = if self.is_healthy() { QUERY_TIMEOUT } else { Duration::ZERO };
        let of_engine = match timeout(wait, self.link.ask_for_status(depth)).await {
            Ok(Ok(new)) => new,
            _ => self.published.borrow().clone(),
        };
        let programs =
            self.link.programs.get().map(|programs| programs.costs()).unwrap_or_default();
        let skipped = programs.iter().map(|program| program.skipped_runs).sum();
        self.link.workers.losses.raise_to(Loss::RunSkipped, skipped);
        Status {
            programs,
            workers: self.link.workers.statuses(),
            last_tick: lock(&self.link.last_tick).map(|(_, time)| time),
            ..Status::clone(&of_engine)
        }
    }
}
