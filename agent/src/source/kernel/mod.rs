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
mod tallies;
mod uprobes;

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    path::PathBuf,
    sync::Arc,
    thread,
};

use agent_common::{
    load::LoadRecord,
    tally::{Histogram, LoadTally},
};
use anyhow::{Result, anyhow};
use aya::{
    Ebpf,
    maps::{HashMap, MapData, PerCpuArray, RingBuf},
    programs::{Program, RawTracePointRunOptions, TestRun},
};
use aya_log::EbpfLogger;

use self::{
    attach::{Attacher, privilege_advice},
    filter_table::FilterTable,
    layout::Shape,
    load::{Plain, take},
    pod_globs::PodGlobs,
    tallies::Tallies,
};
pub use self::{
    changes::{KnownPlaces, News},
    decode::CgroupChange,
    filter::{Filter, Glob, IGNORED_PROCESSES},
    layout::BTF_PATH,
    uprobes::{DullBinaries, Uprobe, Uprobes},
};
use super::{
    cgroup::Mounts,
    parsers::{self, Sighting, table::Function},
};
use crate::model::{
    CgroupId, Fact, HookKind, Loss, Losses, Moment, Observation, ProbeStatus, ProgramCost,
    observation::Rate,
};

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
    open_files: HashMap<MapData, u64, Plain<LoadRecord>>,
    searches: HashMap<MapData, u32, Plain<LoadRecord>>,
    watched_cgroups: HashMap<MapData, u64, u8>,
    kernel_losses: PerCpuArray<MapData, u64>,
    filter: FilterTable,
    pub pod_globs: PodGlobs,
    /// Until the parser worker takes them. There are none unless that probe loaded.
    pub uprobes: Option<Uprobes>,
    /// Their second program, which `ebpf` does not hold.
    many_uprobes: Option<RawFd>,
    logger: Option<EbpfLogger<&'static dyn log::Log>>,
    losses: Arc<Losses>,
}

impl Kernel {
    /// Fails only when nothing at all can be loaded. Each probe has a status of its own.
    pub fn start(options: &Options, losses: Arc<Losses>) -> Result<(Self, Vec<ProbeStatus>)> {
        let (mut ebpf, filter, statuses) = attach(options, &options.probes())?;
        let uprobes = Uprobes::take(&mut ebpf).ok();
        let kernel = Self {
            many_uprobes: uprobes.as_ref().and_then(Uprobes::second_program),
            uprobes,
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
            open_files: take(&mut ebpf, "OPEN_FILES")?,
            searches: take(&mut ebpf, "SEARCHES")?,
            watched_cgroups: take(&mut ebpf, "WATCHED_CGROUPS")?,
            kernel_losses: take(&mut ebpf, "LOSSES")?,
            filter,
            pod_globs: PodGlobs::take(&mut ebpf, options.filter.exclude.clone())?,
            logger: tracing::enabled!(tracing::Level::DEBUG)
                .then(|| EbpfLogger::init(&mut ebpf))
                .transpose()?,
            ebpf,
            losses,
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
        self.pod_globs.set_exclude(filter.exclude.clone())
    }

    /// Makes a cgroup the root of a watched subtree.
    pub fn watch(&mut self, id: CgroupId) {
        if let Err(error) = self.watched_cgroups.insert(id.0, 1, 0) {
            tracing::warn!("cannot watch a cgroup: {error}; give --cgroup fewer times");
        }
    }

    pub fn cgroup_changes(&mut self) -> Vec<(Moment, CgroupChange)> {
        drain(&mut self.cgroup_records, decode::cgroup_change).collect()
    }

    pub fn sightings(&mut self) -> impl Iterator<Item = Sighting> {
        drain(&mut self.binary_records, decode::sighting)
    }

    pub fn news(&mut self) -> impl Iterator<Item = News> {
        drain(&mut self.change_records, changes::decode)
    }

    pub fn take_known_places(&mut self) -> Result<KnownPlaces> {
        KnownPlaces::take(&mut self.ebpf)
    }

    pub fn take_dull_binaries(&mut self) -> Result<DullBinaries> {
        DullBinaries::take(&mut self.ebpf)
    }

    /// Loads, parses and kills.
    pub fn records(&mut self) -> Vec<Observation> {
        let loads =
            drain(&mut self.load_records, |bytes| decode::load_or_step(bytes, &self.functions));
        loads.chain(drain(&mut self.kill_records, decode::kill)).collect()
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

    /// Has the kernel report the files that have stayed open and the searches that have stalled;
    /// with `all`, however young they are.
    pub fn sweep(&mut self, all: bool) {
        // A key that vanishes under the walk restarts it, so the walk needs a bound.
        let files =
            self.open_files.keys().flatten().take(MAX_BATCH).map(|file| ("sweep_file", file));
        let searches =
            self.searches.keys().flatten().take(MAX_BATCH).map(|pid| ("sweep_search", pid.into()));
        for (program, key) in files.chain(searches).collect::<Vec<_>>() {
            let mut options = RawTracePointRunOptions::new();
            options.args[..2].copy_from_slice(&[key, all.into()]);
            if let Some(Program::RawTracePoint(program)) = self.ebpf.program(program)
                && let Err(error) = program.test_run(options)
            {
                tracing::debug!("cannot sweep: {error}");
            }
        }
    }

    /// Empty until the kernel has kept statistics. The same reading counts the skipped runs.
    pub fn program_costs(&self) -> Vec<ProgramCost> {
        let loaded = self
            .ebpf
            .programs()
            .filter_map(|(name, program)| Some((name, program.fd().ok()?.as_fd().as_raw_fd())));
        let (mut costs, skipped): (Vec<_>, Vec<_>) = loaded
            .chain(self.many_uprobes.map(|descriptor| ("parser_site_multi", descriptor)))
            .filter_map(|(name, descriptor)| statistics::of(name, descriptor))
            .map(|statistics| (statistics.cost, statistics.skipped))
            .unzip();
        self.raise_loss(Loss::RunSkipped, skipped.iter().sum());
        costs.sort_by(|a, b| a.program.cmp(&b.program));
        if costs.iter().all(|cost| cost.runs == 0) { Vec::new() } else { costs }
    }

    fn raise_loss(&self, loss: Loss, total: u64) {
        self.losses.add(loss, total.saturating_sub(self.losses.get(loss)));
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
            };
            if let Ok(per_cpu) = self.kernel_losses.get(&(kind as u32), 0) {
                self.raise_loss(loss, per_cpu.iter().sum());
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
    decode: impl Fn(&[u8]) -> Option<T>,
) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || Some(decode(&ring.next()?))).take(MAX_BATCH).flatten()
}
