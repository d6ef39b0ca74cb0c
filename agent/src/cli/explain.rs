//! `nodescope explain`: explains a death for lack of memory, or a warning or a stall that stands. It reads only
//! the journal, and needs no running agent.

use std::{io, io::Write, path::Path, process::ExitCode};

use anyhow::{Context, Result};
use model::{Event, Workload, resource::STORY_SEPARATOR, summary::Subject};
use report::{
    page::Format,
    phrases::paragraph,
    query::{latest_incidents, lead_up},
    story::Report,
};
use sizing::Container;

use super::flags::{SettingsFile, State};
use crate::source::summaries;

const NO_STORY: &str = "the event has no story";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo nodescope explain
  sudo nodescope explain shop/checkout --html > incident.html
  sudo nodescope explain nginx.service --json")]
pub struct Args {
    /// Workload whose latest death, warning or stall to explain: a pod or its owner, as
    /// `[NAMESPACE/][KIND/]NAME[/CONTAINER]`, or the path or name of a cgroup; the default is the
    /// latest on the node.
    #[arg(value_name = "POD|OWNER|CGROUP")]
    target: Option<String>,
    /// Print the event as JSON, with the extra fields `advice` and `before` (the events
    /// that led to it).
    #[arg(long, group = "format")]
    json: bool,
    /// Print a page to share: one HTML file with charts, which loads nothing.
    #[arg(long, group = "format")]
    html: bool,
    /// Print Markdown, for a ticket.
    #[arg(long, group = "format")]
    markdown: bool,
    #[command(flatten)]
    state: State,
    #[command(flatten)]
    pub file: SettingsFile,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let (directory, target) = (&args.state.state_dir, args.target.as_deref());
    let output = if args.json {
        let latest = latest_incidents(directory, target)?.swap_remove(0);
        report(latest, directory)?.json().to_string() + "\n"
    } else if args.html || args.markdown {
        page(directory, target, if args.html { Format::Html } else { Format::Markdown })?
    } else {
        text(directory, target)?
    };
    io::stdout().write_all(output.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

pub fn page(directory: &Path, target: Option<&str>, format: Format) -> Result<String> {
    let report = report(latest_incidents(directory, target)?.swap_remove(0), directory)?;
    let mut story = report.story().context(NO_STORY)?;
    story.context.extend(compare(&report.event, directory));
    Ok(format.page(&story))
}

fn text(directory: &Path, target: Option<&str>) -> Result<String> {
    let incidents = latest_incidents(directory, target)?;
    let comparison = incidents.first().and_then(|event| compare(event, directory));
    let tell = |event| Ok(report(event, directory)?.story().context(NO_STORY)?.text());
    let stories = incidents.into_iter().map(tell).collect::<Result<Vec<_>>>()?;
    let last_words = comparison.map(|sentence| format!("\n{}", paragraph("", &sentence)));
    Ok(stories.join(STORY_SEPARATOR) + &last_words.unwrap_or_default())
}

fn report(event: Event, directory: &Path) -> Result<Report> {
    let (before, left_out) = lead_up(directory, &event)?;
    let explanation = engine::advise(&event, &before).context(NO_STORY)?;
    let mut report = Report::new(event, before, &explanation);
    report.extras.before_left_out = left_out;
    Ok(report)
}

/// The story holds without the summaries, so a file that cannot be read costs only this sentence.
fn compare(event: &Event, directory: &Path) -> Option<String> {
    let summaries = summaries::read(directory).ok()??;
    let Event { names, owner, revision, .. } = event.clone();
    let subject = Subject::of(&Workload { names, owner, ..Workload::default() });
    let containers = Container::all(summaries.iter().filter(|summary| summary.subject == subject));
    let sentence = containers.first()?.comparison(&revision?)?.words(str::to_owned);
    Some(format!("On this node, {sentence}."))
}
