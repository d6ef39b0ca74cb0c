//! The source of config loads, of changes to config files, and of inotify use.
//!
//! The probes match each opened path against a [`filter`], and send records through three rings: one
//! for [`loads`] and parser steps, one for [`changes`] and inotify calls, and one for the forks and
//! exits of [`readers`]. Work that can block runs on workers: [`volumes`] reads kubelet's volumes,
//! [`files`] inspects other files, [`logs`] hears what programs say of them, [`inotify`]
//! counts watches in `/proc`, and [`pod_globs`] compiles
//! pods' own globs.

mod budget;
mod certificate;
mod changes;
mod examiner;
mod files;
mod filter;
mod filter_table;
mod hooks;
mod identity;
mod inotify;
mod loads;
mod logs;
mod missed;
mod places;
mod pod_globs;
mod readers;
mod sweep;
mod syntax;
mod volumes;

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::PathBuf,
    sync::{Arc, Mutex},
};

use agent_common::{
    load::{POD_FILTER_STATES, POD_FILTERS},
    reader::ReaderRecord,
    tally::LoadTally,
};
use anyhow::Result;
use aya::Ebpf;
use model::{
    CgroupId, Fact, Followed, Holder, Observation, PathQuery, Probe,
    change::{Place, PublicFiles, Version},
    checkpoint::Entry,
    log::LogQuery,
    observation::Rate,
};
use zerocopy::FromBytes;

use self::{
    files::{Editions, Files},
    filter_table::FilterTable,
    inotify::Counter,
    logs::Logs,
    missed::MissedOpens,
    pod_globs::PodGlobs,
    sweep::Sweeper,
    volumes::Volumes,
};
use super::{
    Coverage, Node, Source, Turn, TurnKind,
    bpf::{KernelFunctions, Plan, Ring, Tallies},
    parsers::Function,
};
use crate::{
    linux::{privileges, privileges::CapabilitySet, processes},
    worker::{Worker, Workers, lock},
};

pub use self::{
    filter::{Filter, Glob},
    volumes::Contents,
};

#[derive(Default)]
pub struct Options {
    pub filter: Filter,
    /// Whether [`Config::set_filter`] may be called. The kernel then needs room for two filters.
    pub is_filter_replaceable: bool,
    /// Whether to make room for the globs in pods' annotations.
    pub has_pod_globs: bool,
    /// The rate limit on load records from one cgroup. `None` means no limit.
    pub load_rate: Option<Rate>,
    /// The parser functions that are probed in workloads. Their records share the ring of loads.
    pub parser_functions: Arc<[Function]>,
    pub contents: Contents,
    /// Whether Secrets may be opened: the files of every kind of volume, and keys outside volumes.
    pub hash_secrets: bool,
    /// The directory that holds kubelet's `pods/`, if containers' logs may be read.
    pub container_logs: Option<PathBuf>,
}

pub struct Config {
    /// `None` when no program could be loaded.
    maps: Option<Maps>,
    /// `None` unless the config probe is attached.
    volumes: Option<Worker<Volumes>>,
    /// `None` too for a traced command, whose files are not followed.
    files: Option<Worker<Files>>,
    logs: Option<Worker<Logs>>,
    editions: Arc<Mutex<Editions>>,
    /// `None` unless the inotify probe is attached.
    inotify: Option<Worker<Counter>>,
    contents: Contents,
    parser_functions: Arc<[Function]>,
    /// The exits that have been found since the last turn, and that no record reports.
    missed_exits: Vec<Fact>,
}

struct Maps {
    loads: Ring,
    changes: Ring,
    readers: Ring,
    counts: Tallies<LoadTally>,
    sweeper: Sweeper,
    missed: MissedOpens,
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

        FilterTable::plan(&options.filter, options.is_filter_replaceable, plan);
        if let Some(rate) = options.load_rate {
            plan.settings.load_interval_ns = rate.interval_ns();
            plan.settings.load_burst_ns = rate.tolerance_ns();
        }

