//! TLS, and who may read. The health checks stay open, since kubelet has no credentials.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;

use crate::net::{tls, tls::KeyPair, token};

const REREAD: Duration = Duration::from_secs(60);

pub struct Gate {
    own: Option<KeyPair>,
    clients: Option<PathBuf>,
    token: Option<PathBuf>,
    read: Mutex<(Instant, Credentials)>,
}

#[derive(Clone, Default)]
pub struct Credentials {
    pub tls: Option<TlsAcceptor>,
    wants_certificate: bool,
    token: Option<Arc<str>>,
}

impl Gate {
    pub fn new(
        own: Option<KeyPair>,
        clients: Option<PathBuf>,
        token: Option<PathBuf>,
    ) -> Result<Self> {
        ensure!(
            own.is_some() || clients.is_none(),
            "--tls-client-ca needs --tls-cert and --tls-key"
        );
        let gate = Self {
            own,
            clients,
            token,
            read: Mutex::new((Instant::now(), Credentials::default())),
        };
        Ok(Self { read: Mutex::new((Instant::now(), gate.read_files()?)), ..gate })
    }

    fn read_files(&self) -> Result<Credentials> {
        let tls =
            self.own.as_ref().map(|own| tls::server(own, self.clients.as_deref())).transpose()?;
        Ok(Credentials {
            tls: tls.map(|tls| Arc::new(tls).into()),
            wants_certificate: self.clients.is_some(),
            token: self.token.as_deref().map(token::read).transpose()?.map(Into::into),
        })
    }

    /// The last that could be read.
    pub fn credentials(&self) -> Credentials {
        let (at, credentials) = &mut *self.read.lock().unwrap_or_else(PoisonError::into_inner);
        if at.elapsed() >= REREAD {
            *at = Instant::now();
            match self.read_files() {
                Ok(new) => *credentials = new,
                Err(error) => tracing::warn!("keeping the endpoints' old credentials: {error:#}"),
            }
        }
        credentials.clone()
    }
}

impl Credentials {
    pub fn admit(&self, has_certificate: bool, authorization: Option<&str>) -> bool {
        let shown = authorization
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match &self.token {
            _ if has_certificate => true,
            Some(token) => shown
                .is_some_and(|(_, shown)| shown.trim().as_bytes().ct_eq(token.as_bytes()).into()),
            None => !self.wants_certificate,
        }
    }
}
