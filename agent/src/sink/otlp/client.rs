//! Sends one export request, and classifies its outcome as the OTLP specification requires.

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
use opentelemetry_otlp::{
    Protocol as SdkProtocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use opentelemetry_sdk::{
    Resource,
    trace::{SpanData, SpanExporter as _},
};
use tokio::time::timeout;
use tracing::{Dispatch, field::Field, instrument::WithSubscriber, level_filters::LevelFilter};
use tracing_subscriber::{Layer, layer, prelude::*};

use super::{Options, Protocol};

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);
/// This leaves time for the SDK's own retries. Only the SDK knows how long a gRPC server asked it
/// to wait.
const EXPORT_TIMEOUT: Duration = Duration::from_mins(1);

/// The SDK's error message ends in one of these gRPC codes when a retry cannot help. A broken
/// connection can have one of these codes too, but then the message goes on to give the cause.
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
const RETRYABLE_HTTP_STATUSES: [&str; 4] = ["429", "502", "503", "504"];

pub enum Outcome {
    /// The collector accepted the request, except for `rejected` spans.
    Accepted { rejected: u64 },
    /// The collector refused the request, which must not be retried.
    Refused(String),
    /// The request may be retried after `pause`, which is zero unless the collector asked for one.
    TryAgain { why: String, pause: Duration },
}

pub struct Client {
    exporter: SpanExporter,
    feedback: Arc<Feedback>,
    /// Receives the SDK's log during an export, and passes it to a [`FeedbackLayer`].
    log_subscriber: Dispatch,
}

/// The parts of the collector's response that the SDK's exporter reads, but does not return.
#[derive(Debug, Default)]
struct Feedback {
    rejected: AtomicU64,
    retry_after_seconds: AtomicU64,
}

impl Client {
    /// Must be called within the Tokio runtime.
    pub fn new(options: &Options) -> Result<Self> {
        let feedback = Arc::new(Feedback::default());
        let exporter = match options.protocol {
            Protocol::Grpc => grpc_exporter(options)?,
            Protocol::Http => http_exporter(options, SdkProtocol::HttpBinary, feedback.clone())?,
            Protocol::HttpJson => http_exporter(options, SdkProtocol::HttpJson, feedback.clone())?,
        };
        let log_subscriber = tracing_subscriber::registry()
            .with(LevelFilter::INFO)
            .with(FeedbackLayer(feedback.clone()))
            .into();
        Ok(Self { exporter, feedback, log_subscriber })
    }

    pub async fn export(&mut self, resource: &Resource, spans: Vec<SpanData>) -> Outcome {
        self.exporter.set_resource(resource);
        let export = self.exporter.export(spans).with_subscriber(self.log_subscriber.clone());
        let result = timeout(EXPORT_TIMEOUT + ATTEMPT_TIMEOUT, export).await;

        let pause = Duration::from_secs(self.feedback.retry_after_seconds.swap(0, Relaxed));
        let message = match result {
            Ok(Ok(())) => {
                return Outcome::Accepted { rejected: self.feedback.rejected.swap(0, Relaxed) };
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".into(),
        };

        // The start of the message only names parts of the SDK, which does not help an operator.
        let why = match message.split_once("failed with ") {
            Some((_, cause)) => cause.to_owned(),
            None => message,
        };
        if is_retryable(&why, pause) {
            Outcome::TryAgain { why, pause }
        } else {
            Outcome::Refused(why)
        }
    }
}

fn grpc_exporter(options: &Options) -> Result<SpanExporter> {
    let endpoint = tonic::transport::Endpoint::from_shared(options.endpoint.url(options.protocol))?
        .timeout(ATTEMPT_TIMEOUT)
        .connect_timeout(ATTEMPT_TIMEOUT);
    let channel = match options.tls.clone() {
        Some(tls) => {
            let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
            endpoint.connect_with_connector_lazy(builder.enable_http2().build())
        }
        None => endpoint.connect_lazy(),
    };
    let exporter = SpanExporter::builder()
        .with_tonic()
        .with_protocol(SdkProtocol::Grpc)
        .with_channel(channel)
        .with_timeout(EXPORT_TIMEOUT)
        .build()?;
    Ok(exporter)
}

fn http_exporter(
    options: &Options,
    encoding: SdkProtocol,
    feedback: Arc<Feedback>,
) -> Result<SpanExporter> {
    let inner: Box<dyn HttpClient> = match options.tls.clone() {
        Some(tls) => {
            let builder = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
            let connector: HttpsConnector<HttpConnector> = builder.enable_http1().build();
            Box::new(HyperClient::new(connector, ATTEMPT_TIMEOUT, None))
        }
        None => Box::new(HyperClient::with_default_connector(ATTEMPT_TIMEOUT, None)),
    };
    let exporter = SpanExporter::builder()
        .with_http()
        .with_protocol(encoding)
        .with_endpoint(options.endpoint.url(options.protocol))
        .with_http_client(RetryAfterClient { inner, feedback })
        .build()?;
    Ok(exporter)
}

/// Applies OTLP's rules for retries. The SDK gives the status code only in its error message.
fn is_retryable(message: &str, requested_pause: Duration) -> bool {
    if let Some((_, code)) = message.split_once("gRPC code: ") {
        if code == "ResourceExhausted" {
            // This code may be retried only if the server said when.
            return !requested_pause.is_zero();
        }
        return !GRPC_REFUSALS.contains(&code);
    }
    if let Some((_, code)) = message.split_once("status code: ") {
        return RETRYABLE_HTTP_STATUSES.contains(&code);
    }
    true
}

/// An HTTP client that records `Retry-After`, which can be longer than the SDK is willing to wait.
#[derive(Debug)]
struct RetryAfterClient {
    inner: Box<dyn HttpClient>,
    feedback: Arc<Feedback>,
}

#[async_trait::async_trait]
impl HttpClient for RetryAfterClient {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let response = self.inner.send_bytes(request).await?;
        let seconds = response
            .headers()
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        self.feedback.retry_after_seconds.store(seconds.unwrap_or(0), Relaxed);
        Ok(response)
    }
}

/// Reads the SDK's log, the only place where the SDK reports a partial rejection or the pause that
/// a gRPC server asked for.
struct FeedbackLayer(Arc<Feedback>);

impl<S: tracing::Subscriber> Layer<S> for FeedbackLayer {
    fn on_event(&self, event: &tracing::Event<'_>, _: layer::Context<'_, S>) {
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            let number = || format!("{value:?}").parse::<u64>().unwrap_or(0);
            match field.name() {
                "rejected_spans" => self.0.rejected.store(number(), Relaxed),
                "server_requested_ms" => {
                    self.0.retry_after_seconds.store(number().div_ceil(1000), Relaxed);
                }
                _ => {}
            }
        });
    }
}
