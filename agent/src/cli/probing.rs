//! The flags that say what the probes look at.

use std::{sync::Arc, time::Duration};

use model::HookKind;

use super::{
    UsageError,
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
    /// Also treat files that match this glob as config files; can be repeated.
    #[arg(long, value_name = "GLOB", env = "NODESCOPE_INCLUDE")]
    include: Vec<Glob>,
    /// Never treat files that match this glob as config files; can be repeated.
    #[arg(long, value_name = "GLOB", env = "NODESCOPE_EXCLUDE")]
    exclude: Vec<Glob>,
    /// Kind of kernel hook to use; auto selects the kind with the lowest overhead that works.
    #[arg(long, value_name = "KIND", env = "NODESCOPE_HOOKS", default_value = "auto")]
    hooks: Hooks,
    /// Attach probes to the config parsers in workloads, to report parse times and parse errors.
    #[arg(long, env = "NODESCOPE_PARSER_PROBES", switch = true)]
    parser_probes: bool,
    /// Read the heap figures of Go, Java and Node.js programs, and give advice on their settings; the default is
    /// the value of --parser-probes.
    #[arg(long, env = "NODESCOPE_RUNTIMES", switch = None)]
    runtimes: Option<bool>,
    /// Also probe Go's encoding/json; this adds overhead to every request that uses that package.
    #[arg(long, env = "NODESCOPE_PARSE_JSON", switch = false)]
    parse_json: bool,
    /// Measure one of your own functions, written as parse:NAME or reload:NAME; add :fails=HOW to
    /// say how it reports an error; can be repeated.
    #[arg(long, value_name = "STEP", env = "NODESCOPE_PROBE")]
    probe: Vec<Function>,
    /// Maximum probe hits per second for one function; above this rate, its probes are detached.
    #[arg(long, value_name = "N", env = "NODESCOPE_PROBE_MAX_RATE", default_value_t = 2000)]
    probe_max_rate: u64,
    /// How long probes stay on an installed binary after its last process exits, and how long they
    /// stay detached after exceeding --probe-max-rate.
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
    pub fn filter(&self) -> Result<Filter, UsageError> {
        Filter::compile(&self.include, &self.exclude).map_err(|error| UsageError(error.to_string()))
    }

    /// Returns the sources' options. Those that these flags do not control have their defaults.
    pub fn sources(&self) -> Result<list::Options, UsageError> {
        let mut sources = list::Options::default();
        sources.config.filter = self.filter()?;
        if self.probe.len() > MAX_USER_FUNCTIONS {
            return Err(UsageError(format!(
                "--probe can be used at most {MAX_USER_FUNCTIONS} times"
            )));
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

    /// Returns the kind of hook to use, or `None` for `auto`.
    pub fn hooks(&self) -> Option<HookKind> {
        match self.hooks {
            Hooks::Auto => None,
            Hooks::Fentry => Some(HookKind::Fentry),
            Hooks::Kprobe => Some(HookKind::Kprobe),
            Hooks::Tracepoint => Some(HookKind::Tracepoint),
        }
    }
}
