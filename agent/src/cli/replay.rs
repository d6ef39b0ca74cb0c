//! `nodescope replay`: runs a recording through the same engine as the daemon uses.

use std::{
    fs, io,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use model::{Bytes, Fact, Loss, Losses, Moment, Observation};

use report::page::Format;

use super::{explain, outputs::Outputs};
use crate::{
    daemon::pipeline::Pipeline,
    sink::{journal::Journal, lines::WhenFull},
    source::{
        recording::{Error, Recording},
        summaries,
    },
    worker::Workers,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodescope replay docs/demo.jsonl.gz --html incident.html
  nodescope replay node.jsonl --otlp-endpoint localhost:4317
  nodescope replay node.jsonl --state-dir story && nodescope explain --state-dir story")]
pub struct Args {
    /// Recording from `nodescope run --record`, plain or compressed with gzip.
    file: PathBuf,
    #[command(flatten)]
    outputs: Outputs,
    /// Write a journal to this directory, for `nodescope explain`, `events` and `recommend`.
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Write the page of the last incident to this file, as `nodescope explain --html` does.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub async fn run(mut args: Args) -> Result<ExitCode> {
    // The page is made from a journal, whether or not the user wants to keep that.
    let mut temporary = None;
    if args.html.is_some() && args.state_dir.is_none() {
        let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
        args.state_dir = Some(temporary.insert(directory).path().into());
    }
    let context = || format!("cannot replay {}", args.file.display());
    let recording = Recording::open(&args.file).with_context(context)?;
    let mut pipeline = build_pipeline(&args)?;
    let losses = pipeline.losses.clone();

    let (result, draining) = tokio::task::spawn_blocking(move || {
        let result = replay(recording, &mut pipeline);
        // Even if the recording is truncated, this makes the engine report a kill at its end.
        pipeline.observe(Observation(Moment::default(), Fact::Stopped));
        (result, pipeline.close())
    })
    .await?;
    draining.finished().await;

    result.with_context(context)?;
    check_outputs(&args.outputs, &losses)?;
    if let Some((path, directory)) = args.html.zip(args.state_dir) {
        let page = explain::page(&directory, None, Format::Html)
            .context("the recording has no death, warning or stall to make a page of")?;
        fs::write(&path, page).with_context(|| format!("cannot write {}", path.display()))?;
        let _ = writeln!(io::stderr(), "Wrote {}. Open it in a browser.", path.display());
    }
    Ok(ExitCode::SUCCESS)
}

fn build_pipeline(args: &Args) -> Result<Pipeline> {
    let mut pipeline = Pipeline::new(WhenFull::Wait, Workers::default());
    args.outputs.add_to(&mut pipeline, None, None)?;

    // If the events go to a file, they are also printed only when someone is watching.
    let is_quiet = args.outputs.writes_json_to_file() && !super::stdout_is_terminal();
    if !is_quiet && !args.outputs.writes_json_to_stdout() {
        pipeline.write_readable(io::stdout());
    }

    if let Some(directory) = &args.state_dir {
        add_journal(&mut pipeline, directory)?;
    }
    Ok(pipeline)
}

/// Adds a journal that has no limit on size or age.
fn add_journal(pipeline: &mut Pipeline, directory: &Path) -> Result<()> {
    let context = || {
        format!(
            "cannot write a journal in {}; set --state-dir to a directory that you can write to",
            directory.display()
        )
    };
    let journal = Journal::open(directory, Bytes(u64::MAX), Duration::MAX, pipeline.losses.clone())
        .with_context(context)?;
    journal.lock().with_context(context)?;
    pipeline.write_journal(journal);
    pipeline.write_summaries(directory);
    // The new file replaces the old one, so it must hold all that the old one did.
    for summary in summaries::read(directory)?.into_iter().flatten() {
        pipeline.observe(Observation(Moment::default(), Fact::Restored(Box::new(summary.into()))));
    }
    Ok(())
}

fn replay(mut recording: Recording, pipeline: &mut Pipeline) -> Result<(), Error> {
    while let Some(observation) = recording.next()? {
        // The engine's requests are ignored, because the recording already holds their results.
        pipeline.observe(observation);
    }
    Ok(())
}

/// Fails if any output has lost data.
fn check_outputs(outputs: &Outputs, losses: &Losses) -> Result<()> {
    ensure!(
        losses.get(Loss::SpansExportFailed) + losses.get(Loss::SpansRejected) == 0,
        "some spans did not reach the collector; check --otlp-endpoint and --otlp-protocol"
    );
    ensure!(
        losses.get(Loss::JournalWriteFailed) + losses.get(Loss::CheckpointWriteFailed) == 0,
        "the journal is incomplete; check that its disk has free space"
    );
    // Standard output is not checked, because a reader such as `head` may close it early.
    if outputs.writes_json_to_file() {
        ensure!(
            losses.get(Loss::EventsWriteFailed) == 0,
            "some events were not written; check that the disk of the --events file has free space"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::{io::Read, sync::LazyLock};

    use engine::Engine;
    use model::Depth;
    use proptest::{
        prelude::*,
        sample::{Index, select},
    };
    use report::{page::Format, story::Report, terminal};

    /// A real recording, split before and after each number. The numbers have the odd indices.
    static PIECES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let compressed = include_bytes!("../../tests/formats/recording-v1.jsonl.gz");
        let mut text = Vec::new();
        flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut text).unwrap();
        let runs = text.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| String::from_utf8_lossy(run).into()).collect()
    });

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(200))]
        #[test]
        fn no_numbers_in_a_recording_make_the_engine_or_its_stories_panic(
            changes in prop::collection::vec((any::<Index>(), select(vec![0, 1, u32::MAX.into(), 1 << 62, u64::MAX])), 1..100),
        ) {
            let mut pieces = PIECES.clone();
            for (place, number) in changes {
                pieces[2 * place.index(PIECES.len() / 2) + 1] = u64::to_string(&number);
            }
            let text = pieces.concat();

            let mut engine = Engine::default();
            let observations = text.lines().filter_map(|line| serde_json::from_str(line).ok());
            for event in observations.flat_map(|observation| engine.observe(observation).events) {
                prop_assert!(!terminal::line(&event).contains('\n'));
                if let Some(explanation) = engine::advise(&event, &[]) {
                    let report = Report::new(event, Vec::new(), &explanation);
                    let story = report.story().unwrap();
                    for told in [story.text(), Format::Html.page(&story), Format::Markdown.page(&story)] {
                        prop_assert!(told.contains("What to do"));
                    }
                }
            }
            prop_assert!(serde_json::to_string(&engine.snapshot(Depth::Full)).is_ok());
        }
    }
}
