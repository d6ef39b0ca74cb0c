//! Every source on a running node, read as one stream of observations.

use std::{collections::HashSet, os::fd::BorrowedFd, path::PathBuf, sync::Arc, time::Duration};

use model::{
    CgroupId, Fact, Followed, Holder, Loss, Losses, Moment, Observation, ProbeStatus, Request,
    Wishes,
};
use rustix::event::{PollFd, PollFlags, poll};

use super::{
    cgroup::{Sampler, Tree},
    clock,
    clock::WallClock,
    inotify::Counter,
    kernel,
    kernel::{
        CgroupChange, Filter, Kernel, News, Programs, Scope, privileges, privileges::CapabilitySet,
        probes,
    },
    kubernetes::{LogFolders, NamesJob},
    node, parsers,
    parsers::Parsers,
    processes::Lister,
    volumes,
    volumes::{Contents, Volumes},
};
use crate::worker::{Work, Worker, Workers};

/// The pace of everything that no ring announces.
const TICK: Duration = Duration::from_millis(200);
/// Even an empty map is dear to walk, so it is left this long unless a record comes.
const IDLE_TALLIES: Duration = Duration::from_millis(900);
const NODE_EVERY: Duration = Duration::from_secs(1);
/// How soon a scan follows the last one, when the probes cannot be relied on for changes.
const SCAN_EVERY: Duration = Duration::from_secs(2);

pub struct Options {
    pub kernel: kernel::Options,
    pub kubelet_logs: PathBuf,
    pub volumes: volumes::Options,
}

pub struct Live {
    pub probes: Vec<ProbeStatus>,
    /// `None` when no program could be loaded.
    kernel: Option<Kernel>,
    tree: Tree,
    /// `None` when only a command's children are watched.
    sampler: Option<Sampler>,
    parsers: Option<Parsers>,
    volumes: Option<Worker<Volumes>>,
    contents: Contents,
    inotify: Option<Worker<Counter>>,
    lister: Worker<Lister>,
    log_folders: Worker<LogFolders>,
    /// The cgroups of the pods that have opted out.
    ignored: HashSet<CgroupId>,
    /// Answers that need no waiting, for the next read.
    answers: Vec<Fact>,
    wall_clock: WallClock,
    tick_at: Moment,
    node_at: Moment,
    tallies_at: Moment,
    scan_at: Moment,
    /// How many cgroup records had been lost before the last scan; `None` before the first.
    scanned_after: Option<u64>,
    is_sampled: bool,
    losses: Arc<Losses>,
}

impl Live {
    /// Attaches what it can. [`Self::probes`] says how that went.
    pub fn start(
        Options { kernel: options, kubelet_logs, volumes }: &Options,
        workers: &Workers,
    ) -> Self {
        let losses = workers.losses.clone();
        let log_folders = workers.start(LogFolders::new(kubelet_logs));
        log_folders.submit(Holder::NODE, NamesJob::CatchUp);
        let (mut kernel, mut probes) = match Kernel::start(options, workers) {
            Ok((kernel, probes)) => (Some(kernel), probes),
            Err(error) => {
                let failed = |probe| ProbeStatus::failed(probe, format!("{error:#}"));
                (None, options.probes().into_iter().map(failed).collect())
            }
        };
        let roots = match &options.scope {
            Scope::Cgroups(roots) => roots.clone(),
            Scope::Node | Scope::Children => vec!["/".into()],
        };
        let is_trace = matches!(options.scope, Scope::Children);
        // `trace` has nothing to scan: its command has yet to start.
        let folders: Vec<_> = roots
            .iter()
            .filter(|_| !is_trace)
            .flat_map(|root| options.mounts.folders(root))
            .collect();
        let contents = volumes.contents.clone();
        let mut volumes_worker = None;
        let mut parsers = None;
        if let Some(kernel) = &mut kernel {
            if is_attached(&probes, probes::CONFIG) {
                let worker = workers.start(Volumes::new(volumes.clone(), kernel.known_places()));
                worker.submit(Holder::NODE, volumes::Job::Scan(folders.clone()));
                volumes_worker = Some(worker);
            }
            if is_attached(&probes, probes::BINARIES)
                && let Some((own, maps)) = options.parsers.clone().zip(kernel.parser_maps.take())
            {
                let own = parsers::Options { roots: folders.clone(), ..own };
                match Parsers::start(own, maps, workers) {
                    Ok(started) => parsers = Some(started),
                    Err(error) => {
                        probes.retain(|status| status.probe != probes::BINARIES);
                        probes.push(ProbeStatus::failed(probes::BINARIES, format!("{error:#}")));
                    }
                }
            }
        }
        let countable = privileges::held().contains(CapabilitySet::SYS_PTRACE).then_some(folders);
        let inotify =
            is_attached(&probes, probes::INOTIFY).then(|| workers.start(Counter::new(countable)));
        // Naming thousands of cgroups is far cheaper if the names come first.
        log_folders.wait_until_idle(LogFolders::SPEC.timeout);
        Self {
            parsers,
            volumes: volumes_worker,
            inotify,
            probes,
            kernel,
            tree: Tree::new(options.mounts.clone(), roots, losses.clone()),
            sampler: (!is_trace).then(|| Sampler::new(options.mounts.clone(), losses.clone())),
            contents,
            lister: workers.start(Lister),
            log_folders,
            ignored: HashSet::new(),
            answers: Vec::new(),
            wall_clock: WallClock::default(),
            tick_at: Moment(0),
            node_at: Moment(0),
            tallies_at: Moment(0),
            scan_at: Moment(0),
            scanned_after: None,
            is_sampled: is_trace,
            losses,
        }
    }