        let ring_bytes = if options.load_rate.is_some() { 1 << 20 } else { 8 << 20 };
        plan.size_map("LOAD_RECORDS", ring_bytes);
        plan.size_map("LOAD_TALLIES", Tallies::<LoadTally>::size());
        let pod_states = if options.has_pod_globs { POD_FILTERS * POD_FILTER_STATES } else { 1 };
        plan.size_map("POD_FILTER", pod_states);
    }

    /// This source runs eBPF programs to sweep maps, and reads other processes' files in `/proc`.
    fn capabilities(_: &Options) -> CapabilitySet {
        CapabilitySet::BPF | CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH
    }

    fn start(options: Options, node: &mut Node) -> Self {
        let maps = node.bpf.open(Probe::Config, |ebpf| Maps::take(ebpf, &options, &node.workers));
        let directories = node.coverage.directories_to_scan();
        if let Some(program) = node.bpf.on_demand("is_leased") {
            options.contents.examiner.check_leases_with(program);
        }

        let mut volumes = None;
        if let Some(maps) = &maps
            && node.bpf.is_attached(Probe::Config)
        {
            let volume_options = volumes::Options {
                contents: options.contents.clone(),
                hash_secrets: options.hash_secrets,
            };
            let worker =
                node.workers.start(Volumes::new(volume_options, maps.sweeper.places.clone()));
            worker.submit(Holder::NODE, volumes::Job::Scan(directories.clone()));
            volumes = Some(worker);
        }

        let editions = Arc::<Mutex<Editions>>::default();
        let mut files = None;
        if volumes.is_some() && !node.coverage.is_trace() {
            files = Some(node.workers.start(Files::new(files::Options {
                examiner: options.contents.examiner.clone(),
                editions: editions.clone(),
                hash_secrets: options.hash_secrets,
            })));
        }

        let mut logs = None;
        if let Some(root) = options.container_logs
            && files.is_some()
        {
            logs = Some(node.workers.start(Logs::new(root)));
        }

        let mut inotify = None;
        if node.bpf.is_attached(Probe::Inotify) {
            let may_count = privileges::effective().contains(CapabilitySet::SYS_PTRACE);
            let roots = if may_count { Some(directories) } else { None };
            inotify = Some(node.workers.start(Counter::new(roots)));
        }

        Self {
            maps,
            volumes,
            files,
            logs,
            editions,
            inotify,
            contents: options.contents,
            parser_functions: options.parser_functions,
            missed_exits: Vec::new(),
        }
    }

    fn poll(&mut self, turn: Turn, node: &mut Node) -> Vec<Observation> {
        // Answers and counts are read before the rings, and reported after them. This way, each
        // one comes after the record that caused it.
        let mut later: Vec<_> = self.volumes.iter().flat_map(Worker::answers).collect();
        later.extend(self.files.iter().flat_map(Worker::answers));
        later.extend(self.logs.iter().flat_map(Worker::answers));
        later.extend(self.inotify.iter().flat_map(Worker::answers));
        if let Some(maps) = &mut self.maps
            && turn.is_tick()
        {
            maps.sweeper.sweep(&node.bpf, turn.now, turn.kind == TurnKind::Last);
            later.extend(maps.missed.poll(turn.now));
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
        match fact {
            Fact::CgroupRemoved(id) => self.set_pod_globs(*id, Holder::NODE, Vec::new(), node),
            Fact::Restored(entry) => self.restore(entry, node),
            _ => {}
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
    pub fn set_pod_globs(
        &mut self,
        pod: CgroupId,
        tenant: Holder,
        globs: Vec<String>,
        node: &Node,
    ) {
        if let Some(pod_globs) = self.maps.as_mut().and_then(|maps| maps.pod_globs.as_mut()) {
            let name = node.tree.path(pod).map(|path| path.display().to_string());
            pod_globs
                .set(pod, pod_globs::Request { name: name.unwrap_or_default(), tenant, globs });
        }
    }

    pub fn inspects_files(&self) -> bool {
        self.files.is_some()
    }

    pub fn inspect(&self, query: PathQuery) {
        if let Some(files) = &self.files {
            files.submit(query.route.cgroup.into(), query);
        }
    }

    pub fn reads_logs(&self) -> bool {
        self.logs.is_some()
    }

    pub fn read_log(&self, query: LogQuery) {
        if let Some(logs) = &self.logs {
            logs.submit(Holder::of_pod(&query.pod_uid), query);
        }
    }

    pub fn open_volume(&self, place: Place, path: String, public: PublicFiles) {
        self.contents.allow(place, public);
        if let Some(volumes) = &self.volumes {
            volumes.submit(Holder::NODE, volumes::Job::Reread { place, path: path.into() });
        }
    }

    /// Makes the probes report the changes of a place. The entry is charged to `cgroup`.
    pub fn follow(place: Place, version: Version, cgroup: CgroupId, node: &Node) {
        node.bpf.run("add_place", &[place.0, version.0, cgroup.0]);
    }

    /// Tells the probes of a file or a reader that the previous agent has followed.
    fn restore(&mut self, entry: &Entry, node: &Node) {
        match entry {
            Entry::File(file) if !file.is_directory => {
                let cgroup = file.cgroup.unwrap_or(CgroupId(0));
                Self::follow(file.place, file.version, cgroup, node);
                if let (Some(volumes), Some(path)) = (&self.volumes, &file.volume_path) {
                    let job = volumes::Job::Reread { place: file.place, path: path.into() };
                    volumes.submit(cgroup.into(), job);
                }
            }
            Entry::Reader(pid, reader) if !reader.is_mount => {
                node.bpf.run("set_reader", &[(*pid).into(), reader.cgroup.0]);
                // The probes have missed an exit that came after the checkpoint was read.
                if !processes::exists(*pid) {
                    node.bpf.run("set_reader", &[(*pid).into(), 0]);
                    self.missed_exits.push(Fact::ReaderGone(*pid));
                }
            }
            _ => {}
        }
    }

    /// Drops the files that the engine no longer follows, and finds exits whose records were lost.
    pub fn reconcile(&mut self, followed: &Followed, node: &Node) {
        self.contents.keep_only(&followed.places);
        lock(&self.editions).keep_only(&followed.places);
        if let Some(maps) = &self.maps {
            let exited = maps.sweeper.reconcile(&node.bpf, followed);
            self.missed_exits.extend(exited.into_iter().map(Fact::ReaderGone));
        }
    }

    /// Returns the loads, parser steps, changes, forks and exits in order of time, and submits the workers' jobs.
    fn read_rings(&mut self, node: &Node) -> Vec<Observation> {
        let Some(maps) = &mut self.maps else { return Vec::new() };
        let losses = &node.workers.losses;

        let mut records =
            maps.loads.drain(losses, |bytes| loads::decode(bytes, &self.parser_functions));
        if !records.is_empty() {
            maps.counts.wake();
        }

        for change in maps.changes.drain(losses, changes::decode) {
            if let Some(observation) = change.observation {
                records.push(observation);
            }
            if let (Some(volumes), Some((holder, job))) = (&self.volumes, change.job) {
                volumes.submit(holder, job);
            }
            if let (Some(counter), Some(call)) = (&self.inotify, change.inotify) {
                counter.submit(call.holder(), call);
            }
        }

        // This ring is read last, so that a load never arrives before the fork of its process.
        let of_readers =
            maps.readers.drain(losses, |bytes| ReaderRecord::read_from_bytes(bytes).ok());
        records.append(&mut readers::decode(&of_readers));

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
            readers: Ring::take(ebpf, "READER_RECORDS")?,
            counts: Tallies::take(ebpf, "LOAD_TALLIES")?,
            sweeper: Sweeper::take(ebpf)?,
            missed: MissedOpens::take(ebpf)?,
            filter: FilterTable::take(ebpf)?,
            pod_globs,
        })
    }
}
