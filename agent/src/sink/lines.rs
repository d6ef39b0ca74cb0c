//! Writing lines from a thread of their own, so that a slow disk or a full pipe holds up nothing.

use std::{
    io::Write,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel},
    },
    thread,
    time::Duration,
};

use tokio::sync::oneshot;

use crate::model::{Loss, Losses};

const QUEUE_LINES: usize = 8192;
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
    pub name: String,
    pub output: Box<dyn Write + Send>,
    pub queue_full: Loss,
    pub write_failed: Loss,
}

pub struct Lines {
    queue: SyncSender<Vec<u8>>,
    when_full: WhenFull,
    queue_full: Loss,
    losses: Arc<Losses>,
}

/// Resolves once the [`Lines`] is dropped and all that it was given is written.
pub type Flushed = oneshot::Receiver<()>;

impl Lines {
    pub fn start(to: Destination, when_full: WhenFull, losses: Arc<Losses>) -> (Self, Flushed) {
        let (queue, lines) = sync_channel(QUEUE_LINES);
        let (done, flushed) = oneshot::channel();
        let this = Self { queue, when_full, queue_full: to.queue_full, losses: losses.clone() };
        thread::spawn(move || {
            write_all(&lines, to, &losses);
            let _ = done.send(());
        });
        (this, flushed)
    }

    pub fn send(&self, mut line: Vec<u8>) {
        line.push(b'\n');
        let queued = match self.when_full {
            WhenFull::Drop => self.queue.try_send(line).is_ok(),
            WhenFull::Wait => self.queue.send(line).is_ok(),
        };
        if !queued {
            self.losses.add(self.queue_full, 1);
        }
    }
}

/// Each write is of whole lines, and is flushed.
fn write_all(lines: &Receiver<Vec<u8>>, mut to: Destination, losses: &Losses) {
    let mut is_failing = false;
    loop {
        let first = match lines.recv_timeout(IDLE_FLUSH) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        let batch: Vec<_> = first.into_iter().chain(lines.try_iter().take(64)).collect();
        let written = to.output.write_all(&batch.concat()).and_then(|()| to.output.flush());
        if let Err(error) = &written {
            losses.add(to.write_failed, batch.len() as u64);
            if !is_failing && error.kind() != std::io::ErrorKind::BrokenPipe {
                tracing::error!("cannot write to {}: {error}", to.name);
            }
        }
        is_failing = written.is_err();
    }
}
