//! The read-only endpoints: `/metrics`, `/healthz`, `/readyz` and `/status`.

mod bodies;
mod gate;

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::Duration,
};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode, body::Bytes, header, server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use model::{Depth, Loss, Losses, Status};
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};

pub use self::gate::{Authenticator, CredentialFiles};
use self::{
    bodies::{Bodies, Cutoff, Kind},
    gate::{Client, Credentials, Refusal},
};
use super::{prometheus, prometheus::Format};

const MAX_CONNECTIONS: usize = 128;
/// How many connections may download `/metrics` or `/status` at once. The other connections are
/// reserved for the health checks, so that slow clients cannot get the agent restarted.
const MAX_DOWNLOADS: usize = 96;
const MAX_HEADER_BYTES: usize = 16 << 10;
/// The size of each socket's send buffer. The kernel doubles it, and charges the memory to the
/// agent. By default a buffer can grow to megabytes.
const SEND_BUFFER_BYTES: usize = 64 << 10;
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const CONNECTION_TIMEOUT: Duration = Duration::from_mins(1);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

const TEXT: &str = "text/plain; charset=utf-8";

/// The agent that the endpoints report on.
pub trait StatusSource: Send + Sync + 'static {
    fn is_ready(&self) -> bool;

    fn is_healthy(&self) -> bool;

    /// Returns a new status if the engine answers in time, and otherwise the previous one. A status
    /// is built only on request.
    fn status(&self, depth: Depth) -> impl Future<Output = Status> + Send;
}

struct Endpoints<S> {
    subject: S,
    gate: Authenticator,
    metrics: prometheus::MetricSet,
    bodies: Bodies,
    downloads: Arc<Semaphore>,
    losses: Arc<Losses>,
}

/// The state of one connection.
#[derive(Default)]
struct Connection {
    cutoff: Cutoff,
    /// Counts the connection against [`MAX_DOWNLOADS`] until it closes.
    download: OnceLock<OwnedSemaphorePermit>,
}

/// Accepts and serves connections for ever.
pub async fn serve(
    listener: TcpListener,
    subject: impl StatusSource,
    gate: Authenticator,
    metrics: prometheus::MetricSet,
    losses: Arc<Losses>,
) {
    let endpoints = Arc::new(Endpoints {
        subject,
        gate,
        metrics,
        bodies: Bodies::new(losses.clone()),
        downloads: Arc::new(Semaphore::new(MAX_DOWNLOADS)),
        losses,
    });
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            // The most likely cause is that the agent has run out of file descriptors.
            sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        // This can fail only for a socket that is already closed.
        let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER_BYTES);
        let endpoints = endpoints.clone();
        tokio::spawn(async move {
            let connection = Connection::default();
            let serving = endpoints.serve_connection(stream, &connection);
            tokio::select! {
                _ = timeout(CONNECTION_TIMEOUT, serving) => {}
                () = connection.cutoff.notified() => {}
            }
            drop(slot);
        });
    }
}

impl<S: StatusSource> Endpoints<S> {
    /// Does the TLS handshake, if TLS is on, and then serves the request.
    async fn serve_connection(&self, stream: TcpStream, connection: &Connection) {
        let credentials = self.gate.credentials();
        let client = Client { is_local: gate::is_local(&stream), ..Client::default() };
        let Some(tls) = &credentials.tls else {
            self.serve_http(stream, connection, &credentials, client).await;
            return;
        };
        let Ok(Ok(stream)) = timeout(HEADER_TIMEOUT, tls.accept(stream)).await else { return };
        let (_, session) = stream.get_ref();
        let has_certificate = session.peer_certificates().is_some();
        self.serve_http(stream, connection, &credentials, Client { has_certificate, ..client })
            .await;
    }

