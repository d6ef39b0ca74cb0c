//! The state that the engine's thread shares with the other threads.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant, SystemTime},
};

use model::{Depth, Status, WallTime};
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::oneshot;

use crate::{
    source::{bpf::Programs, process::Tracking},
    worker::{Workers, lock},
};

/// How long a query waits for a new status before it falls back to the last published one.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// A request for a new status.
pub struct Query {
    pub depth: Depth,
    pub reply: oneshot::Sender<Arc<Status>>,
}

/// When the engine completed a tick, by both clocks.
#[derive(Clone, Copy)]
pub struct Tick {
    /// The monotonic time, for the health check.
    pub instant: Instant,
    /// The time to report in the status.
    pub wall_time: WallTime,
}

/// The only connection between the engine's thread and the others.
pub struct Link {
    /// The process tracker, if there is one. This is set once the probes are attached.
    pub tracking: OnceLock<Option<Tracking>>,
    /// The loaded eBPF programs. This is set once the probes are attached.
    pub programs: OnceLock<Arc<Programs>>,
    pub workers: Workers,
    last_tick: Mutex<Option<Tick>>,
    /// An eventfd that wakes the event loop.
    waker: OwnedFd,
    queries: Mutex<Vec<Query>>,
    is_stopping: AtomicBool,
}

impl Link {
    pub fn new(workers: Workers) -> io::Result<Self> {
        Ok(Self {
            tracking: OnceLock::new(),
            programs: OnceLock::new(),
            workers,
            last_tick: Mutex::default(),
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            queries: Mutex::default(),
            is_stopping: false.into(),
        })
    }

    pub fn record_tick(&self) {
        let tick = Tick { instant: Instant::now(), wall_time: SystemTime::now().into() };
        *lock(&self.last_tick) = Some(tick);
    }

    pub fn last_tick(&self) -> Option<Tick> {
        *lock(&self.last_tick)
    }

    pub fn request_status(&self, depth: Depth) -> oneshot::Receiver<Arc<Status>> {
        let (reply, answer) = oneshot::channel();
        let mut queries = lock(&self.queries);
        // Without this, queries that have timed out would pile up while the engine hangs.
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

    pub fn request_stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.wake();
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Returns a descriptor that becomes readable after a query or a stop request, and stays
    /// readable until [`Self::reset_waker`] is called.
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
