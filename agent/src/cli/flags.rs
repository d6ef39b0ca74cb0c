//! Flags that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, builder::BoolishValueParser};

use super::Usage;
use crate::{net::tls::KeyPair, sink::http::Gate};

/// The bound keeps every deadline within what a clock can hold.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_hours(1000 * 366 * 24);
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| *duration <= LONGEST)
        .ok_or("expected a number and a unit, such as 90s, 1m30s, 2h or 7d, of at most 1000y")
}

/// Lets a flag be declared with `switch = DEFAULT`.
pub trait Switch {
    /// `--flag` turns it on, and `--flag false` off. A variable or a setting can do either.
    fn switch(self, default: impl Into<Option<bool>>) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: impl Into<Option<bool>>) -> Self {
        self.action(ArgAction::Set)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .num_args(0..=1)
            .default_missing_value("true")
            .default_values(default.into().map(|default| default.to_string()))
    }
}

#[derive(clap::Args)]
pub struct SettingsFile {
    /// A YAML file whose keys are the flags of `run`
    #[arg(long, value_name = "FILE", env = "NODESCOPE_CONFIG")]
    pub config: Option<PathBuf>,
}

pub fn key_pair(
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    flags: &str,
) -> Result<Option<KeyPair>> {
    ensure!(
        certificate.is_some() == key.is_some(),
        "give both {flags}-cert and {flags}-key, or neither"
    );
    Ok(certificate.zip(key).map(|(certificate, key)| KeyPair { certificate, key }))
}

/// Who may read `/metrics` and `/status`.
#[derive(clap::Args)]
pub struct Access {
    /// Serve over TLS with this PEM certificate, which is read again each minute
    #[arg(long, value_name = "FILE", env = "NODESCOPE_TLS_CERT")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", env = "NODESCOPE_TLS_KEY")]
    tls_key: Option<PathBuf>,
    /// Give /metrics and /status only to clients with a certificate from these authorities
    #[arg(long, value_name = "FILE", env = "NODESCOPE_TLS_CLIENT_CA")]
    tls_client_ca: Option<PathBuf>,
    /// Give them only to clients with the bearer token in this file, or with such a certificate
    #[arg(long, value_name = "FILE", env = "NODESCOPE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
}

impl Access {
    pub fn gate(&self) -> Result<Gate, Usage> {
        let own = key_pair(self.tls_cert.clone(), self.tls_key.clone(), "--tls");
        own.and_then(|own| Gate::new(own, self.tls_client_ca.clone(), self.token_file.clone()))
            .map_err(|error| Usage(format!("{error:#}")))
    }
}

#[derive(clap::Args)]
pub struct State {
    /// Where the journal is kept
    #[arg(
        long,
        value_name = "DIR",
        env = "NODESCOPE_STATE_DIR",
        default_value = "/var/lib/nodescope"
    )]
    pub state_dir: PathBuf,
}
