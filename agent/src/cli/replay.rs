//! `nodescope replay`: a recording through the same engine.

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};

use super::{
    flags::Outputs,
    pipeline::{Pipeline, is_stdout},
};
use crate::{
    model::{Fact, Loss, Moment, Observation},
    sink::lines::WhenFull,
    source::recording::{Error, Recording},
};

#[derive(clap::Args)]
pub struct Args {
    /// What `nodescope run --record` wrote, plain or gzipped
    file: PathBuf,
    #[command(flatten)]
    outputs: Outputs,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let context = || format!("cannot replay {}", args.file.display());
    let recording = Recording::open(&args.file).with_context(context)?;
    let mut pipeline = Pipeline::new(WhenFull::Wait);
    pipeline.send_spans(args.outputs.otlp()?)?;
    let events = args.outputs.events.as_deref();
    pipeline.write_json(events)?;
    if events.is_none() || (super::stdout_is_terminal() && !is_stdout(events)) {
        pipeline.write_readable(io::stdout());
    }
    let losses = pipeline.losses.clone();

    let replaying =
        tokio::task::spawn_blocking(move || (replay(recording, &mut pipeline), pipeline.close()));
    let (replayed, draining) = replaying.await?;
    draining.finished().await;
    replayed.with_context(context)?;
    ensure!(
        losses.get(Loss::SpansExportFailed) + losses.get(Loss::SpansRejected) == 0,
        "some spans did not reach the collector"
    );
    // A reader such as `head` may close standard output early, which is no failure.
    ensure!(
        losses.get(Loss::EventsWriteFailed) == 0 || events.is_none() || is_stdout(events),
        "some events were not written"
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
