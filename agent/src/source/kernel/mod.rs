//! The probes: loading them, attaching them, and reading what they write.

mod attach;
mod btf;
mod changes;
mod decode;
mod filter;
mod filter_table;
mod layout;
mod load;
mod multi;
mod pod_globs;
pub mod privileges;
pub mod probes;
mod statistics;
mod sweep;
mod tallies;
mod uprobes;

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    sync::{Arc, Mutex},
    thread,
};

use agent_common::tally::{Histogram, LoadTally};
use anyhow::{Result, anyhow};
use aya::{
    Ebpf,
    maps::{HashMap, MapData, PerCpuArray, RingBuf},
};
use aya_log::EbpfLogger;
use model::{
    CgroupId, Fact, Followed, HookKind, Loss, Losses, Moment, Observation, ProbeStatus,
    observation::Rate,
};

use self::{
    attach::{Attacher, privilege_advice},
    filter_table::FilterTable,
    layout::Shape,
    load::take,
    sweep::Sweeper,
    tallies::Tallies,
};
pub use self::{
    changes::{KnownPlaces, News},
    decode::CgroupChange,
    filter::{Filter, Glob, IGNORED_PROCESSES},
    layout::BTF_PATH,
    pod_globs::PodGlobs,
    statistics::Programs,
    uprobes::{Announcements, ExecWatches, Execs, ParserMaps, Uprobe, Uprobes},
};
use super::{
    cgroup::Mounts,
    parsers,
    parsers::{Sighting, table::Function},
};
use crate::worker::Workers;

/// The most records that one turn takes from a ring, so that a flood cannot starve the rest.
const MAX_BATCH: usize = 4096;

/// Which processes the probes report on.
#[derive(Clone)]
pub enum Scope {
    Node,
    /// Those at or below these cgroups.
    Cgroups(Vec<PathBuf>),
    /// The agent's children and their descendants.
    Children,
}

pub struct Options {
    pub scope: Scope,
    pub mounts: Mounts,
    pub filter: Filter,
    /// Whether it will never be replaced, and so needs no room for a successor.
    pub is_filter_fixed: bool,
    /// `None` for the cheapest kind that attaches.
    pub hooks: Option<HookKind>,
    pub load_rate: Option<Rate>,
    /// Whether to make room for the globs in pods' annotations.
    pub has_pod_globs: bool,
    /// `None` to stay out of workloads' binaries.
    pub parsers: Option<parsers::Options>,
}

impl Options {
    pub fn probes(&self) -> Vec<&'static str> {
        let for_scope: &[_] = if matches!(self.scope, Scope::Children) {
            &[probes::CHILDREN]
        } else {
            &[probes::STALLS, probes::INOTIFY]
        };
        let in_workloads =
            [probes::BINARIES, probes::PARSERS].into_iter().filter(|_| self.parsers.is_some());
        [probes::CGROUPS, probes::OOM, probes::CONFIG]
            .into_iter()
            .chain(for_scope.iter().copied())
            .chain(in_workloads)
            .collect()
    }
}

/// Dropping it detaches every probe.
pub struct Kernel {
    ebpf: Ebpf,
    load_records: RingBuf<MapData>,
    kill_records: RingBuf<MapData>,
    cgroup_records: RingBuf<MapData>,
    binary_records: RingBuf<MapData>,
    change_records: RingBuf<MapData>,
    functions: Arc<[Function]>,
    load_tallies: Tallies<LoadTally>,
    stall_tallies: Tallies<Histogram>,
    sweeper: Sweeper,
    watched_cgroups: HashMap<MapData, u64, u8>,
    kernel_losses: PerCpuArray<MapData, u64>,
    filter: FilterTable,
    /// `None` unless there is room for them.
    pub pod_globs: Option<PodGlobs>,
    /// Until the parser workers take them.
    pub parser_maps: Option<ParserMaps>,
    pub programs: Arc<Programs>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    losses: Arc<Losses>,
}

