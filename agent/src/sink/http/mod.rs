//! The read-only endpoints: `/metrics`, `/healthz`, `/readyz` and `/status`.

mod gate;

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode, body::Bytes, header, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{Semaphore, oneshot, watch},
    time::{sleep, timeout},
};

use self::gate::Credentials;
pub use self::gate::Gate;
use super::prometheus::{self, Format};
use crate::model::{Depth, Loss, Losses, Status};

const MAX_CONNECTIONS: usize = 32;
const MAX_HEADER_BYTES: usize = 16 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a request waits for a new status before it takes the last one.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long the engine may be silent before the agent counts as unhealthy.
const HEALTH_PATIENCE: Duration = Duration::from_secs(10);

const TEXT: &str = "text/plain; charset=utf-8";

/// What the endpoints serve.
pub struct Endpoints {
    /// The last one.
    pub status: watch::Receiver<Arc<Status>>,
    /// Asks for a new status. None is built while nobody is looking.
    pub ask: Box<dyn Fn(Depth) -> oneshot::Receiver<Arc<Status>> + Send + Sync>,
    pub losses: Arc<Losses>,
    pub gate: Gate,
}

pub async fn serve(listener: TcpListener, endpoints: Endpoints) {
    let (endpoints, slots) = (Arc::new(endpoints), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let endpoints = endpoints.clone();
        tokio::spawn(async move {
            let _ = timeout(CONNECTION_TIMEOUT, endpoints.greet(stream)).await;
            drop(slot);
        });
    }
}

impl Endpoints {
    async fn greet(&self, stream: TcpStream) -> Option<()> {
        let credentials = self.gate.credentials();
        let Some(tls) = &credentials.tls else {
            return self.converse(stream, &credentials, false).await;
        };
        let stream = timeout(HEADER_TIMEOUT, tls.accept(stream)).await.ok()?.ok()?;
        let has_certificate = stream.get_ref().1.peer_certificates().is_some();
        self.converse(stream, &credentials, has_certificate).await
    }

    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        credentials: &Credentials,
        has_certificate: bool,
    ) -> Option<()> {
        let service = service_fn(|request: Request<_>| async move {
            let authorization =
                request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
            let is_admitted = credentials.admit(has_certificate, authorization);
            Ok::<_, Infallible>(self.answer(request, is_admitted).await)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .keep_alive(false);
        http.serve_connection(TokioIo::new(stream), service).await.ok()
    }

    async fn answer(
        &self,
        request: Request<impl Sized>,
        is_admitted: bool,
    ) -> Response<Full<Bytes>> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return respond(
                StatusCode::METHOD_NOT_ALLOWED,
                TEXT,
                "only GET and HEAD are allowed\n",
            );
        }
        let is_ready = self.status.borrow().ready;
        match request.uri().path() {
            "/healthz"
                if !is_ready || self.renew(Depth::Pulse, HEALTH_PATIENCE).await.is_some() =>
            {
                respond(StatusCode::OK, TEXT, "ok\n")
            }
            "/healthz" => {
                respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "the engine is not answering\n")
            }
            "/readyz" if is_ready => respond(StatusCode::OK, TEXT, "ready\n"),
            "/readyz" => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "starting\n"),
            "/metrics" | "/status" if !is_admitted => {
                let mut response = respond(
                    StatusCode::UNAUTHORIZED,
                    TEXT,
                    "show a bearer token or a client certificate\n",
                );
                response
                    .headers_mut()
                    .insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
                response
            }
            "/metrics" => {
                let accept =
                    request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
                let format = Format::negotiate(accept.unwrap_or_default());
                let body = prometheus::encode(
                    self.latest(Depth::Figures).await,
                    self.losses.clone(),
                    format,
                );
                respond(StatusCode::OK, format.content_type(), body)
            }
            "/status" => respond(
                StatusCode::OK,
                "application/json",
                self.status_json(&*self.latest(Depth::Whole).await),
            ),
            "/" => {
                respond(StatusCode::OK, TEXT, "nodescope\n/metrics\n/status\n/healthz\n/readyz\n")
            }
            _ => respond(StatusCode::NOT_FOUND, TEXT, "not found; try /metrics\n"),
        }
    }

    async fn renew(&self, depth: Depth, patience: Duration) -> Option<Arc<Status>> {
        timeout(patience, (self.ask)(depth)).await.ok()?.ok()
    }

    async fn latest(&self, depth: Depth) -> Arc<Status> {
        self.renew(depth, PATIENCE).await.unwrap_or_else(|| self.status.borrow().clone())
    }

    fn status_json(&self, status: &Status) -> String {
        let dropped = Loss::ALL.iter().filter(|loss| self.losses.get(**loss) > 0).map(|loss| {
            let (stage, reason) = loss.stage_and_reason();
            json!({"stage": stage, "reason": reason, "count": self.losses.get(*loss)})
        });
        let body =
            StatusBody { version: env!("CARGO_PKG_VERSION"), dropped: dropped.collect(), status };
        serde_json::to_string(&body).expect("a status has only string keys") + "\n"
    }
}

#[derive(serde::Serialize)]
struct StatusBody<'a> {
    version: &'static str,
    dropped: Vec<serde_json::Value>,
    #[serde(flatten)]
    status: &'a Status,
}

fn respond(
    status: StatusCode,
    content_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
}
