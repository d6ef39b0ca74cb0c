//! The thread that owns the live sources and the pipeline, for `run` and `trace`.

use std::{
    hash::{BuildHasher, RandomState},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, OnceLock,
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

use super::{
    cluster::Cluster,
    pipeline::{Draining, Pipeline},
    profiler::Profiler,
};
use crate::{
    model::{Fact, Observation, Request, Status, observation::Policy},
    source::{
        clock,
        live::{self, Live},
        parsers,
    },
};

/// Leaves time to detach the probes within the five seconds that an exit may take.
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

pub struct Watcher {
    pub status: watch::Receiver<Arc<Status>>,
    /// Set once the probes are attached, if those for parsers are among them.
    pub parsers: Arc<OnceLock<parsers::Handle>>,
    bell: Arc<Bell>,
    ended: oneshot::Receiver<Draining>,
}

/// What the daemon has beside its sources, and `trace` does not.
#[derive(Default)]
pub struct Helpers {
    pub profiler: Option<Profiler>,
    pub cluster: Option<Cluster>,
}

impl Helpers {
    fn observations(&mut self) -> Vec<Observation> {
        let profiles = self.profiler.iter().flat_map(Profiler::facts);
        let facts = profiles.chain(self.cluster.iter_mut().flat_map(Cluster::facts));
        facts.map(|fact| Observation(clock::now(), fact)).collect()
    }

    fn carry_out(&self, request: Request, live: &mut Live) -> Option<()> {
        match request {
            Request::ProfileHeap(id, trace_id, port) => {
                let (profiler, tree) = (self.profiler.as_ref()?, live.tree());
                let port = port.or_else(|| profiler.port(tree.path(id)?))?;
                profiler.ask(id, tree.folder(id)?, port, trace_id);
            }
            Request::FindEdit(query)
                if self
                    .cluster
                    .as_ref()
                    .is_some_and(|cluster| cluster.find_edit((*query).clone())) => {}
            other => live.carry_out(other),
        }
        Some(())
    }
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
    pub fn start(
        options: live::Options,
        policy: Policy,
        mut pipeline: Pipeline,
        helpers: Helpers,
    ) -> Result<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let bell = Arc::new(Bell { fd, wants_status: false.into(), wants_stop: false.into() });
        let (publish, status) = watch::channel(Arc::default());
        let (end, ended) = oneshot::channel();
        let parsers = Arc::<OnceLock<_>>::default();
        let (heard, handle) = (bell.clone(), parsers.clone());
        thread::Builder::new().name("watch".into()).spawn(move || {
            let mut live = Live::start(&options, pipeline.losses.clone());
            live.parsers().map(|parsers| handle.set(parsers));
            let policy = Policy {
                seed: RandomState::new().hash_one(0),
                load_rate: options.kernel.load_rate,
                awaits_parses: live.has_parser_probes(),
                ..policy
            };
            pipeline.observe(Observation(clock::now(), Fact::Started(policy)));
            drop(options);
            let _ = end.send(watch(&mut live, pipeline, helpers, &heard, &publish));
        })?;
        Ok(Self { status, parsers, bell, ended })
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
        let parsers = self.parsers.get().cloned();
        let detached =
            tokio::task::spawn_blocking(move || parsers.as_ref().map(parsers::Handle::stop));
        let flush = async {
            if let Ok(draining) = self.ended.await {
                draining.finished().await;
            }
            let _ = detached.await;
        };
        if timeout(FLUSH_DEADLINE, flush).await.is_err() {
            tracing::warn!("stopping without waiting any longer for the outputs and the probes");
        }
    }
}

fn watch(
    live: &mut Live,
    mut pipeline: Pipeline,
    mut helpers: Helpers,
    bell: &Bell,
    publish: &watch::Sender<Arc<Status>>,
) -> Draining {
    while !bell.wants_stop.load(SeqCst) {
        let wants_status = bell.wants_status.swap(false, SeqCst) || !live.is_ready();
        if wants_status {
            live.refresh();
        }
        for observation in helpers.observations().into_iter().chain(live.read()) {
            for request in pipeline.observe(observation) {
                helpers.carry_out(request, live);
            }
        }
        if wants_status {
            publish.send_replace(
                Status {
                    ready: live.is_ready(),
                    programs: live.program_costs(),
                    probes: live
                        .probes
                        .iter()
                        .cloned()
                        .chain(helpers.cluster.iter().map(Cluster::status))
                        .collect(),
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