    /// Serves one request, and closes the connection.
    async fn serve_http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        connection: &Connection,
        credentials: &Credentials,
        client: Client<'_>,
    ) {
        let service = service_fn(|request: Request<_>| async move {
            let authorization =
                request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
            let client = Client { authorization, ..client };
            let admitted = match request.uri().path() {
                "/metrics" => credentials.admit_to_metrics(client),
                "/status" => credentials.admit_to_status(client),
                _ => Ok(()),
            };
            Ok::<_, Infallible>(match admitted {
                Ok(()) => self.answer(request, connection).await,
                Err(refusal) => refuse(refusal),
            })
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            // Without vectored writes, each connection could make its own copy of a shared body.
            .writev(true)
            .keep_alive(false);
        // A broken connection is the client's problem, so it is not logged.
        let _ = http.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn answer(
        &self,
        request: Request<impl Sized>,
        connection: &Connection,
    ) -> Response<Full<Bytes>> {
        if !matches!(*request.method(), Method::GET | Method::HEAD) {
            return respond(
                StatusCode::METHOD_NOT_ALLOWED,
                TEXT,
                "only GET and HEAD are allowed\n",
            );
        }
        match request.uri().path() {
            "/healthz" if self.subject.is_healthy() => respond(StatusCode::OK, TEXT, "ok\n"),
            "/healthz" => {
                respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "the engine is not answering\n")
            }
            "/readyz" if self.subject.is_ready() => respond(StatusCode::OK, TEXT, "ready\n"),
            "/readyz" => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "starting\n"),
            "/metrics" => {
                let accept =
                    request.headers().get(header::ACCEPT).and_then(|value| value.to_str().ok());
                let format = Format::negotiate(accept.unwrap_or_default());
                self.download(Kind::Metrics(format), connection).await
            }
            "/status" => self.download(Kind::Status, connection).await,
            "/" => {
                respond(StatusCode::OK, TEXT, "nodescope\n/metrics\n/status\n/healthz\n/readyz\n")
            }
            _ => respond(StatusCode::NOT_FOUND, TEXT, "not found; try /metrics\n"),
        }
    }

    /// Responds with the body of `/metrics` or `/status`.
    async fn download(&self, kind: Kind, connection: &Connection) -> Response<Full<Bytes>> {
        let busy =
            || respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "too many clients; try again\n");
        let Ok(permit) = self.downloads.clone().try_acquire_owned() else {
            self.losses.add(Loss::HttpBusy, 1);
            return busy();
        };
        connection.download.get_or_init(|| permit);
        let (depth, content_type) = match kind {
            Kind::Metrics(format) => (Depth::Metrics, format.content_type()),
            Kind::Status => (Depth::Full, "application/json"),
        };
        let prepare = async {
            let status = self.subject.status(depth).await;
            let (losses, set) = (self.losses.clone(), self.metrics);
            move || match kind {
                Kind::Metrics(format) => prometheus::encode(&status, &losses, set, format),
                Kind::Status => status_json(&status, &losses),
            }
        };
        match self.bodies.get(kind, &connection.cutoff, prepare).await {
            Some(body) => respond(StatusCode::OK, content_type, body),
            None => busy(),
        }
    }
}

fn refuse(refusal: Refusal) -> Response<Full<Bytes>> {
    if refusal == Refusal::NotLocal {
        let text = "/status is served only on the loopback interface, unless the agent has --token-file \
            or --tls-client-ca\n";
        return respond(StatusCode::FORBIDDEN, TEXT, text);
    }
    let mut response =
        respond(StatusCode::UNAUTHORIZED, TEXT, "show a bearer token or a client certificate\n");
    response
        .headers_mut()
        .insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
    response
}

fn status_json(status: &Status, losses: &Losses) -> String {
    let dropped = Loss::ALL.iter().filter(|loss| losses.get(**loss) > 0).map(|loss| {
        let (stage, reason) = loss.stage_and_reason();
        json!({"stage": stage, "reason": reason, "count": losses.get(*loss)})
    });
    let body =
        StatusBody { version: env!("CARGO_PKG_VERSION"), dropped: dropped.collect(), status };
    serde_json::to_string(&body).expect("a status has only string keys") + "\n"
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
