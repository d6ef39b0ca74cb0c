//! One cgroup loading one file over and over.

use std::time::Duration;

use model::{
    CgroupId, FairMap, Loss, Moment,
    event::{Body, ConfigStorm},
    observation::Load,
};

use crate::{cgroups::Cgroups, context::Context, events::event_in};

/// A storm ends after this long below the rate.
const CALM: Duration = Duration::from_secs(30);
/// A run of loads survives a pause this long, if it was fast enough before.
const SLACK: Duration = Duration::from_secs(2);
const MAX_RUNS: usize = 4096;

#[derive(Default)]
pub struct Storms(FairMap<(CgroupId, String), Run>);

struct Run {
    since: Moment,
    /// After the first.
    loads: u64,
    /// The kernel's count, which includes the loads that had no record.
    nth: u64,
    /// Each load keeps the run going for a little longer.
    lasts_until: Moment,
    /// When it was last fast enough, once it has been announced.
    raged: Option<Moment>,
}

impl Storms {
    pub fn loaded(
        &mut self,
        load: &Load,
        path: &str,
        cgroups: &Cgroups,
        context: &mut Context,
    ) -> Option<()> {
        let (rule, nth, now) = (context.policy.storm?, load.nth?, load.started);
        let (key, gap) = (
            (load.process.cgroup?, path.to_owned()),
            Duration::from_secs(1) / rule.per_second.get(),
        );
        let new = Run { since: now, loads: 0, nth, lasts_until: now + 2 * gap, raged: None };
        let Some(run) = self.0.get_mut(&key) else {
            self.0.insert(cgroups.tree.holder(Some(key.0)), key, new);
            if self.0.evict_beyond(MAX_RUNS).is_some() {
                context.lose(Loss::TooManyStorms);
            }
            return None;
        };

        // The kernel may forget its count and start again.
        let more = if nth == 1 { 1 } else { nth.saturating_sub(run.nth) };
        run.nth = if nth == 1 { 1 } else { nth.max(run.nth) };
        let credit = gap.saturating_mul(more.try_into().unwrap_or(u32::MAX));
        if now > run.lasts_until + credit.saturating_sub(gap) {
            *run = Run { raged: run.raged, ..new };
            return None;
        }
        (run.loads, run.lasts_until) = (
            run.loads.saturating_add(more),
            (run.lasts_until + credit).min(now + SLACK.max(2 * gap)),
        );

        let lasted = now - run.since;
        let rate = run.loads as f64 / lasted.as_secs_f64();
        let needed = if run.raged.is_some() { SLACK } else { rule.lasting };
        // A loop that sleeps for a third of a second runs a little under three times in one.
        if lasted >= needed.max(gap)
            && rate >= 0.95 * f64::from(rule.per_second.get())
            && run.raged.replace(now).is_none()
        {
            let storm = ConfigStorm {
                path: key.1,
                loads_per_second: (rate * 10.0).round() / 10.0,
                loads: run.loads.saturating_add(1),
            };
            let event = event_in(Some(key.0), now, Body::ConfigStorm(storm), cgroups, context);
            context.effects.events.push(event);
        }
        Some(())
    }

    pub fn tick(&mut self, now: Moment) {
        self.0.retain(|_, run| {
            run.raged = run.raged.filter(|raged| now - *raged < CALM);
            run.raged.is_some() || now < run.lasts_until + SLACK
        });
    }

    pub fn paths(&self) -> impl Iterator<Item = &(CgroupId, String)> {
        self.0.iter().filter(|(_, run)| run.raged.is_some()).map(|(key, _)| key)
    }
}
