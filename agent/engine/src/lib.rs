//! Turns observations into events, and into requests to the sources.
//!
//! The engine makes all of the agent's decisions. It is a state machine that uses no clock, file or
//! lock, so a recording always replays to the same events, with the same trace ids.
//!
//! This crate is internal to nodescope. Its Rust interface may change in any release.

#![forbid(unsafe_code)]
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]
#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

mod advice;
#[cfg(test)]
mod cap_tests;
mod cgroups;
mod config;
mod context;
mod events;
mod memory;
mod needs;
mod outbox;
mod runtime;
mod series;
mod snapshot;
#[cfg(test)]
mod testing;

use std::collections::BTreeMap;

use model::{
    Counters, Depth, Fact, Moment, Observation, Snapshot,
    checkpoint::Entry,
    delivery::{PodDelivery, Pods},
    event::Body,
    summary::Summary,
};

use self::{
    cgroups::Cgroups,
    config::{Config, Exit},
    context::Context,
    events::emit,
    memory::Memory,
    needs::Needs,
    outbox::Outbox,
    runtime::Runtimes,
    snapshot::EngineView,
};

pub use self::{advice::advise, context::Effects, memory::Ranking};

#[derive(Default)]
pub struct Engine {
    context: Context,
    cgroups: Cgroups,
    config: Config,
    memory: Memory,
    runtimes: Runtimes,
    needs: Needs,
    outbox: Outbox,
    /// When the checkpoint was taken that this engine has been restored from.
    checkpoint_taken: Moment,
}

impl Engine {
    /// Processes one observation, and returns the events, requests and losses that it causes.
    pub fn observe(&mut self, Observation(at, fact): Observation) -> Effects {
        self.context.now = self.context.now.max(at);
        let observed_until = observed_until(&fact, at);

        self.dispatch(at, fact);
        if let Some(time) = observed_until {
            self.tick(time);
        }

        self.outbox.send_or_hold(&self.cgroups, &mut self.context);
        if let Some(time) = observed_until {
            self.outbox.tick(time, &mut self.cgroups, &mut self.context);
        }
        for event in &self.context.effects.events {
            self.needs.reported(event, &self.cgroups);
        }
        if let Some(time) = observed_until {
            self.needs.tick(time, &self.memory, &self.cgroups, &mut self.context);
        }
        std::mem::take(&mut self.context.effects)
    }

    /// Returns the current state of every workload, for metrics and status pages.
    pub fn snapshot(&self, depth: Depth) -> Snapshot {
        let Self { context, cgroups, config, memory, runtimes, .. } = self;
        let snapshot = EngineView { context, cgroups, config, memory, runtimes }.snapshot(depth);
        Snapshot { sizes: self.needs.sizes.clone(), ..snapshot }
    }

    /// Returns what each container has needed. It comes back as [`Fact::Restored`], even after a reboot.
    pub fn summaries(&self) -> Vec<Summary> {
        self.needs.ledger.iter().cloned().collect()
    }

    /// This number changes whenever the summaries have news that should be saved soon.
    pub fn summary_news(&self) -> u64 {
        self.needs.news
    }

    /// Returns how far these pods have taken their `ConfigMap` volumes.
    pub fn deliveries(&self, pods: Pods) -> Vec<PodDelivery> {
        self.config.deliveries(pods, &self.cgroups, &self.context)
    }

    /// Returns what the next agent needs to carry on. It comes back as [`Fact::Restored`].
    pub fn checkpoint(&self) -> Vec<Entry> {
        let mut entries = vec![
            Entry::Taken(self.context.now),
            Entry::WatchedCgroups(self.cgroups.tree.watched_from_creation()),
        ];
        self.config.save(&mut entries);
        self.memory.save_warnings(&mut entries);
        entries
    }

    /// Returns the larger part of a checkpoint, which may be some minutes old when it comes back.
    pub fn histories(&self) -> Vec<Entry> {
        self.memory.save_tracks(&self.cgroups)
    }