impl Kernel {
    /// Fails only when nothing at all can be loaded. Each probe has a status of its own.
    pub fn start(options: &Options, workers: &Workers) -> Result<(Self, Vec<ProbeStatus>)> {
        let (mut ebpf, filter, statuses) = attach(options, &options.probes())?;
        let uprobes = Uprobes::take(&mut ebpf).ok();
        let programs = Programs::of(&ebpf, uprobes.as_ref().and_then(Uprobes::second_program));
        let pod_globs = options
            .has_pod_globs
            .then(|| PodGlobs::start(&mut ebpf, options.filter.exclude.clone(), workers));
        let kernel = Self {
            programs: Arc::new(programs),
            parser_maps: Some(ParserMaps {
                uprobes,
                announcements: Announcements::take(&mut ebpf)?,
                exec_watches: ExecWatches::take(&mut ebpf)?,
                execs: Execs::take(&mut ebpf)?,
            }),
            load_records: take(&mut ebpf, "LOAD_RECORDS")?,
            kill_records: take(&mut ebpf, "KILL_RECORDS")?,
            cgroup_records: take(&mut ebpf, "CGROUP_RECORDS")?,
            binary_records: take(&mut ebpf, "BINARY_RECORDS")?,
            change_records: take(&mut ebpf, "CHANGE_RECORDS")?,
            functions: options
                .parsers
                .as_ref()
                .map(|parsers| parsers.functions.clone())
                .unwrap_or_default(),
            load_tallies: Tallies::new(take(&mut ebpf, "LOAD_TALLIES")?),
            stall_tallies: Tallies::new(take(&mut ebpf, "STALL_TALLIES")?),
            sweeper: Sweeper::take(&mut ebpf)?,
            watched_cgroups: take(&mut ebpf, "WATCHED_CGROUPS")?,
            kernel_losses: take(&mut ebpf, "LOSSES")?,
            filter,
            pod_globs: pod_globs.transpose()?,
            logger: tracing::enabled!(tracing::Level::DEBUG)
                .then(|| EbpfLogger::init(&mut ebpf))
                .transpose()?,
            ebpf,
            losses: workers.losses.clone(),
        };
        Ok((kernel, statuses))
    }

    /// Each is readable while it holds a record.
    pub fn rings(&self) -> [BorrowedFd<'_>; 5] {
        [
            &self.kill_records,
            &self.load_records,
            &self.cgroup_records,
            &self.binary_records,
            &self.change_records,
        ]
        .map(AsFd::as_fd)
    }

    pub fn set_filter(&mut self, filter: &Filter) -> Result<()> {
        self.filter.install(&mut self.ebpf, filter)?;
        if let Some(pod_globs) = &self.pod_globs {
            pod_globs.set_exclude(filter.exclude.clone());
        }
        Ok(())
    }

    /// Makes a cgroup the root of a watched subtree.
    pub fn watch(&mut self, id: CgroupId) {
        if let Err(error) = self.watched_cgroups.insert(id.0, 1, 0) {
            tracing::warn!("cannot watch a cgroup: {error}; give --cgroup fewer times");
        }
    }

    pub fn cgroup_changes(&mut self) -> Vec<(Moment, CgroupChange)> {
        drain(&mut self.cgroup_records, &self.losses, decode::cgroup_change)
    }

    pub fn sightings(&mut self) -> Vec<Sighting> {
        drain(&mut self.binary_records, &self.losses, decode::sighting)
    }

    pub fn news(&mut self) -> Vec<News> {
        drain(&mut self.change_records, &self.losses, changes::decode)
    }

    pub fn known_places(&self) -> Arc<Mutex<KnownPlaces>> {
        self.sweeper.places.clone()
    }

    /// Loads, parses and kills.
    pub fn records(&mut self) -> Vec<Observation> {
        let load_or_step = |bytes: &[u8]| decode::load_or_step(bytes, &self.functions);
        let mut records = drain(&mut self.load_records, &self.losses, load_or_step);
        records.append(&mut drain(&mut self.kill_records, &self.losses, decode::kill));
        records
    }

