//! `nodescope replay`: a recording through the same engine.

use std::{io, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result, ensure};
use model::{Bytes, Fact, Loss, Moment, Observation};

use super::outputs::Outputs;
use crate::{
    daemon::pipeline::{Pipeline, is_stdout},
    sink::{journal::Journal, lines::WhenFull},
    source::recording::{Error, Recording},
    worker::Workers,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  nodescope replay docs/demo.jsonl.gz
  nodescope replay node.jsonl --otlp-endpoint localhost:4317
  nodescope replay node.jsonl --state-dir story && nodescope explain --state-dir story")]
pub struct Args {
    /// What `nodescope run --record` wrote, plain or gzipped
    file: PathBuf,
    #[command(flatten)]
    outputs: Outputs,
    /// Keep a journal in this directory, for `explain` and `events`
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let context = || format!("cannot replay {}", args.file.display());
    let recording = Recording::open(&args.file).with_context(context)?;
    let mut pipeline = Pipeline::new(WhenFull::Wait, Workers::default());
    args.outputs.add_to(&mut pipeline, None, None)?;
    let events = args.outputs.events.as_deref();

    if events.is_none() || (super::stdout_is_terminal() && !is_stdout(events)) {
        pipeline.write_readable(io::stdout());
    }
    if let Some(directory) = &args.state_dir {
        let journal =
            Journal::open(directory, Bytes(u64::MAX), Duration::MAX, pipeline.losses.clone());
        let journal = journal.and_then(|journal| journal.lock().map(|()| journal));
        pipeline.keep_journal(journal.with_context(|| {
            format!(
                "cannot keep a journal in {}; give --state-dir a directory of your own",
                directory.display()
            )
        })?);
    }
    let losses = pipeline.losses.clone();

    let replaying =
        tokio::task::spawn_blocking(move || (replay(recording, &mut pipeline), pipeline.close()));
    let (replayed, draining) = replaying.await?;
    draining.finished().await;
    replayed.with_context(context)?;
    ensure!(
        losses.get(Loss::SpansExportFailed) + losses.get(Loss::SpansRejected) == 0,
        "some spans did not reach the collector; check --otlp-endpoint and --otlp-protocol"
    );
    ensure!(
        losses.get(Loss::JournalWriteFailed) == 0,
        "the journal is incomplete; check that its disk has room"
    );
    // A reader such as `head` may close standard output early, which is no failure.
    ensure!(
        losses.get(Loss::EventsWriteFailed) == 0 || events.is_none() || is_stdout(events),
        "some events were not written; check that their disk has room"
    );
    Ok(ExitCode::SUCCESS)
}

fn replay(mut recording: Recording, pipeline: &mut Pipeline) -> Result<(), Error> {
    let replayed =
        std::iter::from_fn(|| recording.next().transpose()).try_for_each(|observation| {
            observation.map(|observation| drop(pipeline.observe(observation)))
        });
    // A recording that was cut short still tells of the kill that it ends on.
    pipeline.observe(Observation(Moment::default(), Fact::Stopped));
    replayed
}

#[cfg(test)]
mod tests {
    use std::{io::Read, sync::LazyLock};

    use engine::Engine;
    use model::{Depth, event::Body};
    use proptest::{
        prelude::*,
        sample::{Index, select},
    };
    use report::{story, terminal};

    /// A real recording, cut before and after each run of digits.
    static PIECES: LazyLock<Vec<String>> = LazyLock::new(|| {
        let (packed, mut text) =
            (include_bytes!("../../tests/formats/recording-v1.jsonl.gz"), Vec::new());
        flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut text).unwrap();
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
            let (mut engine, text) = (Engine::default(), pieces.concat());
            let observations = text.lines().filter_map(|line| serde_json::from_str(line).ok());
            for event in observations.flat_map(|observation| engine.observe(observation).events) {
                prop_assert!(!terminal::line(&event).contains('\n'));
                if let Body::OomKill(kill) = &event.body {
                    let diagnosis = engine::diagnose(&event, kill, &[]);
                    prop_assert!(story::tell(&event, kill, &[], &diagnosis).contains("What to do"));
                }
            }
            prop_assert!(serde_json::to_string(&engine.snapshot(Depth::Whole)).is_ok());
        }
    }
}
