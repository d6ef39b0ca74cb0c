//! One export, and what the OTLP specification says to do about its outcome.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use hyper::{Request, Response, body::Bytes, header};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use opentelemetry_http::{HttpClient, HttpError, hyper::HyperClient};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    trace::{SpanData, SpanExporter as _},
};
use tokio::time::timeout;
use tracing::{Dispatch, field::Field, instrument::WithSubscriber, level_filters::LevelFilter};
use tracing_subscriber::{Layer, layer, prelude::*};

use super::{Options, Protocol};

const ATTEMPT: Duration = Duration::from_secs(10);
/// Room for the exporter's own retries, which alone know how long a gRPC server asked it to wait.
const EXPORT: Duration = Duration::from_secs(60);

/// What the exporter's message ends in when trying again cannot help. A broken connection can have
/// one of these codes too, but then its cause follows.
const GRPC_REFUSALS: [&str; 9] = [
    "Internal",
    "Unknown",
    "InvalidArgument",
    "NotFound",
    "AlreadyExists",
    "PermissionDenied",
    "Unauthenticated",
    "FailedPrecondition",
    "Unimplemented",
];
const HTTP_RETRIES: [&str; 4] = ["429", "502", "503", "504"];

pub enum Outcome {
    /// All but this many spans were taken.
    Taken { rejected: u64 },
    /// Sending them again would be wrong.
    Refused(String),
    /// Not before `pause`, which the collector may have asked for.
    TryAgain { why: String, pause: Duration },
}

pub struct Client {
    exporter: SpanExporter,
    heard: Arc<Heard>,
    listener: Dispatch,
}

/// What the exporter learns and does not return.
#[derive(Debug, Default)]
struct Heard {
    rejected: AtomicU64,
    retry_after_seconds: AtomicU64,
}

impl Client {
    /// Must be called within the runtime.
    pub fn new(Options { endpoint, protocol, tls, .. }: &Options) -> Result<Self> {
        let (url, heard) = (endpoint.url(*protocol), Arc::<Heard>::default());
        let secure =
            tls.clone().map(|tls| HttpsConnectorBuilder::new().with_tls_config(tls).https_only());
        let exporter = match protocol {
            Protocol::Grpc => {
                let channel = tonic::transport::Endpoint::from_shared(url.clone())?
                    .timeout(ATTEMPT)
                    .connect_timeout(ATTEMPT);
                let channel = match secure {
                    Some(secure) => {
                        channel.connect_with_connector_lazy(secure.enable_http2().build())
                    }
                    None => channel.connect_lazy(),
                };
                SpanExporter::builder()
                    .with_tonic()
                    .with_protocol(opentelemetry_otlp::Protocol::Grpc)
                    .with_channel(channel)
                    .with_timeout(EXPORT)
                    .build()
            }
            Protocol::Http | Protocol::HttpJson => {
                let client: Box<dyn HttpClient> = match secure {
                    Some(secure) => Box::new(HyperClient::<HttpsConnector<HttpConnector>>::new(
                        secure.enable_http1().build(),
                        ATTEMPT,
                        None,
                    )),
                    None => Box::new(HyperClient::with_default_connector(ATTEMPT, None)),
                };
                let encoding = match protocol {
                    Protocol::HttpJson => opentelemetry_otlp::Protocol::HttpJson,
                    _ => opentelemetry_otlp::Protocol::HttpBinary,
                };
                SpanExporter::builder()
                    .with_http()
                    .with_protocol(encoding)
                    .with_endpoint(url)
                    .with_http_client(Listening(client, heard.clone()))
                    .build()
            }
        }?;
        let listener = tracing_subscriber::registry()
            .with(LevelFilter::INFO)
            .with(Overhearing(heard.clone()))
            .into();
        Ok(Self { exporter, heard, listener })
    }

    pub async fn export(&mut self, resource: &Resource, spans: Vec<SpanData>) -> Outcome {
        self.exporter.set_resource(resource);
        let export = timeout(
            EXPORT + ATTEMPT,
            self.exporter.export(spans).with_subscriber(self.listener.clone()),
        )
        .await;
        let pause = Duration::from_secs(self.heard.retry_after_seconds.swap(0, Relaxed));
        let why = match export {
            Ok(Ok(())) => return Outcome::Taken { rejected: self.heard.rejected.swap(0, Relaxed) },
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".into(),
        };
        // The start of the message names only the exporter's own parts.
        let why = why.split_once("failed with ").map_or(&*why, |(_, cause)| cause).to_owned();
        let is_final = match (why.split_once("gRPC code: "), why.split_once("status code: ")) {
            (Some((_, "ResourceExhausted")), _) => pause.is_zero(),
            (Some((_, code)), _) => GRPC_REFUSALS.contains(&code),
            (_, Some((_, code))) => !HTTP_RETRIES.contains(&code),
            _ => false,
        };
        if is_final { Outcome::Refused(why) } else { Outcome::TryAgain { why, pause } }
    }
}

/// Notes `Retry-After`, which can be longer than the exporter is willing to wait.
#[derive(Debug)]
struct Listening(Box<dyn HttpClient>, Arc<Heard>);

#[async_trait::async_trait]
impl HttpClient for Listening {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = self.0.send_bytes(request).await?;
        let seconds = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        self.1.retry_after_seconds.store(seconds.unwrap_or(0), Relaxed);
        Ok(response)
    }
}

/// The exporter tells of a partial rejection, and of a gRPC server's wish for a pause, only in its log.
struct Overhearing(Arc<Heard>);

impl<S: tracing::Subscriber> Layer<S> for Overhearing {
    fn on_event(&self, event: &tracing::Event<'_>, _: layer::Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let number = || format!("{value:?}").parse::<u64>().unwrap_or(0);
            match field.name() {
                "rejected_spans" => self.0.rejected.store(number(), Relaxed),
                "server_requested_ms" => {
                    self.0.retry_after_seconds.store(number().div_ceil(1000), Relaxed)
                }
                _ => {}
            }
        });
    }
}
