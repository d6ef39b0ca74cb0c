//! Configuration: what was loaded, and how that went.

mod counts;
mod files;
mod inotify;
mod load;
mod parse;
mod propagation;
mod rate_limit;
mod stale;
mod steps;
mod storm;
#[cfg(test)]
mod tests;
mod update;
mod versions;

use model::{
    CgroupId, LoadCounts, Loss, Moment,
    change::Change,
    observation::{Ending, Load, Step},
};

use self::{
    counts::Ledger, inotify::Inotify, parse::Waiting, propagation::Propagation,
    rate_limit::LoadRateLimiter, storm::Storms,
};
use super::{cgroups::Cgroups, context::Context};

#[derive(Default)]
pub struct Config {
    waiting: Waiting,
    ledger: Ledger,
    rate_limiter: LoadRateLimiter,
    pub propagation: Propagation,
    pub storms: Storms,
    pub inotify: Inotify,
}

impl Config {
    pub fn loaded(&mut self, load: Load, cgroups: &mut Cgroups, context: &mut Context) {
        self.storms.loaded(&load, &load::tidy(&load.path), cgroups, context);
        // Waiting also lets news of the change that it follows catch up. A file that is still open has
        // already waited as long as a load may.
        let may_wait = (context.policy.awaits_parses || load.identity.is_some())
            && load.errno.is_none()
            && load.ending != Ending::StillOpen;
        let holder = cgroups.tree.holder(load.process.cgroup);
        if let Some((load, steps)) = self.waiting.loaded(load, holder, may_wait, context) {
            self.report(load, steps, cgroups, context);
        }
    }

    pub fn changed(&mut self, change: Change, cgroups: &mut Cgroups, context: &mut Context) {
        for (load, steps) in self.propagation.changed(change, context) {
            self.report(load, steps, cgroups, context);
        }
    }

    fn report(
        &mut self,
        load: Load,
        steps: Vec<Step>,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        let Some((load, steps)) = self.propagation.park(load, steps, context) else { return };
        let mut event = load::describe(&load);
        steps::describe(&mut event, load.started, steps);
        self.propagation.loaded(&load, &mut event, cgroups, context);

        let workload = cgroups.tree.workload(load.process.cgroup);
        let is_within_rate =
            self.rate_limiter.admit(workload, context.policy.load_rate, load.ended);
        // Updates are limited already, so the first reload after one is always reported.
        if is_within_rate || event.update.is_some() {
            load::announce(&load, event, cgroups, context);
        } else {
            context.lose(Loss::EngineRateLimited);
        }
    }

    pub fn stepped(&mut self, step: Step, context: &mut Context) {
        self.waiting.stepped(step, context);
    }

    pub fn counted(
        &mut self,
        id: CgroupId,
        counts: LoadCounts,
        cgroups: &mut Cgroups,
        context: &Context,
    ) {
        self.ledger.add(id, counts, cgroups, context);
    }

    /// A process's probes came too late for the loads that it began before `since`.
    pub fn probed(&mut self, pid: u32, since: Moment, context: &mut Context) {
        context
            .effects
            .losses
            .extend(std::iter::repeat_n(Loss::NotAttachedYet, self.waiting.outran(pid, since)));
    }

    pub fn process_gone(&mut self, pid: u32) {
        self.waiting.abandon(pid);
    }

    /// Everything before `time` has been observed.
    pub fn tick(&mut self, time: Moment, cgroups: &mut Cgroups, context: &mut Context) {
        for (load, steps) in self.waiting.release(time) {
            self.report(load, steps, cgroups, context);
        }
        while let Some(parked) = self.propagation.next_update(time, cgroups, context) {
            parked.into_iter().for_each(|(load, steps)| self.report(load, steps, cgroups, context));
        }
        self.propagation.tick(cgroups, context);
        self.storms.tick(context.now);
        self.rate_limiter.forget_idle(context.now);
        self.ledger.settle(time, |id| self.waiting.count_in(id), cgroups);
    }
}
