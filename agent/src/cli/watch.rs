//! The thread that owns the live sources and the pipeline, for `run` and `trace`.

use std::{
    hash::{BuildHasher, RandomState},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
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
    reload::Reloader,
};
use crate::{
    model::{Depth, Fact, Loss, Observation, Request, Status, observation::Policy},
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
    pub reloader: Option<Reloader>,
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

type Question = (Depth, oneshot::Sender<Arc<Status>>);

/// Gets the thread's attention.
struct Bell {
    fd: OwnedFd,
    questions: Mutex<Vec<Question>>,
    wants_stop: AtomicBool,
}

impl Bell {
    fn questions(&self) -> MutexGuard<'_, Vec<Question>> {
        self.questions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ring(&self) {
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
        let bell = Arc::new(Bell { fd, questions: Mutex::default(), wants_stop: false.into() });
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

    /// A function that asks for a new status.
    pub fn asker(&self) -> impl Fn(Depth) -> oneshot::Receiver<Arc<Status>> + Send + Sync + use<> {
        let bell = self.bell.clone();
        move |depth| {
            let ((tell, answer), mut questions) = (oneshot::channel(), bell.questions());
            questions.retain(|(_, earlier)| !earlier.is_closed());
            questions.push((depth, tell));
            bell.ring();
            answer
        }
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
        self.bell.wants_stop.store(true, SeqCst);
        self.bell.ring();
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
        let questions = std::mem::take(&mut *bell.questions());
        let asked = questions.iter().map(|(depth, _)| *depth).max();
        let depth = asked
            .max((!live.is_ready()).then_some(Depth::Figures))
            .filter(|depth| *depth > Depth::Pulse);
        if depth.is_some() {
            live.refresh();
        }
        for filter in helpers.reloader.iter().flat_map(Reloader::filters) {
            match live.set_filter(&filter) {
                Ok(()) => tracing::info!("reloaded the filters"),
                Err(error) => {
                    tracing::warn!("cannot install the new filters: {error:#}; restart nodescope");
                    pipeline.losses.add(Loss::SettingsRefused, 1);
                }
            }
        }
        for observation in helpers.observations().into_iter().chain(live.read()) {
            for request in pipeline.observe(observation) {
                helpers.carry_out(request, live);
            }
        }
        if let Some(depth) = depth {
            let of_cluster = helpers.cluster.iter().map(Cluster::status);
            let probes = live.probes.iter().cloned().chain(of_cluster).collect();
            let (ready, programs) = (live.is_ready(), live.program_costs());
            publish
                .send_replace(Status { ready, probes, programs, ..pipeline.status(depth) }.into());
        }
        questions.into_iter().for_each(|(_, tell)| _ = tell.send(publish.borrow().clone()));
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
