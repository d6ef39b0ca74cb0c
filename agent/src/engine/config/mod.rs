//! Configuration: what was loaded, and how that went.

mod counts;
mod load;
mod parse;
mod steps;

use self::{counts::Ledger, parse::Waiting};
use super::{cgroups::Cgroups, context::Context};
use crate::model::{
    CgroupId, LoadCounts, Loss, Moment,
    observation::{Ending, Load, Step},
};

#[derive(Default)]
pub struct Config {
    waiting: Waiting,
    ledger: Ledger,
}

impl Config {
    pub fn loaded(&mut self, load: Load, cgroups: &mut Cgroups, context: &mut Context) {
        // A file that is still open has already waited as long as a load may.
        let may_wait = context.policy.awaits_parses
            && load.errno.is_none()
            && load.ending != Ending::StillOpen;
        if let Some((load, steps)) = self.waiting.loaded(load, may_wait, context.now) {
            load::report(load, steps, cgroups, context);
        }
    }

    pub fn stepped(&mut self, step: Step, context: &Context) {
        self.waiting.stepped(step, context.now);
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
            load::report(load, steps, cgroups, context);
        }
        self.ledger.settle(time, |id| self.waiting.count_in(id), cgroups);
    }
}
