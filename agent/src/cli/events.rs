//! `nodescope events`: the journal.

use std::{
    io,
    io::Write,
    process::ExitCode,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use model::event::EventType;
use report::{
    journal::{Entry, Journal},
    terminal,
};

use super::flags::{SettingsFile, State, duration};

const FOLLOW_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo nodescope events --since 2h --type oom.kill
  sudo nodescope events --follow --json")]
pub struct Args {
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
    /// Go on printing events as they come
    #[arg(long, short)]
    follow: bool,
    /// Only events this recent, such as 90s or 2h
    #[arg(long, value_name = "DURATION")]
    #[arg(value_parser = duration)]
    since: Option<Duration>,
    /// Only events of this type; repeatable
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = journaled_types())]
    types: Vec<String>,
    #[command(flatten)]
    state: State,
    #[command(flatten)]
    pub file: SettingsFile,
}

fn journaled_types() -> PossibleValuesParser {
    let journaled = EventType::ALL.iter().filter(|event_type| event_type.is_journaled());
    PossibleValuesParser::new(journaled.map(|event_type| event_type.name))
}

pub fn run(args: Args) -> Result<ExitCode> {
    let oldest = args.since.and_then(|since| SystemTime::now().checked_sub(since)).map(Into::into);
    let (mut journal, mut out) = (Journal::new(&args.state.state_dir), io::stdout().lock());
    loop {
        journal.read(|Entry { event, line }| {
            let is_wanted =
                args.types.is_empty() || args.types.iter().any(|name| name == event.body.name());
            if is_wanted && oldest.is_none_or(|oldest| event.time >= oldest) {
                writeln!(out, "{}", if args.json { line.into() } else { terminal::line(&event) })?;
            }
            Ok(())
        })?;
        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        thread::sleep(FOLLOW_EVERY);
    }
}
