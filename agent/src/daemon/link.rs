//! What the engine's thread shares with the other threads.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use model::{Depth, Status, WallTime};
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::oneshot;

use crate::{
    source::{bpf::Programs, process::Tracking},
    worker::{Workers, lock},
};

/// How long a query waits for a new status before it takes the last one.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// A request for a new status.
pub struct Query {
    pub depth: Depth,
    pub reply: oneshot::Sender<Arc<Status>>,
}

pub struct Link {
    pub last_tick: Mutex<Option<(Instant, WallTime)>>,
    /// These two are set once the probes are attached.
    pub tracking: OnceLock<Option<Tracking>>,
    pub programs: OnceLock<Arc<Programs>>,
    pub workers: Workers,
    /// A write to it ends the event loop's wait.
    waker: OwnedFd,
    queries: Mutex<Vec<Query>>,
    is_stopping: AtomicBool,
}

impl Link {
    pub fn new(workers: Workers) -> io::Result<Self> {
        Ok(Self {
            last_tick: Mutex::default(),
            tracking: OnceLock::new(),
            programs: OnceLock::new(),
            workers,
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            queries: Mutex::default(),
            is_stopping: false.into(),
        })
    }

    pub fn ask_for_status(&self, depth: Depth) -> oneshot::Receiver<Arc<Status>> {
        let (reply, answer) = oneshot::channel();
        let mut queries = lock(&self.queries);
        queries.retain(|earlier| !earlier.reply.is_closed());
        queries.push(Query { depth, reply });
        drop(queries);
        self.wake();
        answer
    }

    pub fn has_queries(&self) -> bool {
        !lock(&self.queries).is_empty()
    }

    pub fn take_queries(&self) -> Vec<Query> {
        std::mem::take(&mut lock(&self.queries))
    }

    pub fn ask_to_stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.wake();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// It is readable from a query or a request to stop until [`Self::reset_waker`].
    pub fn waker(&self) -> BorrowedFd<'_> {
        self.waker.as_fd()
    }

    pub fn reset_waker(&self) {
        let _ = rustix::io::read(&self.waker, &mut [0; 8]);
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
    }
}
