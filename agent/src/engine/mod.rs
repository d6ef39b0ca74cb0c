//! All the deciding: a state machine with no clock, file or lock, so that a recording replays to
//! the same events.

mod cgroups;
mod config;
mod context;
mod memory;
mod naming;
#[cfg(test)]
mod testing;

pub use self::context::Effects;
use self::{cgroups::Cgroups, context::Context};
use crate::model::{Fact, Moment, Observation, Snapshot, WorkloadSnapshot};

#[derive(Default)]
pub struct Engine {
    context: Context,
    cgroups: Cgroups,
    memory: memory::Memory,
}

impl Engine {
    /// Takes in one observation, and returns what follows from it.
    pub fn observe(&mut self, Observation(at, fact): Observation) -> Effects {
        let Self { context, cgroups, memory } = self;
        context.now = context.now.max(at);
        match fact {
            Fact::Started(policy) => context.policy = policy,
            Fact::Clock { offset_ns } => context.wall_offset_ns = offset_ns,
            Fact::Tick => {
                memory.tick(at, cgroups, context);
                cgroups.forget_the_long_gone(context).into_iter().for_each(|id| memory.forget(id));
            }
            Fact::Stopped => memory.tick(Moment(u64::MAX), cgroups, context),
            Fact::CgroupFound(found) => cgroups.add(found),
            Fact::CgroupRemoved(id) => cgroups.remove(id, at),
            Fact::Memory(id, sample) => memory.sampled(id, at, *sample, cgroups, context),
            Fact::Node(sample) => memory.node_sampled(at, *sample, cgroups, context),
            Fact::Load(load) => config::loaded(*load, cgroups, context),
            Fact::LoadCounts(id, counts) => {
                *cgroups.workload_of(Some(id)).counters.loads.get_or_insert_default() += *counts;
            }
            Fact::Stalls(id, stalls) => {
                memory.stalled(id, stalls.sum_ns, cgroups);
                *cgroups.workload_of(Some(id)).counters.stalls.get_or_insert_default() += *stalls;
            }
            Fact::Kill(kill) => memory.killed(*kill, cgroups, context),
            Fact::Processes(id, processes) => memory.listed(id, &processes),
        }
        std::mem::take(&mut context.effects)
    }

    pub fn snapshot(&self) -> Snapshot {
        let workloads = self.cgroups.workloads().filter_map(|(workload, state)| {
            let memory = self
                .cgroups
                .own_figures(state)
                .and_then(|id| self.memory.snapshot(id, &self.cgroups, self.context.now));
            let is_warned = self.memory.warnings().stands_on(workload);
            state.is_worth_showing(memory.is_some() || is_warned).then(|| WorkloadSnapshot {
                workload: workload.clone(),
                counters: state.counters.clone(),
                is_warned,
                memory,
            })
        });
        Snapshot { time: self.context.wall(self.context.now), workloads: workloads.collect() }
    }
}
