//! All the deciding: a state machine with no clock, file or lock, so that a recording replays to
//! the same events.

mod cgroups;
mod config;
mod context;
mod memory;
mod naming;
mod runtime;
#[cfg(test)]
mod testing;

pub use self::context::Effects;
use self::{cgroups::Cgroups, config::Config, context::Context, memory::Memory, runtime::Runtimes};
use crate::model::{Event, Fact, Moment, Observation, Snapshot, WorkloadSnapshot, event::Body};

#[derive(Default)]
pub struct Engine {
    context: Context,
    cgroups: Cgroups,
    config: Config,
    memory: Memory,
    runtimes: Runtimes,
}

impl Engine {
    /// Takes in one observation, and returns what follows from it.
    pub fn observe(&mut self, Observation(at, fact): Observation) -> Effects {
        let Self { context, cgroups, config, memory, runtimes } = self;
        context.now = context.now.max(at);
        match fact {
            Fact::Started(policy) => context.policy = policy,
            Fact::Clock { offset_ns } => context.wall_offset_ns = offset_ns,
            Fact::Tick => self.tick(at),
            Fact::Stopped => self.tick(Moment(u64::MAX)),
            Fact::CgroupFound(found) => cgroups.add(found),
            Fact::CgroupRemoved(id) => cgroups.remove(id, at),

            Fact::Load(load) => config.loaded(*load, cgroups, context),
            Fact::LoadCounts(id, counts) => config.counted(id, *counts, cgroups, context),
            Fact::Step(step) => config.stepped(*step, context),
            Fact::Probed { pid, since } => config.probed(pid, since, context),
            Fact::ProbeDetached(probe) => {
                let event = cgroups.event(None, at, Body::ProbeDetached(probe), context);
                context.effects.events.push(event);
            }

            Fact::Memory(id, sample) => memory.sampled(id, at, *sample, cgroups, context),
            Fact::Node(sample) => memory.node_sampled(at, *sample, cgroups, context),
            Fact::Stalls(id, stalls) => memory.stalled(id, *stalls, cgroups),
            Fact::Kill(kill) => memory.killed(*kill, cgroups, context),
            Fact::Processes(id, processes) => memory.listed(id, &processes),
            Fact::HeapProfile(id, trace_id, profile) => {
                let event = cgroups.event(Some(id), at, Body::HeapProfile(profile), context);
                context.effects.events.push(Event { trace_id: Some(trace_id), ..event });
            }

            Fact::Cpu(id, sample) => {
                cgroups.cpu_sampled(id, sample);
                runtimes.review(id, cgroups, context);
            }
            Fact::GoProcess(process) => runtimes.found(*process, cgroups, context),
            Fact::ProcessGone(pid) => {
                config.process_gone(pid);
                runtimes.process_gone(pid);
            }
        }
        std::mem::take(&mut self.context.effects)
    }

    fn tick(&mut self, time: Moment) {
        let Self { context, cgroups, config, memory, runtimes } = self;
        config.tick(time, cgroups, context);
        memory.tick(time, cgroups, context);
        for id in cgroups.forget_the_long_gone(context) {
            memory.forget(id);
            runtimes.forget(id);
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        let Self { context, cgroups, .. } = self;
        let mut go_processes = self.runtimes.by_workload(cgroups);
        let workloads = cgroups.workloads().filter_map(|(workload, state)| {
            let own = cgroups.own_figures(state);
            let memory = own.and_then(|id| self.memory.snapshot(id, cgroups, context.now));
            let is_warned = self.memory.warnings().stands_on(workload);
            let go_processes = go_processes.remove(&**workload).unwrap_or_default();
            state.is_worth_showing(memory.is_some() || is_warned || !go_processes.is_empty()).then(
                || WorkloadSnapshot {
                    workload: workload.clone(),
                    counters: state.counters.clone(),
                    is_warned,
                    memory,
                    cpu: own.and_then(|id| runtime::cpu(id, cgroups)),
                    go_processes,
                },
            )
        });
        Snapshot { time: context.wall(context.now), workloads: workloads.collect() }
    }
}
