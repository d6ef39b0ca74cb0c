//! The flags that say what the probes look at.

use std::{sync::Arc, time::Duration};

use model::HookKind;

use super::{
    Usage,
    flags::{Switch, duration},
};
use crate::source::{
    config::{Filter, Glob},
    list, parsers,
    parsers::{Function, MAX_USER_FUNCTIONS},
};

/// See [`crate::source::process::Options::min_age`].
const MIN_PROCESS_AGE: Duration = Duration::from_secs(1);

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
    /// Probe config parsers inside workloads
    #[arg(long, env = "NODESCOPE_PARSER_PROBES", switch = true)]
    parser_probes: bool,
    /// Find Go runtimes in workloads, and advise on their settings; by default as --parser-probes
    #[arg(long, env = "NODESCOPE_RUNTIMES", switch = None)]
    runtimes: Option<bool>,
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

    /// The options that these flags decide. The others have their defaults.
    pub fn sources(&self) -> Result<list::Options, Usage> {
        let mut sources = list::Options::default();
        sources.config.filter = self.filter()?;
        if self.probe.len() > MAX_USER_FUNCTIONS {
            return Err(Usage(format!("--probe may be given at most {MAX_USER_FUNCTIONS} times")));
        }
        if self.parser_probes {
            let functions: Arc<[Function]> =
                parsers::functions(self.parse_json, &self.probe).into();
            sources.config.parser_functions = functions.clone();
            sources.parsers = Some(parsers::Options {
                functions,
                max_rate: self.probe_max_rate,
                keep: self.probe_keep,
            });
        }
        sources.runtimes.finds_runtimes = self.runtimes.unwrap_or(self.parser_probes);
        sources.process.reads_binaries = self.parser_probes || sources.runtimes.finds_runtimes;
        sources.process.min_age = MIN_PROCESS_AGE;
        Ok(sources)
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
