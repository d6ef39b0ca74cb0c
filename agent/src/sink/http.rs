//! The read-only endpoints: `/metrics`, `/healthz`, `/readyz` and `/status`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode, body::Bytes, header, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    time::{sleep, timeout},
};

use super::prometheus::{self, Format};
use crate::model::{Loss, Losses, Status};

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
    pub status: watch::Receiver<Arc<Status>>,
    /// Asks for a new status. None is built while nobody is looking.
    pub refresh: Box<dyn Fn() + Send + Sync>,
    pub losses: Arc<Losses>,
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
            let service =
                service_fn(async |request| Ok::<_, Infallible>(endpoints.answer(request).await));
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .max_buf_size(MAX_HEADER_BYTES)
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            let _ = timeout(CONNECTION_TIMEOUT, connection).await;
            drop(slot);
        });
    }
}

impl Endpoints {
    async fn answer(&self, request: Request<impl Sized>) -> Response<Full<Bytes>> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return respond(
                StatusCode::METHOD_NOT_ALLOWED,
                TEXT,
                "only GET and HEAD are allowed\n",
            );
        }
        let is_ready = self.status.borrow().ready;
        match request.uri().path() {
            "/healthz" if !is_ready || self.renew(HEALTH_PATIENCE).await => {
                respond(StatusCode::OK, TEXT, "ok\n")
            }
            "/healthz" => {
                respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "the engine is not answering\n")
            }
            "/readyz" if is_ready => respond(StatusCode::OK, TEXT, "ready\n"),
            "/readyz" => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "starting\n"),
            "/metrics" => {
                let accept =
                    request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
                let format = Format::negotiate(accept.unwrap_or_default());
                let body = prometheus::encode(self.latest().await, self.losses.clone(), format);
                respond(StatusCode::OK, format.content_type(), body)
            }
            "/status" => {
                respond(StatusCode::OK, "application/json", self.status_json(&*self.latest().await))
            }
            "/" => {
                respond(StatusCode::OK, TEXT, "nodescope\n/metrics\n/status\n/healthz\n/readyz\n")
            }
            _ => respond(StatusCode::NOT_FOUND, TEXT, "not found; try /metrics\n"),
        }
    }

    async fn renew(&self, patience: Duration) -> bool {
        let mut status = self.status.clone();
        status.mark_unchanged();
        (self.refresh)();
        matches!(timeout(patience, status.changed()).await, Ok(Ok(())))
    }

    async fn latest(&self) -> Arc<Status> {
        self.renew(PATIENCE).await;
        self.status.borrow().clone()
    }

    fn status_json(&self, status: &Status) -> String {
        let dropped = Loss::ALL.iter().filter(|loss| self.losses.get(**loss) > 0).map(|loss| {
            let (stage, reason) = loss.stage_and_reason();
            json!({"stage": stage, "reason": reason, "count": self.losses.get(*loss)})
        });
        let mut body = json!(status);
        body["version"] = env!("CARGO_PKG_VERSION").into();
        body["dropped"] = dropped.collect();
        body.to_string() + "\n"
    }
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
