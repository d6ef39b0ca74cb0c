//! The worker that decides when to detach probes. It reads no file, and waits for no other worker.
//!
//! Probes are detached when their process exits or execs, when their file is about to be written or
//! has changed, when no process has used them for a while, and when they are hit too often.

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
    attachments::{AttachmentId, Scope, Throttled},
    maps::Execs,
};
use crate::{
    linux::clock,
    worker::{Spec, Task, Work, lock},
};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Returns a socket pair. The keeper reads the second socket, and wakes when a byte is written to
/// the first. The SIGIO of a broken lease writes such a byte too.
pub fn wake_channel() -> io::Result<(UnixStream, UnixStream)> {
    let (waker, wake_receiver) = UnixStream::pair()?;
    waker.set_nonblocking(true)?;
    wake_receiver.set_nonblocking(true)?;
    signal_hook::low_level::pipe::register(libc::SIGIO, waker.try_clone()?)?;
    Ok((waker, wake_receiver))
}

pub struct Keeper {
    shared: Arc<Shared>,
    execs: Execs,
    wake_receiver: UnixStream,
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

    /// The keeper is always due, because it does its own waiting in [`Self::wait`].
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
    pub fn new(shared: Arc<Shared>, execs: Execs, wake_receiver: UnixStream) -> Self {
        Self { shared, execs, wake_receiver, checked_at: clock::now() }
    }

    /// Waits for a wake-up, an exec, an exit or the next check. Then detaches the probes of each
    /// process that has ended. Returns whether there was a wake-up.
    fn wait(&mut self) -> bool {
        // Only the pidfds are held during the wait. Holding a lease would keep its writer waiting.
        let scopes = lock(&self.shared.attachments).scopes();
        let processes: Vec<(AttachmentId, _)> = scopes
            .into_iter()
            .filter_map(|(id, scope)| match scope {
                Scope::Process(_, pidfd) => Some((id, pidfd)),
                Scope::AllProcesses(_) => None,
            })
            .collect();

        let descriptors = [self.wake_receiver.as_fd(), self.execs.as_fd()]
            .into_iter()
            .chain(processes.iter().map(|(_, pidfd)| pidfd.as_fd()));
        let mut polled: Vec<_> =
            descriptors.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let timeout = (self.checked_at + CHECK_INTERVAL) - clock::now();
        // An interrupted poll only ends the wait early, so its error is ignored.
        let _ = poll(&mut polled, timeout.try_into().ok().as_ref());

        let polled_pidfds = &polled[2..];
        for ((id, _), pidfd) in processes.iter().zip(polled_pidfds) {
            if !pidfd.revents().is_empty() {
                lock(&self.shared.attachments).remove(*id, false);
            }
        }
        self.wake_receiver.read(&mut [0; 256]).is_ok()
    }

    /// Detaches the probes that are unused or hit too often, and reports the latter.
    fn expire_and_throttle(&self, now: Moment, task: &Task<Self>) {
        let Shared { options, hits, attachments, .. } = &*self.shared;
        let mut attachments = lock(attachments);
        attachments.expire(now, options.keep);
        let elapsed = now - self.checked_at;
        let throttled = attachments.throttle(hits, elapsed, options.max_rate, now + options.keep);
        drop(attachments);

        for Throttled { name, function, hits_per_second } in throttled {
            task.lose(Loss::TooFrequent, 1);
            task.answer(Fact::ProbeDetached(ProbeDetached {
                path: name,
                function: options.functions[function].symbol.clone(),
                hits_per_second,
            }));
        }
    }
}
