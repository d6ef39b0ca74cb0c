//! The thread that owns the live sources and the pipeline, for `run` and `trace`.

use std::{
    hash::{BuildHasher, RandomState},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use rustix::event::{EventfdFlags, eventfd};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use super::pipeline::{Draining, Pipeline};
use crate::{
    model::{Fact, Observation, Status, observation::Policy},
    source::{Live, clock, kernel},
};

/// Leaves time to detach the probes within the five seconds that an exit may take.
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

pub struct Watcher {
    pub status: watch::Receiver<Arc<Status>>,
    bell: Arc<Bell>,
    ended: oneshot::Receiver<Draining>,
}

/// Gets the thread's attention.
struct Bell {
    fd: OwnedFd,
    wants_status: AtomicBool,
    wants_stop: AtomicBool,
}

impl Bell {
    fn ring(&self, wish: &AtomicBool) {
        wish.store(true, SeqCst);
        let _ = rustix::io::write(&self.fd, &1u64.to_ne_bytes());
    }
}

impl Watcher {
    pub fn start(options: kernel::Options, pipeline: Pipeline) -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let bell = Arc::new(Bell { fd, wants_status: false.into(), wants_stop: false.into() });
        let (publish, status) = watch::channel(Arc::default());
        let (end, ended) = oneshot::channel();
        let heard = bell.clone();
        thread::Builder::new().name("watch".into()).spawn(move || {
            let policy =
                Policy { seed: RandomState::new().hash_one(0), load_rate: options.load_rate };
            let mut live = Live::start(&options, pipeline.losses.clone());
            drop(options);
            let _ = end.send(watch(&mut live, pipeline, policy, &heard, &publish));
        })?;
        Ok(Self { status, bell, ended })
    }

    /// A function that has a new status published.
    pub fn refresher(&self) -> impl Fn() + Send + Sync + use<> {
        let bell = self.bell.clone();
        move || bell.ring(&bell.wants_status)
    }

    pub async fn ready(&mut self) -> Result<Arc<Status>> {
        Ok(self
            .status
            .wait_for(|status| status.ready)
            .await
            .context("the agent failed to start")?
            .clone())
    }

    /// Resolves only if the thread has panicked.
    pub async fn failed(&mut self) -> anyhow::Error {
        while self.status.changed().await.is_ok() {}
        anyhow::anyhow!("the engine stopped unexpectedly")
    }

    /// Takes a last reading, and gives the sinks a moment to deliver it.
    pub async fn stop(self) {
        self.bell.ring(&self.bell.wants_stop);
        let flush = async {
            if let Ok(draining) = self.ended.await {
                draining.finished().await;
            }
        };
        if timeout(FLUSH_DEADLINE, flush).await.is_err() {
            tracing::warn!("stopping with events or spans still undelivered");
        }
    }
}

fn watch(
    live: &mut Live,
    mut pipeline: Pipeline,
    policy: Policy,
    bell: &Bell,
    publish: &watch::Sender<Arc<Status>>,
) -> Draining {
    pipeline.observe(Observation(clock::now(), Fact::Started(policy)));
    while !bell.wants_stop.load(SeqCst) {
        let wants_status = bell.wants_status.swap(false, SeqCst) || !live.is_ready();
        if wants_status {
            live.refresh();
        }
        for observation in live.read() {
            pipeline.observe(observation).into_iter().for_each(|request| live.carry_out(request));
        }
        if wants_status {
            publish.send_replace(
                Status {
                    ready: live.is_ready(),
                    probes: live.probes.clone(),
                    snapshot: pipeline.snapshot(),
                }
                .into(),
            );
        }
        if live.wait(bell.fd.as_fd()) {
            let _ = rustix::io::read(&bell.fd, &mut [0; 8]);
        }
    }
    for observation in live.finish() {
        pipeline.observe(observation);
    }
    pipeline.close()
}

pub fn host_name() -> Option<String> {
    Some(rustix::system::uname().nodename().to_str().ok()?.to_owned())
}