    /// Returns the part of a checkpoint that may be saved only when nothing more will be counted.
    /// Prometheus would take a counter that went back for a reset, and count all of it again.
    pub fn counters(&self) -> impl Iterator<Item = Entry> {
        self.cgroups.workloads.iter().filter_map(|(_, state)| {
            if !state.has_counts() {
                return None;
            }
            let id = state.root_cgroup?;
            // Collections are counted again from the runtimes' own counters.
            let counters = Counters { gc_cycles: BTreeMap::new(), ..state.counters.clone() };
            Some(Entry::Counters(id, counters.into(), state.diagnosis.clone()))
        })
    }

    fn restore(&mut self, entry: Entry) {
        let Self { context, cgroups, config, memory, needs, checkpoint_taken, .. } = self;
        match entry {
            Entry::Taken(at) => *checkpoint_taken = at,
            Entry::WatchedCgroups(ids) => cgroups.tree.mark_watched_from_creation(&ids),
            Entry::Warning(saved) => memory.restore_warning(*saved, cgroups),
            Entry::Track(pool, saved) => memory.restore_track(pool, *saved, cgroups),
            Entry::Counters(id, counters, diagnosis) => {
                if cgroups.tree.workload(Some(id)).is_some() {
                    let state = cgroups.workload_of(Some(id));
                    state.counters += *counters;
                    state.diagnosis = diagnosis;
                }
            }
            Entry::Summary(summary) => needs.ledger.restore(*summary, context),
            other => config.restore(other, *checkpoint_taken, cgroups, context),
        }
    }

