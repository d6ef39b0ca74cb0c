//! Exporting spans over OTLP.
//!
//! The SDK's tracer and batch processor are not used: they tie all spans to one resource, and
//! hide what they drop. Here each workload is a service of its own, and every loss is counted.

mod attributes;
mod endpoint;
mod origin;
mod queue;
mod spans;

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::trace::SpanExporter as _;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

pub use self::endpoint::{Endpoint, Protocol};
use self::{origin::Origin, queue::Queue};
use super::lines::{Flushed, WhenFull};
use crate::model::{Event, Loss, Losses};

/// A backstop. The exporter has a timeout and retries of its own, which end well before this.
const EXPORT_TIMEOUT: Duration = Duration::from_secs(60);
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(15);
/// How long events gather after an export, so that a busy node sends few requests.
const LINGER: Duration = Duration::from_millis(200);

pub struct Options {
    pub endpoint: Endpoint,
    pub protocol: Protocol,
    /// A service name for every span, in place of the workloads' own.
    pub service: Option<String>,
    pub host: Option<String>,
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
        let url = options.endpoint.url(options.protocol);
        let exporter = match options.protocol {
            Protocol::Grpc => SpanExporter::builder()
                .with_tonic()
                .with_protocol(opentelemetry_otlp::Protocol::Grpc)
                .with_endpoint(&url)
                .build(),
            Protocol::Http => SpanExporter::builder()
                .with_http()
                .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
                .with_endpoint(&url)
                .build(),
        }?;
        let queue = Arc::new(Queue::new(losses));
        let (done, flushed) = oneshot::channel();
        let exporter =
            Exporter { exporter, queue: queue.clone(), options, when_full, backoff: None };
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
    exporter: SpanExporter,
    queue: Arc<Queue>,
    options: Options,
    when_full: WhenFull,
    /// `None` while the collector answers.
    backoff: Option<Duration>,
}

impl Exporter {
    async fn run(mut self) {
        while let Some(mut batch) = self.queue.next_batch().await {
            let is_backlog = batch.len() == queue::BATCH;
            while let Some(origin) = batch.first().map(Origin::of) {
                let events: Vec<_> =
                    batch.extract_if(.., |event| Origin::of(event) == origin).collect();
                match self.export(origin, &events).await {
                    Ok(()) if self.backoff.take().is_some() => {
                        tracing::info!("the collector answers again")
                    }
                    Ok(()) => {}
                    Err(error) => self.failed(&error, events.into_iter().chain(batch.drain(..))),
                }
            }
            if !self.queue.is_closed() && (self.backoff.is_some() || !is_backlog) {
                sleep(self.backoff.unwrap_or(LINGER)).await;
            }
        }
    }

    async fn export(&mut self, mut origin: Origin, events: &[Event]) -> Result<()> {
        origin.service = self.options.service.clone().unwrap_or(origin.service);
        self.exporter.set_resource(&origin.resource(self.options.host.as_deref()));
        let export = self.exporter.export(events.iter().flat_map(spans::of).collect());
        Ok(timeout(EXPORT_TIMEOUT, export).await.map_err(|_| anyhow!("no answer"))??)
    }

    /// Incidents wait for another try; loads are given up.
    fn failed(&mut self, error: &anyhow::Error, events: impl Iterator<Item = Event>) {
        if self.backoff.is_none() {
            let (endpoint, protocol) = (&self.options.endpoint, self.options.protocol);
            tracing::warn!(
                "cannot send spans to {endpoint}: {error}; check that a collector listens there for OTLP over {protocol}"
            );
        }
        self.backoff =
            Some(self.backoff.map_or(MIN_BACKOFF, |backoff| MAX_BACKOFF.min(backoff * 2)));
        if self.when_full == WhenFull::Wait {
            // A replay has failed, and should not wait for the collector to come back.
            self.queue.close();
        }
        for event in events {
            if event.body.is_rare() && !self.queue.is_closed() {
                self.queue.push(event, WhenFull::Drop);
            } else {
                self.queue.losses.add(Loss::SpansExportFailed, 1);
            }
        }
    }
}
