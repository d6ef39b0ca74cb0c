//! All the deciding: a state machine with no clock, file or lock, so that a recording replays to
//! the same events.
//!
//! This crate is internal to nodescope. Its Rust interface may change in any release.

#![forbid(unsafe_code)]
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]
#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

#[cfg(test)]
mod cap_tests;
mod cgroups;
mod config;
mod context;
mod diagnosis;
mod events;
mod memory;
mod outbox;
mod runtime;
#[cfg(test)]
mod testing;

use model::{Depth, Event, Fact, Moment, Observation, Snapshot, WorkloadSnapshot, event::Body};

use self::{
    cgroups::Cgroups, config::Config, context::Context, events::event_in, memory::Memory,
    outbox::Outbox, runtime::Runtimes,
};
pub use self::{context::Effects, diagnosis::diagnose};

#[derive(Default)]
pub struct Engine {
    context: Context,
    cgroups: Cgroups,
    config: Config,
    memory: Memory,
    runtimes: Runtimes,
    outbox: Outbox,
}

impl Engine {
    /// Takes in one observation, and returns what follows from it.
    pub fn observe(&mut self, Observation(at, fact): Observation) -> Effects {
        let Self { context, cgroups, config, memory, runtimes, .. } = self;
        context.now = context.now.max(at);
        // The time before which everything has been observed.
        let settled = match fact {
            Fact::Tick => Some(at),
            Fact::Stopped => Some(Moment(u64::MAX)),
            _ => None,
        };
        match fact {
            Fact::Started(policy) => context.policy = policy,
            Fact::Clock { offset_ns } => context.wall_offset_ns = offset_ns,
            Fact::Tick | Fact::Stopped => settled.into_iter().for_each(|time| self.tick(time)),
            Fact::PodNamed(key, names) | Fact::ContainerNamed(key, names) => {
                cgroups.named(&key, names, context);
            }
            Fact::PodDetails(uid, details) => cgroups.described(&uid, *details, context),

            Fact::CgroupFound(found) => cgroups.add(found, context),
            Fact::CgroupRemoved(id) => {
                cgroups.tree.remove(id, at);
                config.propagation.files.staleness.cgroup_removed(id);
            }

            Fact::Load(load) => config.loaded(*load, cgroups, context),
            Fact::LoadCounts(id, counts) => config.counted(id, *counts, cgroups, context),
            Fact::Changed(change) => config.changed(change, cgroups, context),
            Fact::Deleted(place) => config.propagation.deleted(place, context.now),
            Fact::Volume(volume) => config.propagation.looked_into(*volume, cgroups, context),
            Fact::Edited(place, time, edit) => config.propagation.edited(place, time, edit),
            Fact::SubPath(mount) => config.propagation.mounted(*mount, cgroups, context),
            Fact::ReaderGone(pid) => {
                config.process_gone(pid);
                config.propagation.files.exited(pid, at);
            }
            Fact::Inotify(census) => config.inotify.census = Some(*census),
            Fact::InotifyRefused(refusal) => config.inotify.refused(*refusal, cgroups, context),
            Fact::InotifyOverflowed(id) => {
                *cgroups
                    .workload_of(Some(id))
                    .counters
                    .inotify_overflows
                    .get_or_insert_default() += 1;
            }
            Fact::Step(step) => config.stepped(*step, context),
            Fact::Probed { pid, since } => config.probed(pid, since, context),
            Fact::ProbeDetached(probe) => {
                let event = event_in(None, at, Body::ProbeDetached(probe), cgroups, context);
                context.effects.events.push(event);
            }

            Fact::Memory(id, sample) => memory.sampled(id, at, *sample, cgroups, context),
            Fact::Node(sample) => memory.node_sampled(at, *sample, cgroups, context),
            Fact::Stalls(id, stalls) => memory.stalled(id, *stalls, cgroups),
            Fact::Kill(kill) => memory.killed(*kill, cgroups, context),
            Fact::Processes(id, processes) => memory.listed(id, &processes, context),
            Fact::HeapProfile(id, trace_id, profile) => {
                let event = event_in(Some(id), at, Body::HeapProfile(profile), cgroups, context);
                context.effects.events.push(Event { trace_id: Some(trace_id), ..event });
            }

            Fact::Cpu(id, sample) => {
                cgroups.tree.cpu_sampled(id, sample);
                runtimes.review(id, cgroups, context);
            }
            Fact::GoProcess(process) => runtimes.found(*process, cgroups, context),
            Fact::ProcessGone(pid) => {
                config.process_gone(pid);
                runtimes.process_gone(pid);
            }
        }
        let Self { context, cgroups, outbox, .. } = self;
        outbox.sort(cgroups, context);
        if let Some(time) = settled {
            outbox.tick(time, cgroups, context);
        }
        std::mem::take(&mut context.effects)
    }

