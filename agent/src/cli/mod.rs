//! The commands and their flags. The work itself is done by `daemon` and by the `report` crate.

mod agent;
mod cluster;
mod doctor;
mod events;
mod explain;
mod flags;
mod listen;
mod manual;

mod outputs;
mod probing;
mod reloading;
mod replay;
mod run;
mod settings;

mod top;
mod trace;

use std::{
    io::{IsTerminal, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt::writer::BoxMakeWriter, prelude::*};

use self::settings::Settings;
use crate::{allocator, sink::log::Log, worker::Workers};

/// Tells which container is about to be OOM-killed and why the last one was, and whether a config
/// change reached each process.
#[derive(Parser)]
#[command(name = "nodescope", version = env!("NODESCOPE_VERSION"), max_term_width = 100)]
#[command(after_help = "Examples:
  sudo nodescope doctor          see what works on this node
  sudo nodescope run             start the daemon
  nodescope top                  see which workload is most at risk
  sudo nodescope explain         learn why the last one was killed
  sudo nodescope trace -- CMD    see which config files a command loads")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// off, error, warn, info or debug; debug adds the probes' own diagnostics
    #[arg(
        long,
        global = true,
        value_name = "LEVEL",
        env = "NODESCOPE_LOG_LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Watch this node: serve metrics, and send events and spans
    Run(Box<run::Args>),
    /// Check what works on this node, and say how to fix what does not
    Doctor(Box<doctor::Args>),
    /// Show a running agent's workloads, most at risk first
    Top(top::Args),
    /// Run one command and show the config loads of it and its children
    Trace(trace::Args),
    /// List the kills, warnings and other rare events in the journal
    Events(events::Args),
    /// Tell the story of the latest OOM kill, and what to do about it
    Explain(explain::Args),
    /// Put a recording through the engine again; needs no root
    Replay(replay::Args),
    /// Print a shell's completions
    Completions(manual::Completions),
    /// Write the man pages to a directory
    Manual(manual::Pages),
}

impl Command {
    fn settings_file(&self) -> Option<&Path> {
        let file = match self {
            Self::Run(args) => &args.file,
            Self::Doctor(args) => &args.file,
            Self::Top(args) => &args.file,
            Self::Events(args) => &args.file,
            Self::Explain(args) => &args.file,
            Self::Trace(_) | Self::Replay(_) | Self::Completions(_) | Self::Manual(_) => {
                return None;
            }
        };
        file.config.as_deref()
    }
}

/// A mistake in the flags or settings, which has an exit status of its own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Runs the `nodescope` command with this process's arguments.
pub fn main() -> ExitCode {
    execute().unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(std::io::stderr(), "error: {error:#}");
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}

fn parse() -> Result<(Cli, Settings)> {
    let cli = Cli::parse();
    let Some(path) = cli.command.settings_file() else { return Ok((cli, Settings::default())) };
    let settings = settings::read(path).and_then(|text| Settings::parse(&text));
    let settings = settings.map_err(|problem| problem.in_file(path))?;
    Ok((settings.cli()?, settings))
}

fn execute() -> Result<ExitCode> {
    let (cli, settings) = parse()?;
    let own = Targets::new()
        .with_targets(["nodescope", "agent_ebpf"].map(|target| (target, cli.log_level)));
    let workers = Workers::default();
    let daemon_log = matches!(cli.command, Command::Run(_)).then(|| {
        allocator::tune();
        Log::start(&workers)
    });
    let writer = match daemon_log.clone() {
        Some(log) => BoxMakeWriter::new(move || log.clone()),
        None => BoxMakeWriter::new(std::io::stderr),
    };
    let log = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    tracing_subscriber::registry().with(log.log_internal_errors(false)).with(own).init();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match cli.command {
            Command::Run(args) => run::run(*args, settings, workers).await,
            Command::Doctor(args) => doctor::run(*args).await,
            Command::Top(args) => top::run(args).await,
            Command::Trace(args) => trace::run(args).await,
            Command::Events(args) => events::run(args),
            Command::Explain(args) => explain::run(args),
            Command::Replay(args) => replay::run(args).await,
            Command::Completions(args) => args.print(),
            Command::Manual(args) => args.write(),
        }
    });
    // A name lookup or a write may still hang, and its deadline has passed.
    runtime.shutdown_background();
    if let Some(log) = daemon_log {
        log.finish();
    }
    outcome
}

fn stdout_is_terminal() -> bool {
    std::io::stdout().is_terminal()
}
