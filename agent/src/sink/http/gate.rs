//! TLS and authentication for the endpoints. The health checks need no authentication, because
//! kubelet has no credentials.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;

use crate::net::{tls, tls::KeyPair, token};

/// How often the files are read again, so that credentials can be rotated without a restart.
const RELOAD_INTERVAL: Duration = Duration::from_mins(1);

/// Provides the current credentials of the endpoints.
pub struct Authenticator {
    files: CredentialFiles,
    cache: Mutex<Cache>,
}

struct CredentialFiles {
    key_pair: Option<KeyPair>,
    client_ca: Option<PathBuf>,
    token: Option<PathBuf>,
}

struct Cache {
    credentials: Credentials,
    /// When the files were last read, whether or not that succeeded.
    last_read: Instant,
}

#[derive(Clone, Default)]
pub struct Credentials {
    /// `None` to serve plain HTTP.
    pub tls: Option<TlsAcceptor>,
    has_client_ca: bool,
    token: Option<Arc<str>>,
}

impl Authenticator {
    pub fn new(
        key_pair: Option<KeyPair>,
        client_ca: Option<PathBuf>,
        token: Option<PathBuf>,
    ) -> Result<Self> {
        ensure!(
            key_pair.is_some() || client_ca.is_none(),
            "--tls-client-ca needs --tls-cert and --tls-key"
        );
        let files = CredentialFiles { key_pair, client_ca, token };
        let cache = Cache { last_read: Instant::now(), credentials: files.read()? };
        Ok(Self { files, cache: Mutex::new(cache) })
    }

    /// Returns the latest credentials that could be read.
    pub fn credentials(&self) -> Credentials {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        if cache.last_read.elapsed() >= RELOAD_INTERVAL {
            cache.last_read = Instant::now();
            match self.files.read() {
                Ok(new) => cache.credentials = new,
                Err(error) => tracing::warn!("keeping the endpoints' old credentials: {error:#}"),
            }
        }
        cache.credentials.clone()
    }
}

impl CredentialFiles {
    fn read(&self) -> Result<Credentials> {
        let mut credentials =
            Credentials { has_client_ca: self.client_ca.is_some(), ..Credentials::default() };
        if let Some(key_pair) = &self.key_pair {
            let config = tls::server(key_pair, self.client_ca.as_deref())?;
            credentials.tls = Some(Arc::new(config).into());
        }
        if let Some(path) = &self.token {
            credentials.token = Some(token::read(path)?.into());
        }
        Ok(credentials)
    }
}

impl Credentials {
    /// Whether a client may read. A verified certificate or the right token is enough. If neither a
    /// client CA nor a token is configured, every client may read.
    pub fn admit(&self, has_certificate: bool, authorization: Option<&str>) -> bool {
        if has_certificate {
            return true;
        }
        let Some(expected) = &self.token else { return !self.has_client_ca };
        let Some(presented) = authorization.and_then(bearer_token) else { return false };
        presented.as_bytes().ct_eq(expected.as_bytes()).into()
    }
}

/// The token in an `Authorization: Bearer` header.
fn bearer_token(header: &str) -> Option<&str> {
    let (scheme, token) = header.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("bearer") { Some(token.trim()) } else { None }
}
