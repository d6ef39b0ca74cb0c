//! Exporting spans over OTLP.
//!
//! The SDK's tracer and batch processor are not used: they tie all spans to one resource, and
//! hide what they drop. Here each workload is a service of its own, and every loss is counted.

mod attributes;
mod client;
mod endpoint;
mod origin;
mod queue;
mod spans;
#[cfg(test)]
mod tests;

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use model::{Event, Loss, Losses};
use opentelemetry_sdk::Resource;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use self::{
    client::{Client, Outcome},
    origin::Origin,
    queue::Queue,
};
pub use self::{
    endpoint::{Endpoint, Protocol},
    origin::ResourceAttributes,
};
use super::lines::{Flushed, WhenFull};

const MAX_ASKED_PAUSE: Duration = Duration::from_secs(300);
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// How long events gather after an export, so that a busy node sends few requests.
const LINGER: Duration = Duration::from_millis(200);

pub struct Options {
    pub endpoint: Endpoint,
    pub protocol: Protocol,
    /// For an `https` endpoint.
    pub tls: Option<rustls::ClientConfig>,
    /// A service name for every span, in place of the workloads' own.
    pub service: Option<String>,
    pub host: Option<String>,
    pub resource: ResourceAttributes,
}

impl Options {
    fn refused(&self, why: &str) -> String {
        let Self { endpoint, protocol, .. } = self;
        format!(
            "{endpoint} refuses spans: {why}; check the path, the protocol ({protocol}) and OTEL_EXPORTER_OTLP_HEADERS"
        )
    }

    fn unreachable(&self, why: &str) -> String {
        let Self { endpoint, protocol, .. } = self;
        format!(
            "cannot send spans to {endpoint}: {why}; check that a collector listens there for OTLP over {protocol}"
        )
    }
}

/// Sends a request with no span in it. An error gives the cause and the next step.
pub async fn check_collector(options: &Options) -> Result<(), String> {
    const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
    let mut client = Client::new(options).map_err(|error| options.refused(&error.to_string()))?;
    match timeout(REQUEST_TIMEOUT, client.export(&Resource::builder_empty().build(), Vec::new()))
        .await
    {
        Ok(Outcome::Taken { .. }) => Ok(()),
        Ok(Outcome::Refused(why)) => Err(options.refused(&why)),
        Ok(Outcome::TryAgain { why, .. }) => Err(options.unreachable(&why)),
        Err(_) => Err(options.unreachable("no answer")),
    }
}

/// The sending end. Dropping it lets the exporter finish.
pub struct Spans {
    queue: Arc<Queue>,
    when_full: WhenFull,
}

impl Spans {
    /// Must be called within the runtime.
    pub fn start(
        options: Options,
        when_full: WhenFull,
        losses: Arc<Losses>,
    ) -> Result<(Self, Flushed)> {
        let client = Client::new(&options)?;
        let queue = Arc::new(Queue::new(losses));
        let (done, flushed) = oneshot::channel();
        let exporter = Exporter {
            client,
            queue: queue.clone(),
            options,
            when_full,
            backoff: None,
            is_refused: false,
        };
        tokio::spawn(async move {
            exporter.run().await;
            let _ = done.send(());
        });
        Ok((Self { queue, when_full }, flushed))
    }

    pub fn send(&self, event: &Event) {
        if spans::has_span(event) {
            self.queue.push(event.clone(), self.when_full);
        }
    }
}

impl Drop for Spans {
    fn drop(&mut self) {
        self.queue.close();
    }
}

struct Exporter {
    client: Client,
    queue: Arc<Queue>,
    options: Options,
    when_full: WhenFull,
    /// `None` while the collector answers.
    backoff: Option<Duration>,
    is_refused: bool,
}

impl Exporter {
    async fn run(mut self) {
        while let Some(mut batch) = self.queue.next_batch().await {
            let mut pause = if batch.len() == queue::BATCH { Duration::ZERO } else { LINGER };
            while let Some(origin) = batch.first().map(Origin::of) {
                let mut events: Vec<_> =
                    batch.extract_if(.., |event| Origin::of(event) == origin).collect();
                if let Some(wait) = self.export(origin, &events).await {
                    events.append(&mut batch);
                    self.queue.put_back(events);
                    pause = wait;
                }
            }
            tokio::select! {
            () = sleep(pause) => {}
            () = self.queue.closed() => {}
            }
        }
    }

    /// Returns how long to wait, if they are to be sent again.
    async fn export(&mut self, mut origin: Origin, events: &[Event]) -> Option<Duration> {
        origin.service = self.options.service.clone().unwrap_or(origin.service);
        let (resource, spans) = (
            origin.resource(self.options.host.as_deref(), &self.options.resource),
            events.iter().flat_map(spans::of).collect(),
        );

        match self.client.export(&resource, spans).await {
            Outcome::Taken { rejected } => {
                self.queue.losses.add(Loss::SpansRejected, rejected);
                if self.backoff.take().is_some() | std::mem::take(&mut self.is_refused) {
                    tracing::info!("the collector takes spans again");
                }
                None
            }
            Outcome::Refused(why) => {
                self.queue.losses.add(Loss::SpansExportFailed, events.len() as u64);
                if !std::mem::replace(&mut self.is_refused, true) {
                    tracing::warn!("{}", self.options.refused(&why));
                }
                None
            }
            Outcome::TryAgain { why, pause } => {
                if self.backoff.is_none() {
                    tracing::warn!("{}", self.options.unreachable(&why));
                }
                if self.when_full == WhenFull::Wait {
                    // A replay has failed, and should not wait for the collector to come back.
                    self.queue.close();
                }
                let backoff = *self.backoff.insert(
                    self.backoff.map_or(MIN_BACKOFF, |backoff| MAX_BACKOFF.min(backoff * 2)),
                );
                // Every node loses the collector at once, and must not come back at once.
                let jitter = 0.5 + (RandomState::new().hash_one(0) % 500) as f64 / 1000.0;
                Some(backoff.mul_f64(jitter).max(pause.min(MAX_ASKED_PAUSE)))
            }
        }
    }
}
