//! The source of config loads, of changes to config files, and of inotify use.

mod changes;
mod filter;
mod filter_table;
mod hooks;
mod inotify;
mod loads;
mod places;
mod pod_globs;
mod sweep;
mod volumes;

use std::{
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use agent_common::{
    load::{POD_FILTER_STATES, POD_FILTERS},
    tally::LoadTally,
};
use anyhow::Result;
use aya::Ebpf;
use model::{CgroupId, Fact, Followed, Holder, Observation, Probe, observation::Rate};

pub use self::{
    filter::{Filter, Glob},
    volumes::Contents,
};
use self::{
    filter_table::FilterTable, inotify::Counter, pod_globs::PodGlobs, sweep::Sweeper,
    volumes::Volumes,
};
use super::{
    Coverage, Node, Source, Turn, TurnKind,
    bpf::{KernelFunctions, Plan, Ring, Tallies},
    parsers::Function,
};
use crate::{
    linux::{privileges, privileges::CapabilitySet},
    worker::{Worker, Workers},
};

#[derive(Default)]
pub struct Options {
    pub filter: Filter,
    /// Whether [`Config::set_filter`] may be called, which takes room for a second filter.
    pub is_filter_replaceable: bool,
    /// Whether to make room for the globs in pods' annotations.
    pub has_pod_globs: bool,
    /// How many load records one cgroup may send. `None` is no limit.
    pub load_rate: Option<Rate>,
    /// The functions that are probed in workloads, whose records come in the ring of loads.
    pub parser_functions: Arc<[Function]>,
    pub contents: Contents,
    /// Whether files may be opened in volumes other than ConfigMaps.
    pub hash_secrets: bool,
}

pub struct Config {
    /// `None` when no program could be loaded.
    maps: Option<Maps>,
    /// Each of these two is `None` unless its probe is attached.
    volumes: Option<Worker<Volumes>>,
    inotify: Option<Worker<Counter>>,
    contents: Contents,
    parser_functions: Arc<[Function]>,
    /// The exits whose records were lost, and that have been found since the last turn.
    missed_exits: Vec<Fact>,
}

struct Maps {
    loads: Ring,
    changes: Ring,
    counts: Tallies<LoadTally>,
    sweeper: Sweeper,
    filter: FilterTable,
    pod_globs: Option<PodGlobs>,
}

impl Source for Config {
    type Options = Options;

    fn plan(options: &Options, coverage: &Coverage, kernel: &KernelFunctions, plan: &mut Plan) {
        plan.add_probe(hooks::config(kernel));
        if !coverage.is_trace() {
            plan.add_probe(hooks::inotify(kernel));
        }
        FilterTable::plan(&options.filter, !options.is_filter_replaceable, plan);
        if let Some(rate) = options.load_rate {
            plan.settings.load_interval_ns = rate.interval_ns();
            plan.settings.load_burst_ns = rate.tolerance_ns();
        }
        plan.size_map("LOAD_RECORDS", if options.load_rate.is_some() { 1 << 20 } else { 8 << 20 });
        plan.size_map("LOAD_TALLIES", Tallies::<LoadTally>::size());
        let pod_states = if options.has_pod_globs { POD_FILTERS * POD_FILTER_STATES } else { 1 };
        plan.size_map("POD_FILTER", pod_states);
    }

    /// It sweeps maps with programs, and reads volumes and inotify counts through `/proc`.
    fn capabilities(_: &Options) -> CapabilitySet {
        CapabilitySet::BPF | CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH
    }

    fn start(options: Options, node: &mut Node) -> Self {
        let maps = node.bpf.open(Probe::Config, |ebpf| Maps::take(ebpf, &options, &node.workers));
        let directories = node.coverage.directories_to_scan();

        let mut volumes = None;
        if let Some(maps) = &maps
            && node.bpf.is_attached(Probe::Config)
        {
            let own = volumes::Options {
                contents: options.contents.clone(),
                hash_secrets: options.hash_secrets,
            };
            let worker = node.workers.start(Volumes::new(own, maps.sweeper.places.clone()));
            worker.submit(Holder::NODE, volumes::Job::Scan(directories.clone()));
            volumes = Some(worker);
        }
        let mut inotify = None;
        if node.bpf.is_attached(Probe::Inotify) {
            let may_count = privileges::held().contains(CapabilitySet::SYS_PTRACE);
            inotify = Some(node.workers.start(Counter::new(may_count.then_some(directories))));
        }
        Self {
            maps,
            volumes,
            inotify,
            contents: options.contents,
            parser_functions: options.parser_functions,
            missed_exits: Vec::new(),
        }
    }

    fn poll(&mut self, turn: Turn, node: &mut Node) -> Vec<Observation> {
        // Answers and counts are read before the rings, and reported after them. Each then comes
        // after the record that led to it.
        let mut later: Vec<_> = self.volumes.iter().flat_map(Worker::answers).collect();
        later.extend(self.inotify.iter().flat_map(Worker::answers));
        if let Some(maps) = &mut self.maps
            && turn.is_tick()
        {
            maps.sweeper.sweep(&node.bpf, turn.kind == TurnKind::Last);
            if turn.kind >= TurnKind::Refresh {
                maps.counts.wake();
            }
            for (id, tally) in maps.counts.drain(turn.now) {
                later.push(Fact::LoadCounts(id, loads::load_counts(tally).into()));
            }
        }
        let mut observations = turn.stamp(self.missed_exits.drain(..));
        observations.append(&mut self.read_rings(node));
        observations.append(&mut turn.stamp(later));
        observations
    }

    fn notice(&mut self, Observation(_, fact): &Observation, node: &Node) {
        if let Fact::CgroupRemoved(id) = fact {
            self.set_pod_globs(*id, Vec::new(), node);
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.maps.iter().flat_map(|maps| [maps.loads.as_fd(), maps.changes.as_fd()]).collect()
    }
}

impl Config {
    pub fn set_filter(&mut self, filter: &Filter) -> Result<()> {
        let Some(maps) = &mut self.maps else { return Ok(()) };
        maps.filter.replace(filter)?;
        if let Some(pod_globs) = &maps.pod_globs {
            pod_globs.set_exclude(filter.exclude.clone());
        }
        Ok(())
    }

    /// Counts the files that match `globs` as config files too, in this pod alone.
    pub fn set_pod_globs(&mut self, pod: CgroupId, globs: Vec<String>, node: &Node) {
        if let Some(pod_globs) = self.maps.as_mut().and_then(|maps| maps.pod_globs.as_mut()) {
            let name = node.tree.path(pod).map(|path| path.display().to_string());
            pod_globs.set(pod, name.unwrap_or_default(), globs);
        }
    }

    /// Forgets the files that the engine has forgotten, and looks for exits that it has missed.
    pub fn reconcile(&mut self, followed: &Followed, node: &Node) {
        self.contents.keep_only(&followed.places);
        if let Some(maps) = &self.maps {
            let exited = maps.sweeper.reconcile(&node.bpf, followed);
            self.missed_exits.extend(exited.into_iter().map(Fact::ReaderGone));
        }
    }

    /// Returns the loads, steps and changes in order of time, and gives the workers their jobs.
    fn read_rings(&mut self, node: &Node) -> Vec<Observation> {
        let Some(maps) = &mut self.maps else { return Vec::new() };
        let losses = &node.workers.losses;
        let mut records =
            maps.loads.drain(losses, |bytes| loads::load_or_step(bytes, &self.parser_functions));
        if !records.is_empty() {
            maps.counts.wake();
        }
        for change in maps.changes.drain(losses, changes::decode) {
            records.extend(change.observation);
            if let (Some(volumes), Some((holder, job))) = (&self.volumes, change.job) {
                volumes.submit(holder, job);
            }
            if let (Some(counter), Some(call)) = (&self.inotify, change.inotify) {
                counter.submit(call.holder(), call);
            }
        }
        records.sort_by_key(|Observation(at, _)| *at);
        records
    }
}

impl Maps {
    fn take(ebpf: &mut Ebpf, options: &Options, workers: &Workers) -> Result<Self> {
        let pod_globs = if options.has_pod_globs {
            Some(PodGlobs::start(ebpf, options.filter.exclude.clone(), workers)?)
        } else {
            None
        };
        Ok(Self {
            loads: Ring::take(ebpf, "LOAD_RECORDS")?,
            changes: Ring::take(ebpf, "CHANGE_RECORDS")?,
            counts: Tallies::take(ebpf, "LOAD_TALLIES")?,
            sweeper: Sweeper::take(ebpf)?,
            filter: FilterTable::take(ebpf)?,
            pod_globs,
        })
    }
}
