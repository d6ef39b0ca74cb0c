//! The commands. Only here do sources, the engine and sinks meet.

mod cluster;
mod events;
mod explain;
mod flags;
mod pipeline;
mod profiler;
mod replay;
mod run;
mod settings;
mod trace;
mod watch;

use std::{io::IsTerminal, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

/// Tells which container is about to be OOM-killed and why the last one was, and whether a config
/// change reached each process.
#[derive(Parser)]
#[command(name = "nodescope", version, max_term_width = 100)]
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
    /// Run one command and show the config loads of it and its children
    Trace(trace::Args),
    /// List the kills, warnings and other rare events in the journal
    Events(events::Args),
    /// Tell the story of the latest OOM kill, and what to do about it
    Explain(explain::Args),
    /// Put a recording through the engine again; needs no root
    Replay(replay::Args),
}

/// A mistake in the flags or settings, which has an exit status of its own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Runs the `nodescope` command with this process's arguments.
pub fn main() -> ExitCode {
    settings::parse().and_then(execute).unwrap_or_else(|error| {
        // A reader such as `head` has seen enough.
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {error:#}");
        ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
    })
}

fn execute(cli: Cli) -> Result<ExitCode> {
    let own = Targets::new()
        .with_targets(["nodescope", "agent_ebpf"].map(|target| (target, cli.log_level)));
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(log.log_internal_errors(false)).with(own).init();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match cli.command {
            Command::Run(args) => run::run(*args).await,
            Command::Trace(args) => trace::run(args).await,
            Command::Events(args) => events::run(args),
            Command::Explain(args) => explain::run(args),
            Command::Replay(args) => replay::run(args).await,
        }
    });
    // A name lookup or a write may still hang, and its deadline has passed.
    runtime.shutdown_background();
    outcome
}

fn stdout_is_terminal() -> bool {
    std::io::stdout().is_terminal()
}