    /// Passes a fact to the part of the engine that handles it.
    #[expect(clippy::too_many_lines, reason = "one match proves that no fact is left out")]
    fn dispatch(&mut self, at: Moment, fact: Fact) {
        let Self { context, cgroups, config, memory, runtimes, needs, .. } = self;
        match fact {
            Fact::Started(policy) => {
                context.policy = policy;
                context.started = at;
            }
            Fact::NodeNamed(name) => context.node = Some(name),
            Fact::Restored(entry) => self.restore(*entry),
            Fact::Clock { offset_ns } => context.wall_offset_ns = offset_ns,
            // `observe` handles the passing of time, and only the sources wait for the list of pods.
            Fact::Tick | Fact::Stopped | Fact::PodsListed => {}

            Fact::PodNamed(key, names) | Fact::ContainerNamed(key, names) => {
                cgroups.named(&key, names, context);
            }
            Fact::PodDetails(uid, details) => {
                let has_projected_volume = !details.projected.is_empty();
                cgroups.described(&uid, *details, context);
                if has_projected_volume {
                    config.versions.pod_described(&uid, cgroups, context);
                }
            }
            Fact::CgroupFound(found) => cgroups.add(found, context),
            Fact::CgroupRemoved(id) => {
                cgroups.tree.remove(id, at);
                config.cgroup_removed(id);
                needs.removed(id);
            }

            Fact::Load(load) => config.loaded(*load, cgroups, context),
            Fact::LoadCounts(id, counts) => config.counted(id, *counts, cgroups, context),
            Fact::Step(step) => config.stepped(*step, context),
            Fact::Probed { pid, since } => config.probed(pid, since, context),
            Fact::ProbeDetached(probe) => {
                emit(None, at, Body::ProbeDetached(probe), None, cgroups, context);
            }

            Fact::Changed(change) => config.versions.changed(change, cgroups, context),
            Fact::Deleted(place) => config.versions.deleted(place, context.now),
            Fact::Volume(volume) => config.versions.volume_scanned(&volume, cgroups, context),
            Fact::Edited(place, time, edit) => config.versions.edited(place, time, edit),
            Fact::SubPath(mount) => config.reading(cgroups, context).mounted(*mount),
            Fact::Listed(listing) => config.reading(cgroups, context).listed(*listing),
            Fact::Inspected(found) => config.inspected(*found, cgroups, context),
            Fact::Forked(fork) => config.forked(fork, at, cgroups, context),
            Fact::ReaderExited { pid, failed } => {
                config.reader_gone(pid, at, if failed { Exit::Failed } else { Exit::Succeeded });
            }
            Fact::LoadMissed { pid, at } => config.versions.files.load_missed(pid, at),
            Fact::Logged(reading) => config.logged(*reading, cgroups, context),
            Fact::ContainerFailed(id) => {
                config.container_failed(&id, cgroups, context);
                needs.container_failed(&id, cgroups);
            }
            Fact::ReaderGone(pid) => config.reader_gone(pid, at, Exit::Other),

            Fact::Inotify(census) => config.inotify.census = Some(*census),
            Fact::InotifyRefused(refusal) => config.inotify.refused(*refusal, cgroups, context),
            Fact::InotifyOverflowed(id) => {
                let counters = &mut cgroups.workload_of(Some(id)).counters;
                *counters.inotify_overflows.get_or_insert_default() += 1;
            }

            Fact::Memory(id, sample) => {
                memory.sampled(id, at, *sample, runtimes, cgroups, context);
                needs.sampled(id, at, cgroups, context.now);
            }
            Fact::Usages(id, usages) => {
                memory.used(id, &usages, cgroups);
                needs.used(id, &usages, cgroups);
            }
            Fact::HighWater(id, marks) => needs.marked(id, &marks, context.now),
            Fact::PeakAtExit(id, exit) => needs.exited(id, &exit, memory, cgroups),
            Fact::Node(sample) => memory.node_sampled(at, *sample, runtimes, cgroups, context),
            Fact::Stalls(id, stalls) => memory.stalled(id, *stalls, cgroups),
            Fact::Kill(kill) => memory.killed(*kill, runtimes, cgroups, context),
            Fact::Processes(id, processes) => memory.listed(id, &processes, context),
            Fact::ProcessSamples(id, samples) => {
                memory.known.processes.sampled(id, at, samples, cgroups, context);
            }
            Fact::Exit(exit) => memory.exited(*exit, runtimes, cgroups, context),
            Fact::Evicted { pod_uid, threshold } => {
                memory.evicted(&pod_uid, threshold, runtimes, cgroups, context);
            }
            Fact::EvictionThreshold(threshold) => cgroups.eviction_threshold = Some(threshold),
            Fact::NodeEviction(rules) => cgroups.node_eviction = rules,
            Fact::HeapProfile(id, trace_id, profile) => {
                emit(Some(id), at, Body::HeapProfile(profile), Some(trace_id), cgroups, context);
            }

            Fact::Cpu(id, sample) => {
                cgroups.tree.cpu_sampled(id, sample);
                runtimes.review(id, cgroups, context);
            }
            Fact::RuntimeFound(process) => {
                let cgroup = process.cgroup;
                runtimes.found(*process, cgroups, context);
                needs.heap_read(cgroup, runtimes, cgroups);
            }
            Fact::Runtime { cgroup, pid, figures } => {
                runtimes.read(cgroup, pid, figures.map(|figures| *figures), cgroups, context);
                memory.heap_read(cgroup, pid, runtimes, cgroups, context);
                needs.heap_read(cgroup, runtimes, cgroups);
            }
            Fact::Thrown { cgroup, pid, error } => {
                memory.thrown((cgroup, pid), *error, cgroups, context);
            }
            Fact::Surveyed { pid, reading } => memory.known.searches.surveyed(pid, *reading),
            Fact::Sites { pid, sites } => {
                memory.known.searches.found(pid, sites.map(|sites| *sites));
            }
            Fact::ProcessGone(pid) => {
                config.process_gone(pid);
                runtimes.process_gone(pid);
                memory.process_gone(pid);
            }
        }
    }

    /// Runs the timeouts and the periodic work. Everything before `time` has been observed.
    fn tick(&mut self, time: Moment) {
        let Self { context, cgroups, config, memory, runtimes, needs, .. } = self;
        context.has_ticked = true;
        config.tick(time, cgroups, context);
        memory.tick(time, runtimes, cgroups, context);
        runtimes.tick(cgroups, context);
        cgroups.review_sandboxes(context);
        for id in cgroups.forget_expired(context) {
            memory.forget(id);
            runtimes.forget(id);
            needs.forget(id);
        }
    }
}

/// The time before which everything has been observed, if this fact gives that guarantee.
fn observed_until(fact: &Fact, at: Moment) -> Option<Moment> {
    match fact {
        Fact::Tick => Some(at),
        // Nothing more will arrive, so nothing needs to wait any longer.
        Fact::Stopped => Some(Moment(u64::MAX)),
        _ => None,
    }
}
