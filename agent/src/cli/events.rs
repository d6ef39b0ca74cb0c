//! `nodescope events`: lists the events in the journal.

use std::{
    io,
    io::Write,
    process::ExitCode,
    thread,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use model::{Names, WallTime, chain::Link, event::EventType};
use report::{
    journal::{Entry, Journal},
    terminal,
    verify::verify,
};

use super::flags::{SettingsFile, State, duration};

/// How often `--follow` checks the journal for new events.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo nodescope events --since 2h --type oom.kill
  sudo nodescope events --follow --json
  sudo nodescope events --verify")]
pub struct Args {
    /// Print each event as a line of JSON.
    #[arg(long)]
    json: bool,
    /// Keep running, and print new events as they happen.
    #[arg(long, short)]
    follow: bool,
    /// Show only events that are newer than this, such as 90s or 2h.
    #[arg(long, value_name = "DURATION")]
    #[arg(value_parser = duration)]
    since: Option<Duration>,
    /// Show only events of this type; can be repeated.
    #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = journaled_types())]
    types: Vec<String>,
    /// Show only the events of pods in this namespace.
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
    /// Show only the events of the pod with exactly this name.
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// Check that no record was changed, removed or reordered, instead of listing events.
    #[arg(long, conflicts_with_all = ["json", "follow", "since", "types", "namespace", "pod"])]
    verify: bool,
    /// With --verify, also check this `journalHead` of a MemoryIncident or a span; can be repeated.
    #[arg(long, value_name = "RECORD:HASH", requires = "verify")]
    anchor: Vec<Link>,
    #[command(flatten)]
    state: State,
    #[command(flatten)]
    pub file: SettingsFile,
}

impl Args {
    fn selects(&self, names: Option<&Names>) -> bool {
        let matches = |wanted: Option<&String>, actual| wanted.is_none() || wanted == actual;
        matches(self.namespace.as_ref(), names.map(|names| &names.namespace))
            && matches(self.pod.as_ref(), names.map(|names| &names.pod))
    }
}

fn journaled_types() -> PossibleValuesParser {
    let journaled = EventType::ALL.iter().filter(|event_type| event_type.is_journaled());
    PossibleValuesParser::new(journaled.map(|event_type| event_type.name))
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.verify {
        let checked = verify(&args.state.state_dir, &args.anchor)?;
        write!(io::stdout(), "{checked}")?;
        return Ok(if checked.faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }

    let mut journal = Journal::new(&args.state.state_dir);
    if let Some(oldest) = args.since.and_then(|since| SystemTime::now().checked_sub(since)) {
        journal = journal.within(oldest.into()..WallTime(u64::MAX));
    }
    let mut stdout = io::stdout().lock();
    loop {
        journal.read(|Entry { event, line }| {
            let has_wanted_type =
                args.types.is_empty() || args.types.iter().any(|name| name == event.body.name());
            if has_wanted_type && args.selects(event.names.as_ref()) {
                let text = if args.json { line.into() } else { terminal::line(&event) };
                writeln!(stdout, "{text}")?;
            }
            Ok(())
        })?;

        if !args.follow {
            return Ok(ExitCode::SUCCESS);
        }
        thread::sleep(FOLLOW_INTERVAL);
    }
}