    pub fn has_parser_probes(&self) -> bool {
        self.parsers.is_some() && is_attached(&self.probes, probes::PARSERS)
    }

    pub fn parsers(&self) -> Option<Parsers> {
        self.parsers.clone()
    }

    pub fn programs(&self) -> Arc<Programs> {
        self.kernel.as_ref().map(|kernel| kernel.programs.clone()).unwrap_or_default()
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Whether every cgroup that was there at the start has been found and sampled.
    pub fn is_ready(&self) -> bool {
        self.scanned_after.is_some() && self.is_sampled
    }

    /// Sleeps until there is something to read, `other` is readable, or it is time.
    /// Returns whether `other` is readable.
    pub fn wait(&self, other: BorrowedFd<'_>, until: Option<Moment>) -> bool {
        let until = until.map_or(self.tick_at, |until| until.min(self.tick_at));
        let rings = self.kernel.iter().flat_map(Kernel::rings);
        let mut fds: Vec<_> =
            rings.chain([other]).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        // An interrupted wait is only a short one.
        let _ = poll(&mut fds, (until - clock::now()).try_into().ok().as_ref());
        fds.last().is_some_and(|other| !other.revents().is_empty())
    }

    /// Makes the next read a complete one.
    pub fn refresh(&mut self) {
        (self.tick_at, self.tallies_at) = (Moment(0), Moment(0));
    }

    pub fn set_filter(&mut self, filter: &Filter) -> anyhow::Result<()> {
        self.kernel.as_mut().map_or(Ok(()), |kernel| kernel.set_filter(filter))
    }

    pub fn carry_out(&mut self, request: Request) {
        match request {
            Request::SampleSoon(id) => {
                self.sampler.iter_mut().for_each(|sampler| sampler.hurry(id))
            }
            Request::SetPace(id, pace) => {
                self.sampler.iter_mut().for_each(|sampler| sampler.set_pace(id, pace));
            }
            Request::ProfileHeap(..) => {}
            Request::FindEdit(query) => {
                self.answers.push(Fact::Edited(query.place, query.time, None))
            }
            Request::NameContainer { id, pod_uid } => {
                self.log_folders.submit(Holder::of_pod(&pod_uid), NamesJob::Infer { id, pod_uid });
            }
            Request::Honour(pod, wishes) => self.honour(pod, wishes),
            // A traced command shares its cgroup with processes that are none of its business.
            Request::ListProcesses(_) if self.sampler.is_none() => {}
            Request::ListProcesses(id) => {
                if let Some(folder) = self.tree.folder(id) {
                    self.lister.submit(id.into(), (id, folder));
                }
            }
            Request::Reconcile(followed) => self.reconcile(&followed),
        }
    }

    fn reconcile(&mut self, followed: &Followed) {
        self.contents.keep_only(&followed.places);
        if let Some(kernel) = &self.kernel {
            self.answers.extend(kernel.reconcile(followed).into_iter().map(Fact::ReaderGone));
        }
    }

    fn honour(&mut self, pod: CgroupId, Wishes { ignore, include }: Wishes) {
        if ignore {
            self.ignored.insert(pod)
        } else {
            self.ignored.remove(&pod)
        };
        if let Some(pod_globs) = self.kernel.as_mut().and_then(|kernel| kernel.pod_globs.as_mut()) {
            let name = self.tree.path(pod).map(|path| path.display().to_string());
            pod_globs.set(pod, name.unwrap_or_default(), include);
        }
    }

    pub fn read(&mut self) -> Vec<Observation> {
        let now = clock::now();
        let is_tick = now >= self.tick_at;
        let (mut tallies, mut records) = (Vec::new(), Vec::new());
        // Taken before the rings are read, so that each comes after the record that called for it.
        let workers: Vec<_> = self
            .lister
            .answers()
            .into_iter()
            .chain(self.parsers.iter().flat_map(Parsers::facts))
            .chain(self.volumes.iter().flat_map(Worker::answers))
            .chain(self.inotify.iter().flat_map(Worker::answers))
            .collect();
        if let Some(kernel) = &mut self.kernel {
            if is_tick {
                kernel.sweep(false);
            }
            if is_tick && now >= self.tallies_at {
                tallies = kernel.tallies(now);
                self.tallies_at =
                    now + if tallies.is_empty() { IDLE_TALLIES } else { Duration::ZERO };
            }
            records = kernel.records();
            if !records.is_empty() {
                self.tallies_at = now;
            }
            for News { observation, job, inotify } in kernel.news() {
                records.extend(observation);
                if let Some((volumes, (holder, job))) = self.volumes.as_ref().zip(job) {
                    volumes.submit(holder, job);
                }
                if let Some((counter, asked)) = self.inotify.as_ref().zip(inotify) {
                    counter.submit(asked.holder(), asked);
                }
            }
            records.sort_by_key(|Observation(at, _)| *at);
            if let Some(parsers) = &self.parsers {
                let is_ignored = |id| self.ignored.iter().any(|pod| self.tree.holds(*pod, id));
                kernel
                    .sightings()
                    .into_iter()
                    .filter(|sighting| !is_ignored(sighting.cgroup))
                    .for_each(|sighting| parsers.sighted(sighting));
            }
        }
        // Read last and reported first, so that every cgroup is known before it is mentioned.
        let mut out: Vec<_> =
            self.wall_clock.check().map(|fact| Observation(now, fact)).into_iter().collect();
        let mut cgroups = Vec::new();
        self.follow_cgroups(now, &mut cgroups);
        if !cgroups.is_empty() {
            self.log_folders.submit(Holder::NODE, NamesJob::CatchUp);
        }
        self.answers.extend(self.log_folders.answers().into_iter().flatten());
        out.extend(self.answers.drain(..).map(|fact| Observation(now, fact)));
        out.append(&mut cgroups);
        out.append(&mut records);
        out.extend(workers.into_iter().map(|fact| Observation(now, fact)));
        if is_tick {
            self.tick_at = now + TICK;
            self.sample(now, &tallies, &mut out);
            out.append(&mut tallies);
            out.push(Observation(now, Fact::Tick));
        }
        out
    }

    /// The last read: it takes in the loads that are still going on.
    pub fn finish(&mut self) -> Vec<Observation> {
        if let Some(kernel) = &mut self.kernel {
            kernel.sweep(true);
        }
        self.refresh();
        let mut out = self.read();
        out.push(Observation(clock::now(), Fact::Stopped));
        out
    }

    fn follow_cgroups(&mut self, now: Moment, out: &mut Vec<Observation>) {
        for (at, change) in self.kernel.as_mut().map(Kernel::cgroup_changes).unwrap_or_default() {
            let fact = match change {
                CgroupChange::Made { id, parent, name } => self.tree.made(id, parent, &name),
                CgroupChange::Removed(id) => self.tree.removed(id),
            };
            out.extend(fact.map(|fact| self.note(at, fact)));
        }
        let lost = self.losses.get(Loss::CgroupRingFull);
        let is_announced = is_attached(&self.probes, probes::CGROUPS);
        if now < self.scan_at {
            return;
        }
        self.scan_at = now + SCAN_EVERY;
        if !(is_announced && self.scanned_after == Some(lost) && self.tree.is_complete()) {
            self.scanned_after = Some(lost);
            for fact in self.tree.scan() {
                out.push(self.note(now, fact));
            }
        }
    }

    /// Keeps the probes and the sampler in step with the tree.
    fn note(&mut self, at: Moment, fact: Fact) -> Observation {
        match &fact {
            Fact::CgroupFound(found) => {
                if let Some(kernel) =
                    self.kernel.as_mut().filter(|_| self.tree.is_root_of_watch(found.id))
                {
                    kernel.watch(found.id);
                }
                if let Some((sampler, path)) = self.sampler.as_mut().zip(self.tree.path(found.id)) {
                    sampler.add(found.id, path, self.is_sampled, at);
                }
            }
            Fact::CgroupRemoved(id) => {
                self.sampler.iter_mut().for_each(|sampler| sampler.remove(*id));
                self.honour(*id, Wishes::default());
            }
            _ => {}
        }
        Observation(at, fact)
    }

    fn sample(&mut self, now: Moment, tallies: &[Observation], out: &mut Vec<Observation>) {
        let Some(sampler) = &mut self.sampler else { return };
        if now >= self.node_at {
            let sample = node::sample()
                .inspect_err(|error| tracing::debug!("cannot read the node's memory: {error}"))
                .ok();
            let is_roomy = sample.is_none_or(|node| node.available.0 > node.total.0 / 4 * 3);
            self.node_at = now + if is_roomy { 5 * NODE_EVERY } else { NODE_EVERY };
            out.extend(sample.map(|sample| Observation(clock::now(), Fact::Node(sample.into()))));
        }
        for Observation(_, fact) in tallies {
            if let Fact::Stalls(id, _) = fact {
                sampler.wake(*id);
            }
        }
        if sampler.take_turn(now, out) {
            self.is_sampled = true;
        } else {
            self.refresh();
        }
    }
}

fn is_attached(statuses: &[ProbeStatus], probe: &str) -> bool {
    statuses.iter().any(|status| status.probe == probe && status.hook.is_some())
}
