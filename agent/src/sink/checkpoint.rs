//! Writes the engine's checkpoint to the state directory.
//!
//! Each file is replaced by a rename, so a crash of the agent leaves either the old checkpoint or the
//! new one. It is never synced, because it is of no use after a reboot.

use std::{
    hash::{DefaultHasher, Hasher},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use model::{
    Holder, Loss, Moment,
    checkpoint::{END, Entry, FILE_NAME, HISTORY_FILE_NAME},
    format::Format,
};

use super::{lines::Flushed, state_file};
use crate::{
    allocator,
    linux::boot,
    streak::Streak,
    worker::{Spec, Task, Work, Worker, Workers},
};

const MIN_INTERVAL: Duration = Duration::from_secs(5);
/// A large checkpoint is written less often, which bounds the rate of writes and the CPU time.
const INTERVAL_FOR_EACH_ENTRY: Duration = Duration::from_millis(20);
/// An unchanged checkpoint is still written this often, since its age shows how long no agent ran.
const REFRESH_INTERVAL: Duration = Duration::from_mins(1);
const HISTORY_INTERVAL: Duration = Duration::from_mins(5);

pub struct Checkpoints {
    worker: Worker<Writer>,
    next: Moment,
    next_history: Moment,
}

impl Checkpoints {
    pub fn start(directory: &Path, workers: &Workers) -> (Self, Flushed) {
        let writer =
            Writer { directory: directory.into(), last: None, failures: Streak::default() };
        let (worker, flushed) = workers.start_as(Writer::SPEC, writer);
        (Self { worker, next: Moment(0), next_history: Moment(0) }, flushed)
    }

    /// Saves whatever is due. The first call replaces the last agent's counters, which are out of date
    /// from then on.
    pub fn tick(
        &mut self,
        now: Moment,
        recent: impl FnOnce() -> Vec<Entry>,
        histories: impl FnOnce() -> Vec<Entry>,
    ) {
        if now < self.next || !self.worker.is_idle() {
            return;
        }
        let entries = recent();
        self.next = now + MIN_INTERVAL.max(INTERVAL_FOR_EACH_ENTRY * entries.len() as u32);
        self.worker.submit(Holder::NODE, (FILE_NAME, entries));
        if now >= self.next_history {
            self.next_history = now + HISTORY_INTERVAL;
            self.worker.submit(Holder::NODE, (HISTORY_FILE_NAME, histories()));
        }
    }

    pub fn save_for_successor(&self, recent: Vec<Entry>, histories: Vec<Entry>) {
        self.worker.submit(Holder::NODE, (FILE_NAME, recent));
        self.worker.submit(Holder::NODE, (HISTORY_FILE_NAME, histories));
    }
}

struct Writer {
    directory: PathBuf,
    /// The hash of what [`FILE_NAME`] holds, without its time, and when that was written.
    last: Option<(u64, Instant)>,
    failures: Streak,
}

impl Work for Writer {
    /// A file's name, and its entries.
    type Job = (&'static str, Vec<Entry>);
    type Answer = ();

    const SPEC: Spec = Spec {
        name: "checkpoint",
        queue: 4,
        timeout: Duration::from_secs(30),
        queue_full: Loss::CheckpointWriteFailed,
        timed_out: None,
    };

    fn run(&mut self, (name, entries): Self::Job, task: &Task<Self>) {
        let path = self.directory.join(name);
        let _ = task.begin(path.display());
        let written = if name == FILE_NAME {
            self.replace_if_changed(&path, &entries)
        } else {
            let written = replace(&path, &entries);
            // The copy of the histories is as large as a scrape, and the two should not add up.
            drop(entries);
            allocator::shrink();
            written
        };
        if written.is_err() {
            task.lose(Loss::CheckpointWriteFailed, 1);
        }
        if let Some(error) = self.failures.new_error(&written) {
            tracing::warn!("cannot write the checkpoint {}: {error}", path.display());
        }
    }
}

impl Writer {
    fn replace_if_changed(&mut self, path: &Path, entries: &[Entry]) -> io::Result<()> {
        let mut hasher = DefaultHasher::new();
        for entry in entries.iter().filter(|entry| !matches!(entry, Entry::Taken(_))) {
            hasher.write(&serde_json::to_vec(entry)?);
        }
        let hash = hasher.finish();
        if self.last.is_none_or(|(last, at)| last != hash || at.elapsed() >= REFRESH_INTERVAL) {
            replace(path, entries)?;
            self.last = Some((hash, Instant::now()));
        }
        Ok(())
    }
}

fn replace(path: &Path, entries: &[Entry]) -> io::Result<()> {
    state_file::replace(path, |out| write(out, entries))
}

fn write(mut out: impl Write, entries: &[Entry]) -> io::Result<()> {
    writeln!(out, "{}\n{}", Format::CHECKPOINT.header(), serde_json::json!(boot::origin()?))?;
    for entry in entries {
        serde_json::to_writer(&mut out, entry)?;
        writeln!(out)?;
    }
    writeln!(out, "{END}")?;
    out.flush()
}