    /// What has been counted since the last call.
    pub fn tallies(&mut self, now: Moment) -> Vec<Observation> {
        self.count_losses();
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        let loads = self.load_tallies.drain(now).into_iter();
        let loads =
            loads.map(|(id, tally)| Fact::LoadCounts(id, tallies::load_counts(tally).into()));
        let stalls = self.stall_tallies.drain(now).into_iter();
        let stalls = stalls.map(|(id, tally)| Fact::Stalls(id, tallies::durations(tally).into()));
        loads.chain(stalls).map(|fact| Observation(now, fact)).collect()
    }

    /// See [`Sweeper::sweep`].
    pub fn sweep(&self, all: bool) {
        self.sweeper.sweep(&self.ebpf, all);
    }

    /// See [`Sweeper::reconcile`].
    pub fn reconcile(&self, followed: &Followed) -> Vec<u32> {
        self.sweeper.reconcile(&self.ebpf, followed)
    }

    fn count_losses(&self) {
        use agent_common::Loss as InKernel;
        for kind in InKernel::ALL {
            let loss = match kind {
                InKernel::LoadRingFull => Loss::LoadRingFull,
                InKernel::OomRingFull => Loss::OomRingFull,
                InKernel::CgroupRingFull => Loss::CgroupRingFull,
                InKernel::BinaryRingFull => Loss::BinaryRingFull,
                InKernel::ChangeRingFull => Loss::ChangeRingFull,
                InKernel::RateLimited => Loss::KernelRateLimited,
                InKernel::TrackingFull => Loss::TrackingFull,
                InKernel::TallyFull => Loss::TallyFull,
                InKernel::TooManyPlaces => Loss::TooManyPlaces,
                InKernel::TooManyParses => Loss::KernelTooManyParses,
                InKernel::ReturnMissed => Loss::ReturnMissed,
            };
            if let Ok(per_cpu) = self.kernel_losses.get(&(kind as u32), 0) {
                self.losses.raise_to(loss, per_cpu.iter().sum());
            }
        }
    }
}

/// Tries the probes that `options` calls for, and detaches them. They watch nothing but the
/// caller's children in the meantime.
pub fn survey(options: Options) -> Result<Vec<ProbeStatus>> {
    let probes = options.probes();
    attach(&Options { scope: Scope::Children, ..options }, &probes).map(|(.., statuses)| statuses)
}

fn attach(
    options: &Options,
    probes: &[&'static str],
) -> Result<(Ebpf, FilterTable, Vec<ProbeStatus>)> {
    let shape = Shape::of_running_kernel()?;
    let mut ebpf = load::load(options, &shape).map_err(|error| {
        tracing::debug!("{error:#}");
        anyhow!("cannot load eBPF programs: {}; {}", error.root_cause(), privilege_advice())
    })?;
    let mut filter = FilterTable::default();
    filter.install(&mut ebpf, &options.filter)?;
    let attach_all = || {
        let mut attacher = Attacher::new(&mut ebpf, &shape, options.hooks);
        probes.iter().map(|name| attacher.attach(&probes::describe(name, &shape))).collect()
    };
    let statuses = thread::scope(|scope| scope.spawn(attach_all).join());
    Ok((ebpf, filter, statuses.map_err(|_| anyhow!("attaching the probes panicked"))?))
}

fn drain<T>(
    ring: &mut RingBuf<MapData>,
    losses: &Losses,
    decode: impl Fn(&[u8]) -> Option<T>,
) -> Vec<T> {
    let mut decoded = Vec::new();
    for _ in 0..MAX_BATCH {
        let Some(bytes) = ring.next() else { break };
        match decode(&bytes) {
            Some(record) => decoded.push(record),
            None => losses.add(Loss::Undecodable, 1),
        }
    }
    decoded
}
