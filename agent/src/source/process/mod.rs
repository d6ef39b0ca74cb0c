//! The source that tracks processes: which ones run, which binaries they map, and when they end.
//!
//! The kernel reports each process that maps a binary which is not being ignored, and each fork of
//! a tracked process. The [`tracker`] then inspects the process:
//!
//! 1. It lists the files that the process has mapped as code ([`mapping`]).
//! 2. It opens each file in a way that keeps none of the workload's mounts busy ([`locate`]).
//! 3. It lets every [`Subscriber`] read a file that is new ([`reading`]), and caches what they find.
//! 4. If a file has findings, it tracks the process and passes it to every subscriber.
//!
//! This module does not know what the subscribers look for.

mod cache;
mod events;
mod fleeting;
mod hooks;
mod ignored;
mod inspection;
mod locate;
pub mod mapping;
mod reading;
mod subscriber;
mod tracked;
mod tracker;

use std::{
    collections::HashSet,
    os::fd::{AsFd, BorrowedFd},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use agent_common::COMM_LEN;
use model::{CgroupId, Fact, Holder, Moment, Observation, Probe};
use tokio::{sync::oneshot, time::timeout};

pub use self::{
    cache::Findings,
    hooks::blocked_reason,
    locate::{CodeFile, FileId, Locator, status},
    subscriber::{Binary, Outcome, Process, Subscriber},
    tracked::TrackedProcesses,
};
use self::{
    cache::FindingsCache,
    events::EventFilter,
    ignored::IGNORED_PROCESSES,
    tracker::{Job, Tracker},
};
use super::{
    Coverage, Node, Source, Turn, bpf,
    bpf::{KernelFunctions, Plan, Ring},
};
use crate::{
    linux::{clock, privileges::CapabilitySet, processes},
    worker::{Worker, lock},
};

const PREPARE_TIMEOUT: Duration = Duration::from_mins(1);
/// If the API server takes longer than this, a pod that has opted out is let go when that is known.
const PODS_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Options {
    /// Whether to read workloads' binaries at all.
    pub reads_binaries: bool,
    /// How long a program must have run before the agent holds a binary that is not installed.
    /// Builds and tests start many programs that end sooner, and delete or unmount them at once.
    pub min_age: Duration,
    /// The agent's state directory. Its file system stays mounted while the agent runs.
    pub state_dir: Option<PathBuf>,
    /// Whether the API server will say which pods have opted out. No process is inspected until then.
    pub awaits_pods: bool,
}

pub struct Processes {
    options: Options,
    /// `None` unless binaries are being read.
    running: Option<(Ring, Tracking)>,
    /// The cgroups of the pods that have opted out.
    ignored_pods: HashSet<CgroupId>,
    /// When to look for the processes that are already running; `None` once that has begun.
    scan_at: Option<Moment>,
}

/// A handle on the tracker, which any thread may use.
#[derive(Clone)]
pub struct Tracking {
    shared: Arc<Shared>,
    worker: Arc<Worker<Tracker>>,
}

/// What the tracker's threads share. No lock here is ever held during a read.
struct Shared {
    options: Options,
    visits: tracker::Visits,
    subscribers: Vec<Arc<dyn Subscriber>>,
    event_filter: Mutex<EventFilter>,
    cache: Mutex<FindingsCache>,
    tracked: Mutex<TrackedProcesses>,
}

impl Source for Processes {
    type Options = Options;

    fn plan(options: &Options, coverage: &Coverage, _: &KernelFunctions, plan: &mut Plan) {
        // `trace` ignores no process, because its user wants to see whatever it is told to run.
        if coverage.is_trace() {
            plan.add_probe(hooks::children());
            plan.size_map("WATCHED_PROCESSES", 32_768);
        } else {
            plan.size_map("WATCHED_PROCESSES", 1);
            plan.fill_maps(|ebpf| {
                let names = IGNORED_PROCESSES.iter().map(|name| name.as_bytes());
                bpf::fill_set::<COMM_LEN>(ebpf, "IGNORED", names)
            });
        }
        if options.reads_binaries {
            plan.add_probe(hooks::binaries());
        }
    }

    /// The tracker reads binaries through `/proc`, and through private copies of their mounts.
    fn capabilities(options: &Options) -> CapabilitySet {
        if !options.reads_binaries {
            return CapabilitySet::empty();
        }
        CapabilitySet::SYS_PTRACE
            | CapabilitySet::DAC_READ_SEARCH
            | CapabilitySet::SYS_ADMIN
            | CapabilitySet::SYS_CHROOT
    }

    /// Nothing is tracked until [`Self::track`] names the subscribers.
    fn start(options: Options, _: &mut Node) -> Self {
        Self { options, running: None, ignored_pods: HashSet::new(), scan_at: None }
    }

    fn poll(&mut self, turn: Turn, node: &mut Node) -> Vec<Observation> {
        let Some((ring, tracking)) = &mut self.running else { return Vec::new() };
        let facts = tracking.worker.answers();
        for event in ring.drain(&node.workers.losses, events::decode) {
            let is_ignored =
                self.ignored_pods.iter().any(|pod| node.tree.contains(*pod, event.cgroup));
            // A report that could wait is a moment old, and most of those processes have ended.
            let has_ended = event.can_wait && processes::pidfd(event.pid).is_none();
            // The scan will find the process, if it still runs by then.
            if !is_ignored && !has_ended && self.scan_at.is_none() {
                tracking.worker.submit(event.cgroup.into(), Job::Inspect(event));
            }
        }
        if self.scan_at.take_if(|due| *due <= turn.now).is_some() {
            self.scan(node);
        }
        turn.stamp(facts)
    }

    fn notice(&mut self, Observation(at, fact): &Observation, _: &Node) {
        match fact {
            Fact::CgroupRemoved(id) => _ = self.ignored_pods.remove(id),
            // The engine has passed on the pods' options by the next turn.
            Fact::PodsListed => self.scan_at = self.scan_at.map(|due| due.min(*at)),
            _ => {}
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.running.iter().map(|(ring, _)| ring.as_fd()).collect()
    }
}

impl Processes {
    /// Starts the tracker. Its first job is to find the processes that are already running.
    pub fn track(&mut self, subscribers: Vec<Arc<dyn Subscriber>>, node: &mut Node) {
        if !node.bpf.is_attached(Probe::Binaries) {
            return;
        }
        let maps = node.bpf.open(Probe::Binaries, |ebpf| {
            Ok((Ring::take(ebpf, "BINARY_RECORDS")?, EventFilter::take(ebpf)?))
        });
        let Some((ring, event_filter)) = maps else { return };

        let shared = Arc::new(Shared {
            options: self.options.clone(),
            subscribers,
            event_filter: Mutex::new(event_filter),
            cache: Mutex::default(),
            tracked: Mutex::default(),
            visits: tracker::Visits::default(),
        });
        let worker = node.workers.start(Tracker::new(shared.clone()));
        self.running = Some((ring, Tracking { shared, worker: worker.into() }));
        if self.options.awaits_pods {
            self.scan_at = Some(clock::now() + PODS_TIMEOUT);
        } else {
            self.scan(node);
        }
    }

    fn scan(&self, node: &Node) {
        let Some((_, tracking)) = &self.running else { return };
        let ignored = self.ignored_pods.iter().filter_map(|pod| node.tree.directory(*pod));
        let job =
            Job::Scan { roots: node.coverage.directories_to_scan(), ignored: ignored.collect() };
        tracking.worker.submit(Holder::NODE, job);
    }

    pub fn tracking(&self) -> Option<Tracking> {
        self.running.as_ref().map(|(_, tracking)| tracking.clone())
    }

    /// Sets whether a pod is ignored. The processes of an ignored pod are not inspected, and lose the
    /// probes that they have.
    pub fn set_ignored(&mut self, pod: CgroupId, is_ignored: bool, node: &Node) {
        if !is_ignored {
            if self.ignored_pods.remove(&pod) && self.scan_at.is_none() {
                self.scan(node);
            }
        } else if self.ignored_pods.insert(pod)
            && let Some((_, Tracking { shared, .. })) = &self.running
        {
            let is_in_pod = |cgroup| node.tree.contains(pod, cgroup);
            shared.visits.cancel(is_in_pod);
            let released = lock(&shared.tracked).release(is_in_pod);
            for subscriber in &shared.subscribers {
                subscriber.release(&released);
            }
        }
    }
}

impl Tracking {
    /// Lets the subscribers get ready for a program before it starts.
    pub async fn prepare(&self, program: &Path) {
        let (done, prepared) = oneshot::channel();
        self.worker.submit(Holder::NODE, Job::Prepare { program: program.into(), done });
        let _ = timeout(PREPARE_TIMEOUT, prepared).await;
    }

    /// Stops each subscriber. This works even if the engine's thread or the tracker hangs.
    pub fn stop(&self, timeout: Duration) {
        for subscriber in &self.shared.subscribers {
            subscriber.stop(timeout);
        }
    }
}
