//! The running agent, for `nodescope run` and `nodescope trace`.
//!
//! One thread owns the sources, the engine and the outputs, and runs the [`event_loop`]. The other
//! threads reach it only through a [`Link`], so that they keep working if it hangs.

mod event_loop;
mod health;
mod link;
pub mod pipeline;
pub mod reload;
mod requests;
pub mod supervision;

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use model::{Fact, HookKind, Observation, Status, observation::Policy};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, timeout_at},
};

pub use self::health::{Health, MAX_SILENCE};
use self::{
    event_loop::EventLoop,
    link::Link,
    pipeline::{Draining, Pipeline},
    reload::Reloader,
};
use crate::{
    linux::clock,
    source::{Coverage, list, live::Live, process::Tracking},
    worker::Worker,
};

/// This leaves time to detach the probes within the five seconds that an exit may take.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Options {
    pub coverage: Coverage,
    /// `None` takes the cheapest kind of hook that attaches.
    pub hooks: Option<HookKind>,
    pub sources: list::Options,
    /// Its seed, and whatever follows from the sources' options, are filled in at the start.
    pub policy: Policy,
    pub reloader: Option<Arc<Worker<Reloader>>>,
}

pub struct Daemon {
    status: watch::Receiver<Arc<Status>>,
    link: Arc<Link>,
    /// Resolves once the event loop has ended.
    ended: oneshot::Receiver<Draining>,
    /// Resolves once the kernel's hooks are detached.
    detached: oneshot::Receiver<()>,
}

impl Daemon {
    /// Must be called within the runtime.
    pub fn start(options: Options, mut pipeline: Pipeline) -> Result<Self> {
        let link = Arc::new(Link::new(pipeline.workers.clone())?);
        tokio::spawn(link.workers.clone().supervise());
        let (publisher, status) = watch::channel(Arc::default());
        let (send_ended, ended) = oneshot::channel();
        let (send_detached, detached) = oneshot::channel();
        let daemon = Self { status, link: link.clone(), ended, detached };
        thread::Builder::new().name("engine".into()).spawn(move || {
            let Options { coverage, hooks, sources, policy, reloader } = options;
            let load_rate = sources.config.load_rate;
            let mut live = Live::start(sources, coverage, hooks, link.workers.clone());
            link.tracking.get_or_init(|| live.sources.process.tracking());
            link.programs.get_or_init(|| live.node.bpf.programs());
            let policy = Policy {
                seed: RandomState::new().hash_one(0),
                load_rate,
                awaits_parses: live.sources.parsers.is_running(),
                ..policy
            };
            pipeline.observe(Observation(clock::now(), Fact::Started(policy)));
            let event_loop = EventLoop {
                live: &mut live,
                pipeline,
                reloader,
                link: &link,
                publisher: &publisher,
            };
            let _ = send_ended.send(event_loop.run());
            drop(live);
            drop(send_detached);
        })?;
        Ok(daemon)
    }

    pub fn health(&self) -> Health {
        Health::new(self.status.clone(), self.link.clone())
    }

    /// Returns `None` until the probes are attached, and if no binaries are read.
    pub fn tracking(&self) -> Option<&Tracking> {
        self.link.tracking.get()?.as_ref()
    }

    pub async fn ready(&mut self) -> Result<Arc<Status>> {
        let status = self.status.wait_for(|status| status.ready).await;
        Ok(status.context("the agent failed to start")?.clone())
    }

    /// Resolves only if the engine's thread has panicked.
    pub async fn failed(&mut self) -> anyhow::Error {
        while self.status.changed().await.is_ok() {}
        anyhow::anyhow!("the engine stopped unexpectedly")
    }

    /// Takes a last reading, and gives the outputs a moment to deliver it.
    pub async fn stop(self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        self.link.ask_to_stop();
        let tracking = self.tracking().cloned();
        let uprobes_removed = tokio::task::spawn_blocking(move || {
            if let Some(tracking) = tracking {
                tracking.stop(FLUSH_TIMEOUT);
            }
        });
        let flush = async {
            if let Ok(draining) = self.ended.await {
                draining.finished().await;
            }
            let _ = uprobes_removed.await;
        };
        if timeout_at(deadline, flush).await.is_err() {
            tracing::warn!("stopping without waiting any longer for the outputs and the probes");
        }
        // An exit detaches the hooks too, but not while a hung thread keeps the process alive.
        let _ = timeout_at(deadline, self.detached).await;
    }
}

pub fn host_name() -> Option<String> {
    Some(rustix::system::uname().nodename().to_str().ok()?.to_owned())
}
