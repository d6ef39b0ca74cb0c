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
    incidents: memory::Incidents,
}

impl Engine {
    /// Takes in one observation, and returns what follows from it.
    pub fn observe(&mut self, Observation(at, fact): Observation) -> Effects {
        let Self { context, cgroups, incidents } = self;
        context.now = context.now.max(at);
        match fact {
            Fact::Started(policy) => context.policy = policy,
            Fact::Clock { offset_ns } => context.wall_offset_ns = offset_ns,
            Fact::Tick => {
                incidents.settle(at, cgroups, context);
                cgroups.forget_the_long_gone(context);
            }
            Fact::Stopped => incidents.settle(Moment(u64::MAX), cgroups, context),
            Fact::CgroupFound(found) => cgroups.add(found),
            Fact::CgroupRemoved(id) => cgroups.remove(id, at),
            Fact::Memory(id, sample) => cgroups.sampled(id, at, *sample),
            Fact::Node(sample) => cgroups.node = Some(*sample),
            Fact::Load(load) => config::loaded(*load, cgroups, context),
            Fact::LoadCounts(id, counts) => {
                *cgroups.workload_of(Some(id)).counters.loads.get_or_insert_default() += *counts;
            }
            Fact::Stalls(id, stalls) => {
                *cgroups.workload_of(Some(id)).counters.stalls.get_or_insert_default() += *stalls;
            }
            Fact::Kill(kill) => incidents.killed(*kill, cgroups, context),
        }
        std::mem::take(&mut context.effects)
    }

    pub fn snapshot(&self) -> Snapshot {
        let workloads = self.cgroups.workloads().filter_map(|(workload, state)| {
            let memory =
                self.cgroups.own_figures(state).and_then(|id| memory::snapshot(id, &self.cgroups));
            state.is_worth_showing(memory.is_some()).then(|| WorkloadSnapshot {
                workload: workload.clone(),
                counters: state.counters.clone(),
                memory,
            })
        });
        Snapshot { time: self.context.wall(self.context.now), workloads: workloads.collect() }
    }
}
