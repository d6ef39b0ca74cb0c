//! Writes the summaries to the state directory. They hold weeks of watching, so each file is synced before it
//! replaces the last.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use model::{
    Holder, Loss, Moment,
    format::Format,
    summary::{FILE_NAME, Summary},
};

use super::{lines::Flushed, state_file};
use crate::{
    streak::Streak,
    worker::{Spec, Task, Work, Worker, Workers},
};

const ROUTINE_INTERVAL: Duration = Duration::from_mins(2);
/// News is saved at once, but a node that always has some waits this long for each of its summaries.
const GAP_FOR_EACH: Duration = Duration::from_millis(100);

pub struct SummaryFile {
    worker: Worker<Writer>,
    /// The engine's count of news at the last write.
    saved_news: u64,
    not_before: Moment,
    next_routine: Moment,
}

impl SummaryFile {
    pub fn start(directory: &Path, workers: &Workers) -> (Self, Flushed) {
        let writer = Writer { path: directory.join(FILE_NAME), failures: Streak::default() };
        let (worker, flushed) = workers.start_as(Writer::SPEC, writer);
        (Self { worker, saved_news: 0, not_before: Moment(0), next_routine: Moment(0) }, flushed)
    }

    pub fn tick(&mut self, now: Moment, news: u64, summaries: impl FnOnce() -> Vec<Summary>) {
        let is_due = now >= self.next_routine || news != self.saved_news;
        if !is_due || now < self.not_before || !self.worker.is_idle() {
            return;
        }
        let summaries = summaries();
        self.saved_news = news;
        self.not_before = now + GAP_FOR_EACH * summaries.len() as u32;
        self.next_routine = now + ROUTINE_INTERVAL;
        self.save(summaries);
    }

    pub fn save(&self, summaries: Vec<Summary>) {
        self.worker.submit(Holder::NODE, summaries);
    }
}

struct Writer {
    path: PathBuf,
    failures: Streak,
}

impl Work for Writer {
    type Job = Vec<Summary>;
    type Answer = ();

    const SPEC: Spec = Spec {
        name: "summaries",
        queue: 2,
        timeout: Duration::from_secs(30),
        queue_full: Loss::CheckpointWriteFailed,
        timed_out: None,
    };

    fn run(&mut self, summaries: Vec<Summary>, task: &Task<Self>) {
        let _ = task.begin(self.path.display());
        let written = state_file::replace(&self.path, |out| write(out, &summaries));
        if written.is_err() {
            task.lose(Loss::CheckpointWriteFailed, 1);
        }
        if let Some(error) = self.failures.new_error(&written) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
    }
}

fn write(mut out: BufWriter<File>, summaries: &[Summary]) -> io::Result<()> {
    writeln!(out, "{}", Format::SUMMARIES.header())?;
    for summary in summaries {
        serde_json::to_writer(&mut out, summary)?;
        writeln!(out)?;
    }
    out.into_inner()?.sync_data()
}
