//! The flags that say where events and spans go.

use std::{env, ffi::OsString, path::PathBuf, str::FromStr};

use anyhow::{Context, Result, ensure};

use super::{Usage, flags::key_pair};
use crate::{
    daemon::pipeline::Pipeline,
    net::tls,
    sink::{
        otlp,
        otlp::{Endpoint, Protocol},
    },
};

#[derive(clap::Args)]
pub struct Outputs {
    /// Append every event to this file as a line of JSON; `-` for standard output
    #[arg(long, value_name = "FILE", env = "NODESCOPE_EVENTS")]
    pub events: Option<PathBuf>,
    #[command(flatten)]
    collector: Collector,
}

impl Outputs {
    /// Adds these outputs to a pipeline. `service` is a name for every span's service, in place of
    /// the workloads' own, and `host` is the node's name.
    pub fn add_to(
        &self,
        pipeline: &mut Pipeline,
        service: Option<String>,
        host: Option<String>,
    ) -> Result<()> {
        if let Some(options) = self.collector.options()? {
            pipeline.send_spans(otlp::Options { service, host, ..options }).map_err(|error| {
                Usage(format!(
                    "cannot set up OTLP: {error}; check the OTEL_EXPORTER_OTLP_* variables"
                ))
            })?;
        }
        pipeline.write_json(self.events.as_deref())
    }
}

#[derive(clap::Args)]
pub struct Collector {
    /// Send spans to this collector; the OTEL_EXPORTER_OTLP_* variables work too
    #[arg(long, value_name = "URL", env = "NODESCOPE_OTLP_ENDPOINT")]
    otlp_endpoint: Option<Endpoint>,
    /// grpc (the default), http/protobuf or http/json
    #[arg(long, value_name = "PROTOCOL", env = "NODESCOPE_OTLP_PROTOCOL")]
    otlp_protocol: Option<Protocol>,
    /// For an https collector, trust these PEM certificates and not the system's
    #[arg(long, value_name = "FILE", env = "NODESCOPE_OTLP_CA")]
    otlp_ca: Option<PathBuf>,
    /// Show it this PEM certificate
    #[arg(long, value_name = "FILE", env = "NODESCOPE_OTLP_CERT")]
    otlp_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", env = "NODESCOPE_OTLP_KEY")]
    otlp_key: Option<PathBuf>,
}

impl Collector {
    /// `None` when no collector is named.
    pub fn options(&self) -> Result<Option<otlp::Options>> {
        let for_traces = || {
            standard("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT").map(|found| found.map(Endpoint::exact))
        };
        let endpoint = self
            .otlp_endpoint
            .clone()
            .map(Ok)
            .or_else(for_traces)
            .or_else(|| standard("OTEL_EXPORTER_OTLP_ENDPOINT"));
        let Some(endpoint) = endpoint.transpose()? else { return Ok(None) };
        let Some(endpoint) = self.with_transport(endpoint) else { return Ok(None) };
        let protocol = (self.otlp_protocol.map(Ok))
            .or_else(|| standard("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"))
            .or_else(|| standard("OTEL_EXPORTER_OTLP_PROTOCOL"));
        let protocol = protocol.transpose()?.unwrap_or(Protocol::Grpc);
        let tls = self.tls(endpoint.is_secure()).map_err(|error| Usage(format!("{error:#}")))?;
        let resource =
            standard("OTEL_RESOURCE_ATTRIBUTES").unwrap_or_else(|| Ok(Default::default()));
        // It may have been set for other programs, so a mistake in it must not stop the agent.
        let resource = resource.unwrap_or_else(|Usage(problem)| {
            tracing::warn!("ignoring {problem}");
            Default::default()
        });
        Ok(Some(otlp::Options { endpoint, protocol, tls, service: None, host: None, resource }))
    }

    /// Decides on TLS for an endpoint with no scheme. The specification's default is TLS, but a bare
    /// address has always meant plain text here, and still does while no header could leak.
    fn with_transport(&self, endpoint: Endpoint) -> Option<Endpoint> {
        const REMEDY: &str = "for plain text, start the OTLP endpoint with http://";
        if endpoint.has_scheme() {
            return Some(endpoint);
        }
        match exporter_variable("INSECURE") {
            Some(value) if value.eq_ignore_ascii_case("true") => return Some(endpoint),
            None if exporter_variable("HEADERS").is_none() => return Some(endpoint),
            _ => {}
        }
        let is_given = self.otlp_ca.is_some() || exporter_variable("CERTIFICATE").is_some();
        // These settings were once accepted, so they cost the spans and do not stop the agent.
        if !is_given && tls::system_authorities().is_none() {
            tracing::warn!(
                "sending no spans: they must go over TLS, which needs --otlp-ca; {REMEDY}"
            );
            return None;
        }
        tracing::info!("spans go over TLS; {REMEDY}");
        Some(endpoint.with_tls())
    }

    fn tls(&self, is_secure: bool) -> Result<Option<rustls::ClientConfig>> {
        let file = |flag: &Option<PathBuf>, name: &str| {
            flag.clone().or_else(|| exporter_variable(name).map(PathBuf::from))
        };
        let authorities = file(&self.otlp_ca, "CERTIFICATE");
        let own = key_pair(
            file(&self.otlp_cert, "CLIENT_CERTIFICATE"),
            file(&self.otlp_key, "CLIENT_KEY"),
            "--otlp",
        )?;
        if !is_secure {
            ensure!(
                authorities.is_none() && own.is_none(),
                "certificates were given for OTLP, so its endpoint must start with https://"
            );
            return Ok(None);
        }
        let authorities = authorities
            .or_else(tls::system_authorities)
            .context("this system trusts no certificates; give --otlp-ca")?;
        tls::client(&authorities, own.as_ref()).map(Some)
    }
}

/// `OTEL_EXPORTER_OTLP_NAME`, unless there is one for traces alone.
fn exporter_variable(name: &str) -> Option<OsString> {
    let variables = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{name}"));
    variables.into_iter().filter_map(env::var_os).find(|value| !value.is_empty())
}

/// One of OpenTelemetry's own variables. An empty one counts as unset.
fn standard<T: FromStr<Err = &'static str>>(name: &str) -> Option<Result<T, Usage>> {
    let value = env::var(name).ok().filter(|value| !value.is_empty())?;
    Some(value.parse().map_err(|problem| Usage(format!("{name}: {problem}"))))
}