    fn tick(&mut self, time: Moment) {
        let Self { context, cgroups, config, memory, runtimes, .. } = self;
        config.tick(time, cgroups, context);
        memory.tick(time, cgroups, context);
        cgroups.review_sandboxes(context);
        for id in cgroups.forget_expired(context) {
            memory.forget(id);
            runtimes.forget(id);
        }
    }

    pub fn snapshot(&self, depth: Depth) -> Snapshot {
        let Self { context, cgroups, config, .. } = self;
        let mut go_processes = cgroups.tree.by_workload(self.runtimes.processes());
        let mut stale =
            cgroups.tree.by_workload(config.propagation.files.staleness.paths().cloned());
        let mut storms = cgroups.tree.by_workload(config.storms.paths().cloned());
        let holders = config.inotify.census.iter().flat_map(|census| &census.holders);
        let inotify = cgroups.tree.by_workload(holders.map(|holder| (holder.cgroup, holder.usage)));
        let workloads = cgroups.workloads.iter().filter_map(|(workload, state)| {
            if workload.awaits_name() || workload.is_ignored {
                return None;
            }
            let own = cgroups.own_figures(state);
            let memory = own.and_then(|id| self.memory.snapshot(id, depth, cgroups, context.now));
            let is_warned = self.memory.warnings().stands_on(workload, cgroups);
            let go_processes = go_processes.remove(&**workload).unwrap_or_default();
            let inotify = inotify.get(&**workload).and_then(|all| {
                all.iter().copied().reduce(|mut sum, usage| {
                    sum += usage;
                    sum
                })
            });
            let stale_files = stale.remove(&**workload).unwrap_or_default();
            let has_news = memory.is_some()
                || is_warned
                || inotify.is_some()
                || !go_processes.is_empty()
                || !stale_files.is_empty();
            // A cgroup that only groups others, or that came and went unnoticed, gets no series.
            (has_news || state.has_counts()).then(|| WorkloadSnapshot {
                workload: workload.clone(),
                counters: state.counters.clone(),
                is_warned,
                memory,
                cpu: own.and_then(|id| runtime::cpu(id, cgroups)),
                go_processes,
                stale_files,
                storms: storms.remove(&**workload).unwrap_or_default(),
                inotify,
            })
        });
        let pods = cgroups.pods();
        // A namespace's count starts at zero, so that its first update shows as a rise.
        let namespaces =
            pods.iter().filter_map(|pod| Some((pod.workload.names.as_ref()?.namespace.clone(), 0)));
        let updates = config
            .propagation
            .updates
            .iter()
            .map(|(namespace, (count, _))| (namespace.clone(), *count));
        Snapshot {
            time: context.wall(context.now),
            workloads: workloads.collect(),
            config_updates: namespaces.chain(updates).collect(),
            pods,
            inotify: config.inotify.snapshot(),
        }
    }
}

/// To the millisecond, which is as much as an event should claim.
fn seconds(duration: std::time::Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}
