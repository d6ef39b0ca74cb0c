//! Calls to the Kubernetes API server, as a pod's service account.
//!
//! The agent makes four kinds of call. A general client would bring some sixty crates for them.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Method, Request,
    body::{Bytes, Incoming},
    header::{self, HeaderValue},
};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(10);
/// Room for a list of a full node's pods.
const MAX_OBJECT: usize = 32 << 20;

#[derive(Clone)]
pub struct Api {
    http: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    origin: String,
    token: PathBuf,
    pub node: String,
}

impl Api {
    /// `credentials` is a folder with `ca.crt` and `token`.
    pub fn new(credentials: &Path, node: String) -> Result<Self> {
        let host = env::var("KUBERNETES_SERVICE_HOST")
            .context("outside a pod, set KUBERNETES_SERVICE_HOST to the API server's address")?;
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let port = env::var("KUBERNETES_SERVICE_PORT").unwrap_or_else(|_| "443".into());
        let tls = super::tls::client(&credentials.join("ca.crt"), None)?;
        let connector =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().build();
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build(connector);
        Ok(Self {
            http,
            origin: format!("https://{host}:{port}"),
            token: credentials.join("token"),
            node,
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        parse(&whole(self.call(Method::GET, path, Bytes::new()).await?).await?)
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<()> {
        whole(self.call(Method::POST, path, object.to_string().into()).await?).await.map(drop)
    }

    pub async fn watch(&self, path: &str) -> Result<Changes> {
        Ok(Changes { body: self.call(Method::GET, path, Bytes::new()).await?, unread: Vec::new() })
    }

    async fn call(&self, method: Method, path: &str, body: Bytes) -> Result<Incoming> {
        // kubelet replaces the token every hour.
        let token = super::token::read(&self.token)?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))?;
        bearer.set_sensitive(true);
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/v1/{path}", self.origin))
            .header(header::AUTHORIZATION, bearer)
            .header(header::CONTENT_TYPE, "application/json")
            .header(header::USER_AGENT, concat!("nodescope/", env!("CARGO_PKG_VERSION")))
            .body(body.into())?;
        let response =
            timeout(PATIENCE, self.http.request(request)).await.context("no answer")??;
        let status = response.status();
        if !status.is_success() {
            let answer: Value = parse(&whole(response.into_body()).await?).unwrap_or_default();
            bail!("{status}: {}", answer["message"].as_str().unwrap_or("no reason was given"));
        }
        Ok(response.into_body())
    }
}

async fn whole(body: Incoming) -> Result<Bytes> {
    let body = timeout(PATIENCE, Limited::new(body, MAX_OBJECT).collect()).await;
    Ok(body.context("the answer stalled")?.map_err(|error| anyhow!(error))?.to_bytes())
}

/// The error leaves out serde's own, which may quote the object.
fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|_| anyhow!("the answer is not the JSON that was expected"))
}

/// A watch, which sends one change a line.
pub struct Changes {
    body: Incoming,
    unread: Vec<u8>,
}

impl Changes {
    /// `None` when the server ends the watch.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let rest = self.unread.split_off(end + 1);
                return parse(&std::mem::replace(&mut self.unread, rest)).map(Some);
            }
            ensure!(self.unread.len() <= MAX_OBJECT, "an object is larger than 32 MiB");
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.unread.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
    }
}
