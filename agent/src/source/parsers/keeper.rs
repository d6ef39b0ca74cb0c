//! The worker that decides when probes come off. It reads no file, and waits for no other worker.

use std::{
    convert::Infallible,
    io,
    io::Read,
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    time::{Duration, Instant},
};

use model::{Fact, Loss, Moment, event::ProbeDetached};
use rustix::event::{PollFd, PollFlags, poll};

use super::{
    Shared,
    attachments::{AttachmentId, Scope},
    maps::Execs,
};
use crate::{
    linux::clock,
    worker::{Spec, Task, Work, lock},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// A byte written to the first end wakes the keeper. So does the SIGIO of a broken lease.
pub fn wake_channel() -> io::Result<(UnixStream, UnixStream)> {
    let (waker, wakes) = UnixStream::pair()?;
    waker.set_nonblocking(true)?;
    wakes.set_nonblocking(true)?;
    signal_hook::low_level::pipe::register(libc::SIGIO, waker.try_clone()?)?;
    Ok((waker, wakes))
}

pub struct Keeper {
    shared: Arc<Shared>,
    execs: Execs,
    wakes: UnixStream,
    checked_at: Moment,
}

impl Work for Keeper {
    type Job = Infallible;
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "keeper",
        queue: 0,
        timeout: Duration::from_secs(30),
        queue_full: Loss::TooManyProbes,
        timed_out: None,
    };

    fn run(&mut self, job: Infallible, _: &Task<Self>) {
        match job {}
    }

    /// It does its own waiting, on descriptors.
    fn next_wake(&self) -> Option<Instant> {
        Some(Instant::now())
    }

    fn wake(&mut self, task: &Task<Self>) {
        let was_woken = self.wait();
        while let Some(pid) = self.execs.next_pid() {
            lock(&self.shared.attachments).process_execed(pid);
        }
        let now = clock::now();
        let is_check_due = now - self.checked_at >= CHECK_INTERVAL;
        if was_woken || is_check_due {
            let scopes = lock(&self.shared.attachments).scopes();
            for (id, scope) in scopes {
                if let Scope::AllProcesses(lease) = scope
                    && (lease.is_broken() || (is_check_due && lease.has_changed()))
                {
                    lock(&self.shared.attachments).remove(id, true);
                }
            }
        }
        if is_check_due {
            self.expire_and_throttle(now, task);
            self.checked_at = now;
        }
    }
}

impl Keeper {
    pub fn new(shared: Arc<Shared>, execs: Execs, wakes: UnixStream) -> Self {
        Self { shared, execs, wakes, checked_at: clock::now() }
    }

    /// Waits for news or the next check, and takes off the probes of each process that has ended.
    /// Returns whether someone woke it.
    fn wait(&mut self) -> bool {
        // Only the descriptors are kept during the wait. A lease would keep its writer waiting.
        let scopes = lock(&self.shared.attachments).scopes();
        let processes: Vec<(AttachmentId, _)> = scopes
            .into_iter()
            .filter_map(|(id, scope)| match scope {
                Scope::Process(_, pidfd) => Some((id, pidfd)),
                Scope::AllProcesses(_) => None,
            })
            .collect();
        let descriptors = [self.wakes.as_fd(), self.execs.as_fd()]
            .into_iter()
            .chain(processes.iter().map(|(_, pidfd)| pidfd.as_fd()));
        let mut polled: Vec<_> =
            descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = (self.checked_at + CHECK_INTERVAL) - clock::now();
        // An interrupted wait is only a short one.
        let _ = poll(&mut polled, timeout.try_into().ok().as_ref());
        for ((id, _), polled) in processes.iter().zip(&polled[2..]) {
            if !polled.revents().is_empty() {
                lock(&self.shared.attachments).remove(*id, false);
            }
        }
        self.wakes.read(&mut [0; 256]).is_ok()
    }

    fn expire_and_throttle(&self, now: Moment, task: &Task<Self>) {
        let Shared { options, hits, attachments, .. } = &*self.shared;
        let mut attachments = lock(attachments);
        attachments.expire(now, options.keep);
        let shed =
            attachments.shed(hits, now - self.checked_at, options.max_rate, now + options.keep);
        drop(attachments);
        for shed in shed {
            task.lose(Loss::TooFrequent, 1);
            task.answer(Fact::ProbeDetached(ProbeDetached {
                path: shed.name,
                function: options.functions[shed.function].symbol.clone(),
                hits_per_second: shed.hits_per_second,
            }));
        }
    }
}
