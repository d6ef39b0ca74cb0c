//! The flags that lead a command to a running agent.

use std::{net::Ipv4Addr, path::PathBuf};

use anyhow::{Context, Result};

use super::{Usage, flags::key_pair};
use crate::net::{agent::Agent, tls, token};

#[derive(clap::Args)]
#[group(id = "running_agent")]
pub struct Flags {
    /// Where the agent listens; start with https:// if it serves TLS
    #[arg(
        long = "agent",
        alias = "listen",
        value_name = "ADDR",
        env = "NODESCOPE_LISTEN",
        default_value = "127.0.0.1:9464"
    )]
    listen: String,
    /// Show the agent the bearer token in this file
    #[arg(long, value_name = "FILE", env = "NODESCOPE_TOKEN_FILE")]
    token_file: Option<PathBuf>,
    /// Use TLS, and trust these PEM certificates and not the system's
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Show the agent this PEM certificate
    #[arg(long, value_name = "FILE")]
    client_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    client_key: Option<PathBuf>,
}

impl Flags {
    pub fn agent(&self) -> Result<Agent, Usage> {
        self.read_files().map_err(|error| Usage(format!("{error:#}")))
    }

    fn read_files(&self) -> Result<Agent> {
        let (scheme, rest) = self.listen.split_once("://").unwrap_or(("http", &self.listen));
        let given = rest.split('/').next().unwrap_or(rest);
        let has_port = given.rsplit(':').next().is_some_and(|port| port.parse::<u16>().is_ok());
        let address = match super::listen::address(given) {
            _ if !has_port => format!("{given}:9464"),
            Ok(own) if own.ip().is_unspecified() || !given.contains(':') => {
                format!("{}:{}", Ipv4Addr::LOCALHOST, own.port())
            }
            _ => given.into(),
        };
        let own = key_pair(self.client_cert.clone(), self.client_key.clone(), "--client")?;
        let tls = (scheme == "https" || self.ca.is_some()).then(|| {
            let authorities = self.ca.clone().or_else(tls::system_authorities);
            tls::client(
                &authorities.context("this system trusts no certificates; give --ca")?,
                own.as_ref(),
            )
        });
        Ok(Agent {
            address,
            tls: tls.transpose()?.map(Into::into),
            token: self.token_file.as_deref().map(token::read).transpose()?,
        })
    }
}
