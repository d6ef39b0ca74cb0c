//! Keeping the sum over results exact, though a load that opened well can go on to fail its parse.
//!
//! The kernel counts such a load as `ok`, and later as `parse_failed` too. A counter cannot go
//! down, so `ok` is held back until the load's parse has had its chance.

use std::collections::{BTreeMap, VecDeque};

use model::{CgroupId, LoadCounts, Moment, observation::TIE_WINDOW};

use crate::{cgroups::Cgroups, context::Context};

#[derive(Default)]
pub struct Ledger {
    /// Good opens that are too recent, with the time from which they are not.
    recent: VecDeque<(Moment, CgroupId, u64)>,
    /// Older good opens not yet counted as `ok`, less the parse failures.
    owed: BTreeMap<CgroupId, i64>,
}

impl Ledger {
    pub fn add(
        &mut self,
        id: CgroupId,
        mut counts: LoadCounts,
        cgroups: &mut Cgroups,
        context: &Context,
    ) {
        if context.policy.awaits_parses {
            self.recent.push_back((context.now + TIE_WINDOW, id, std::mem::take(&mut counts.ok)));
            let owed = self.owed.entry(id).or_default();
            *owed = owed.saturating_sub_unsigned(counts.parse_failed);
        }
        *cgroups.workload_of(Some(id)).counters.loads.get_or_insert_default() += counts;
    }

    /// `undecided` says how many of a cgroup's loads still wait for a parse.
    pub fn settle(
        &mut self,
        time: Moment,
        undecided: impl Fn(CgroupId) -> usize,
        cgroups: &mut Cgroups,
    ) {
        while let Some((_, id, count)) = self.recent.pop_front_if(|(due, ..)| *due <= time) {
            let owed = self.owed.entry(id).or_default();
            *owed = owed.saturating_add_unsigned(count);
        }
        self.owed.retain(|id, owed| {
            let ok = owed.saturating_sub(undecided(*id) as i64).max(0);
            if ok > 0 {
                *cgroups.workload_of(Some(*id)).counters.loads.get_or_insert_default() +=
                    LoadCounts { ok: ok as u64, ..LoadCounts::default() };
            }
            *owed -= ok;
            *owed > 0 || (*owed < 0 && cgroups.tree.get(*id).is_some())
        });
    }
}
