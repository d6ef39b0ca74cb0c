//! Writes lines on a worker thread, so that a slow disk or a full pipe does not block the caller.

use std::{
    io::{ErrorKind, Write},
    time::{Duration, Instant},
};

use model::{Holder, Loss};

use crate::worker::{Finished, Spec, Task, Work, Worker, Workers};

const MAX_BATCH_LINES: usize = 64;
/// How often an idle output is flushed. The journal deletes its expired files when it is flushed.
const IDLE_FLUSH_INTERVAL: Duration = Duration::from_hours(1);

/// What to do with a line when the queue is full.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    /// Drop a line. A live agent must never wait for an output.
    Drop,
    /// Wait for room. A replay can wait, and so loses nothing.
    Wait,
}

/// Where lines are written, and which losses to count for that output.
pub struct Destination {
    /// The worker's name, as `/status` shows it.
    pub worker: &'static str,
    /// The output's name in error messages.
    pub name: String,
    pub output: Box<dyn Write + Send>,
    pub queue_full: Loss,
    pub write_failed: Loss,
}

/// The sending end of an output.
pub struct Lines {
    worker: Worker<Writer>,
    when_full: WhenFull,
}

/// Resolves once a sink has been dropped and has written everything that it was given.
pub type Flushed = Finished;

impl Lines {
    pub fn start(to: Destination, when_full: WhenFull, workers: &Workers) -> (Self, Flushed) {
        let spec = Spec { name: to.worker, queue_full: to.queue_full, ..Writer::SPEC };
        let writer = Writer { to, is_failing: false, last_flush: Instant::now() };
        let (worker, flushed) = workers.start_as(spec, writer);
        (Self { worker, when_full }, flushed)
    }

    /// Queues one line, and adds its newline. `holder` is charged for the room in the queue.
    pub fn send(&self, holder: Holder, mut line: Vec<u8>) {
        line.push(b'\n');
        match self.when_full {
            WhenFull::Drop => self.worker.submit(holder, line),
            WhenFull::Wait => self.worker.submit_blocking(holder, line),
        }
    }

    /// Waits until the queued lines are written, or until `timeout` has passed.
    pub fn flush(&self, timeout: Duration) {
        self.worker.wait_until_idle(timeout);
    }
}

struct Writer {
    to: Destination,
    /// The last write failed. Only the first of a series of failures is logged.
    is_failing: bool,
    last_flush: Instant,
}

impl Work for Writer {
    type Job = Vec<u8>;
    type Answer = ();

    const SPEC: Spec = Spec {
        name: "events",
        queue: 8192,
        timeout: Duration::from_secs(30),
        queue_full: Loss::EventsQueueFull,
        timed_out: None,
    };

    fn run(&mut self, first: Vec<u8>, task: &Task<Self>) {
        let mut lines = vec![first];
        lines.append(&mut task.take_jobs(MAX_BATCH_LINES, |_| true));
        self.write(&lines, task);
    }

    fn next_wake(&self) -> Option<Instant> {
        Some(self.last_flush + IDLE_FLUSH_INTERVAL)
    }

    fn wake(&mut self, task: &Task<Self>) {
        self.write(&[], task);
    }
}

impl Writer {
    /// Writes whole lines, and flushes the output.
    fn write(&mut self, lines: &[Vec<u8>], task: &Task<Self>) {
        let Destination { name, output, write_failed, .. } = &mut self.to;
        // An output has only one thread, so `begin` never tells it to skip the write.
        let _ = task.begin(&name);
        let written = output.write_all(&lines.concat()).and_then(|()| output.flush());
        if let Err(error) = &written {
            task.lose(*write_failed, lines.len() as u64);
            if !self.is_failing && error.kind() != ErrorKind::BrokenPipe {
                tracing::error!("cannot write to {name}: {error}");
            }
        }
        self.is_failing = written.is_err();
        self.last_flush = Instant::now();
    }
}
