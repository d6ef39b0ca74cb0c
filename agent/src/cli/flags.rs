//! Flags that several commands share.

use std::{env, ffi::OsString, path::PathBuf, str::FromStr, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction, builder::BoolishValueParser};
use model::HookKind;

use super::Usage;
use crate::{
    net::{tls, tls::KeyPair},
    sink::{
        http::Gate,
        otlp,
        otlp::{Endpoint, Protocol},
    },
    source::{
        kernel::{Filter, Glob},
        parsers,
        parsers::{table, table::Function},
    },
};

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
    fn switch(self, default: bool) -> Self;
}

impl Switch for Arg {
    fn switch(self, default: bool) -> Self {
        self.action(ArgAction::Set)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
            .num_args(0..=1)
            .default_missing_value("true")
            .default_value(default.to_string())
    }
}

#[derive(clap::Args)]
pub struct SettingsFile {
    /// A YAML file whose keys are the flags of `run`
    #[arg(long, value_name = "FILE", env = "NODESCOPE_CONFIG")]
    pub config: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Outputs {
    /// Append every event to this file as a line of JSON; `-` for standard output
    #[arg(long, value_name = "FILE", env = "NODESCOPE_EVENTS")]
    pub events: Option<PathBuf>,
    #[command(flatten)]
    pub collector: Collector,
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

/// One of OpenTelemetry's own variables. An empty one counts as unset.
fn standard<T: FromStr<Err = &'static str>>(name: &str) -> Option<Result<T, Usage>> {
    let value = env::var(name).ok().filter(|value| !value.is_empty())?;
    Some(value.parse().map_err(|problem| Usage(format!("{name}: {problem}"))))
}

#[derive(clap::Args)]
pub struct Probing {
    /// Also count these as config files; repeatable
    #[arg(long, value_name = "GLOB", env = "NODESCOPE_INCLUDE")]
    include: Vec<Glob>,
    /// Never count these as config files; repeatable
    #[arg(long, value_name = "GLOB", env = "NODESCOPE_EXCLUDE")]
    exclude: Vec<Glob>,
    /// How to attach to the kernel; auto takes the cheapest way that works
    #[arg(long, value_name = "KIND", env = "NODESCOPE_HOOKS", default_value = "auto")]
    hooks: Hooks,
    /// Probe config parsers inside workloads, and advise on Go runtimes
    #[arg(long, env = "NODESCOPE_PARSER_PROBES", switch = true)]
    pub parser_probes: bool,
    /// Probe Go's encoding/json too, at a cost to every request that uses it
    #[arg(long, env = "NODESCOPE_PARSE_JSON", switch = false)]
    parse_json: bool,
    /// Time a function of your own: parse:NAME or reload:NAME, then perhaps :fails=HOW; repeatable
    #[arg(long, value_name = "STEP", env = "NODESCOPE_PROBE")]
    probe: Vec<Function>,
    /// Detach a function's probes when they are hit more often than this each second
    #[arg(long, value_name = "N", env = "NODESCOPE_PROBE_MAX_RATE", default_value_t = 2000)]
    probe_max_rate: u64,
    /// How long probes outlive an installed binary's last process, and stay off after firing too often
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_PROBE_KEEP", default_value = "10m")]
    #[arg(value_parser = duration)]
    probe_keep: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Hooks {
    Auto,
    Fentry,
    Kprobe,
    Tracepoint,
}

impl Probing {
    pub fn filter(&self) -> Result<Filter, Usage> {
        Filter::compile(&self.include, &self.exclude).map_err(|error| Usage(error.to_string()))
    }

    pub fn parsers(&self) -> Result<Option<parsers::Options>, Usage> {
        if self.probe.len() > table::MAX_USER_FUNCTIONS {
            return Err(Usage(format!(
                "--probe may be given at most {} times",
                table::MAX_USER_FUNCTIONS
            )));
        }
        Ok(self.parser_probes.then(|| parsers::Options {
            functions: table::functions(self.parse_json, &self.probe).into(),
            max_rate: self.probe_max_rate,
            keep: self.probe_keep,
            min_age: Duration::from_secs(1),
            roots: Vec::new(),
            state_dir: None,
        }))
    }

    pub fn hooks(&self) -> Option<HookKind> {
        match self.hooks {
            Hooks::Auto => None,
            Hooks::Fentry => Some(HookKind::Fentry),
            Hooks::Kprobe => Some(HookKind::Kprobe),
            Hooks::Tracepoint => Some(HookKind::Tracepoint),
        }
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
