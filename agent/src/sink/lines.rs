//! Writing lines from a worker, so that a slow disk or a full pipe holds up nothing.

use std::{
    io::{ErrorKind, Write},
    time::{Duration, Instant},
};

use model::{Holder, Loss};

use crate::worker::{Finished, Spec, Task, Work, Worker, Workers};

const BATCH_LINES: usize = 64;
/// How often an idle output is flushed, which is when the journal drops what has aged.
const IDLE_FLUSH: Duration = Duration::from_secs(3600);

/// What to do with a line when the queue is full.
#[derive(Clone, Copy, PartialEq)]
pub enum WhenFull {
    /// A live node does not wait.
    Drop,
    /// A replay can.
    Wait,
}

/// Where lines go, and what to call a loss there.
pub struct Destination {
    pub worker: &'static str,
    /// For people.
    pub name: String,
    pub output: Box<dyn Write + Send>,
    pub queue_full: Loss,
    pub write_failed: Loss,
}

pub struct Lines {
    worker: Worker<Writer>,
    when_full: WhenFull,
}

/// Resolves once a sink is dropped and all that it was given is written.
pub type Flushed = Finished;

impl Lines {
    pub fn start(to: Destination, when_full: WhenFull, workers: &Workers) -> (Self, Flushed) {
        let spec = Spec { name: to.worker, queue_full: to.queue_full, ..Writer::SPEC };
        let writer = Writer { to, is_failing: false, flushed: Instant::now() };
        let (worker, flushed) = workers.start_as(spec, writer);
        (Self { worker, when_full }, flushed)
    }

    pub fn send(&self, holder: Holder, mut line: Vec<u8>) {
        line.push(b'\n');
        match self.when_full {
            WhenFull::Drop => self.worker.submit(holder, line),
            WhenFull::Wait => self.worker.submit_blocking(holder, line),
        }
    }

    /// Waits until what has been sent is written, or for `timeout`.
    pub fn flush(&self, timeout: Duration) {
        self.worker.wait_until_idle(timeout);
    }
}

struct Writer {
    to: Destination,
    is_failing: bool,
    flushed: Instant,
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
        lines.append(&mut task.take_jobs(BATCH_LINES, |_| true));
        self.write(&lines, task);
    }

    fn next_wake(&self) -> Option<Instant> {
        Some(self.flushed + IDLE_FLUSH)
    }

    fn wake(&mut self, task: &Task<Self>) {
        self.write(&[], task);
    }
}

impl Writer {
    /// Each write is of whole lines, and is flushed.
    fn write(&mut self, lines: &[Vec<u8>], task: &Task<Self>) {
        let Destination { name, output, write_failed, .. } = &mut self.to;
        // An output has no second thread, so it is never told to leave a subject alone.
        let _ = task.begin(&name);
        let written = output.write_all(&lines.concat()).and_then(|()| output.flush());
        if let Err(error) = &written {
            task.lose(*write_failed, lines.len() as u64);
            if !self.is_failing && error.kind() != ErrorKind::BrokenPipe {
                tracing::error!("cannot write to {name}: {error}");
            }
        }
        self.is_failing = written.is_err();
        self.flushed = Instant::now();
    }
}
