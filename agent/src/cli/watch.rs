//! The thread that owns the live sources and the pipeline, for `run` and `trace`.

use std::{
    hash::{BuildHasher, RandomState},
    os::fd::{AsFd, OwnedFd},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use model::{
    Depth, Fact, Holder, Loss, Moment, Observation, Request, Status, WallTime, observation::Policy,
};
use rustix::event::{EventfdFlags, eventfd};
use tokio::{
    sync::{oneshot, watch},
    time::{timeout, timeout_at},
};

use super::{
    cluster::Cluster,
    pipeline::{Draining, Pipeline},
    profiler::Profiler,
    reload::Reloader,
};
use crate::{
    sink::http::Subject,
    source::{clock, kernel::Programs, live, live::Live, parsers::Parsers},
    worker::{Worker, Workers, lock},
};

/// Leaves time to detach the probes within the five seconds that an exit may take.
const FLUSH_DEADLINE: Duration = Duration::from_secs(3);
/// How long a request waits for a new status before it takes the last one.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long the engine may go without a tick before the agent counts as unhealthy.
pub const MAX_SILENCE: Duration = Duration::from_secs(10);
/// After a snapshot the engine is left alone for this many times as long as that took.
const SNAPSHOT_REST: u32 = 4;

pub struct Watcher {
    status: watch::Receiver<Arc<Status>>,
    link: Arc<Link>,
    ended: oneshot::Receiver<Draining>,
    /// Resolves once the thread has detached the kernel's hooks.
    released: oneshot::Receiver<()>,
}

/// What the daemon has beside its sources, and `trace` does not.
#[derive(Default)]
pub struct Helpers {
    pub profiler: Option<Profiler>,
    pub cluster: Option<Cluster>,
    pub reloader: Option<Arc<Worker<Reloader>>>,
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
                let holder = Holder::of_workload(&tree.path(id)?.to_string_lossy());
                profiler.ask(holder, id, tree.folder(id)?, port, trace_id);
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

/// What the engine's thread shares with the others.
struct Link {
    /// Written to, to get the thread's attention.
    waker: OwnedFd,
    questions: Mutex<Vec<Question>>,
    wants_stop: AtomicBool,
    last_tick: Mutex<Option<(Instant, WallTime)>>,
    /// These two are set once the probes are attached.
    parsers: OnceLock<Parsers>,
    programs: OnceLock<Arc<Programs>>,
    workers: Workers,
}

impl Link {
    fn wake(&self) {
        let _ = rustix::io::write(&self.waker, &1u64.to_ne_bytes());
    }
}

/// Tells how the agent is, whatever has become of the engine's thread.
#[derive(Clone)]
pub struct Health {
    status: watch::Receiver<Arc<Status>>,
    link: Arc<Link>,
}

impl Subject for Health {
    fn is_ready(&self) -> bool {
        self.status.borrow().ready
    }

    /// Until it is ready, the deadline for starting applies instead.
    fn is_healthy(&self) -> bool {
        !self.is_ready()
            || lock(&self.link.last_tick).is_some_and(|(at, _)| at.elapsed() < MAX_SILENCE)
    }

    async fn status(&self, depth: Depth) -> Status {
        let (tell, answer) = oneshot::channel();
        {
            let mut questions = lock(&self.link.questions);
            questions.retain(|(_, earlier)| !earlier.is_closed());
            questions.push((depth, tell));
        }
        self.link.wake();
        // The scrapes that show a stopped engine must not time out for waiting on it.
        let patience = if self.is_healthy() { STATUS_TIMEOUT } else { Duration::ZERO };
        let new = timeout(patience, answer).await.ok().and_then(Result::ok);
        let of_engine = new.unwrap_or_else(|| self.status.borrow().clone());

        let programs =
            self.link.programs.get().map(|programs| programs.costs()).unwrap_or_default();
        let skipped = programs.iter().map(|program| program.skipped_runs).sum();
        self.link.workers.losses.raise_to(Loss::RunSkipped, skipped);
        Status {
            programs,
            workers: self.link.workers.statuses(),
            last_tick: lock(&self.link.last_tick).map(|(_, time)| time),
            ..Status::clone(&of_engine)
        }
    }
}

impl Watcher {
    /// Must be called within the runtime.
    pub fn start(
        options: live::Options,
        policy: Policy,
        mut pipeline: Pipeline,
        helpers: Helpers,
    ) -> Result<Self> {
        let link = Arc::new(Link {
            waker: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            questions: Mutex::default(),
            wants_stop: false.into(),
            last_tick: Mutex::default(),
            parsers: OnceLock::new(),
            programs: OnceLock::new(),
            workers: pipeline.workers.clone(),
        });
        tokio::spawn(link.workers.clone().supervise());
        let (publish, status) = watch::channel(Arc::default());
        let (end, ended) = oneshot::channel();
        let (release, released) = oneshot::channel();
        let own = link.clone();
        thread::Builder::new().name("engine".into()).spawn(move || {
            let mut live = Live::start(&options, &own.workers);
            if let Some(parsers) = live.parsers() {
                own.parsers.get_or_init(|| parsers);
            }
            own.programs.get_or_init(|| live.programs());
            let policy = Policy {
                seed: RandomState::new().hash_one(0),
                load_rate: options.kernel.load_rate,
                awaits_parses: live.has_parser_probes(),
                ..policy
            };
            pipeline.observe(Observation(clock::now(), Fact::Started(policy)));
            drop(options);
            let _ = end.send(watch(&mut live, pipeline, helpers, &own, &publish));
            drop(live);
            drop(release);
        })?;
        Ok(Self { status, link, ended, released })
    }

    pub fn health(&self) -> Health {
        Health { status: self.status.clone(), link: self.link.clone() }
    }

    /// `None` until the probes are attached, or if those for parsers are not among them.
    pub fn parsers(&self) -> Option<&Parsers> {
        self.link.parsers.get()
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
        let deadline = tokio::time::Instant::now() + FLUSH_DEADLINE;
        self.link.wants_stop.store(true, SeqCst);
        self.link.wake();
        let parsers = self.parsers().cloned();
        let detach = move || parsers.inspect(|parsers| parsers.stop(FLUSH_DEADLINE));
        let detached = tokio::task::spawn_blocking(detach);
        let flush = async {
            if let Ok(draining) = self.ended.await {
                draining.finished().await;
            }
            let _ = detached.await;
        };
        if timeout_at(deadline, flush).await.is_err() {
            tracing::warn!("stopping without waiting any longer for the outputs and the probes");
        }
        // An exit detaches the hooks too, but not while a hung thread keeps the process alive.
        let _ = timeout_at(deadline, self.released).await;
    }
}

fn watch(
    live: &mut Live,
    mut pipeline: Pipeline,
    mut helpers: Helpers,
    link: &Link,
    publish: &watch::Sender<Arc<Status>>,
) -> Draining {
    // When the next snapshot may be built, so that no number of scrapes can keep the engine busy.
    let mut rested = Moment(0);
    let mut published_ready = None;
    while !link.wants_stop.load(SeqCst) {
        let began = clock::now();
        let questions =
            if began >= rested { std::mem::take(&mut *lock(&link.questions)) } else { Vec::new() };
        let asked = questions.iter().map(|(depth, _)| *depth).max();
        if asked.is_some() {
            live.refresh();
        }
        for filter in helpers.reloader.iter().flat_map(|reloader| reloader.answers()) {
            match live.set_filter(&filter) {
                Ok(()) => tracing::info!("reloaded the filters"),
                Err(error) => {
                    tracing::warn!("cannot install the new filters: {error:#}; restart nodescope");
                    pipeline.losses.add(Loss::SettingsRefused, 1);
                }
            }
        }
        for observation in helpers.observations().into_iter().chain(live.read()) {
            let is_tick = matches!(observation, Observation(_, Fact::Tick));
            for request in pipeline.observe(observation) {
                helpers.carry_out(request, live);
            }
            if is_tick {
                *lock(&link.last_tick) = Some((Instant::now(), SystemTime::now().into()));
            }
        }
        let ready = live.is_ready();
        if asked.is_some() || published_ready != Some(ready) {
            let of_cluster = helpers.cluster.iter().map(Cluster::status);
            let probes = live.probes.iter().cloned().chain(of_cluster).collect();
            let status = pipeline.status(asked.unwrap_or(Depth::Figures));
            publish.send_replace(Status { ready, probes, ..status }.into());
            published_ready = Some(ready);
        }
        if asked.is_some() {
            let now = clock::now();
            rested = now + ((now - began) * SNAPSHOT_REST).min(STATUS_TIMEOUT / 2);
            questions.into_iter().for_each(|(_, tell)| _ = tell.send(publish.borrow().clone()));
        }
        let has_questions = !lock(&link.questions).is_empty();
        if live.wait(link.waker.as_fd(), has_questions.then_some(rested)) {
            let _ = rustix::io::read(&link.waker, &mut [0; 8]);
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
