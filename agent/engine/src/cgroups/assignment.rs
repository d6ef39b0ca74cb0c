//! Moves cgroups to the right workload as names arrive.
//!
//! A container's name is known only after the container has started, so its cgroup first belongs
//! to an unnamed workload.

use std::sync::Arc;

use model::{CgroupId, Names, PodDetails, PodOptions, Request};

use super::{Cgroups, name_table, tree::NameSearch};
use crate::context::Context;

impl Cgroups {
    /// `key` is a pod's uid or a container's id.
    pub fn named(&mut self, key: &str, names: Names, context: &mut Context) {
        if self.names.name(key, names, context) {
            self.reassign(&self.cgroups_with_key(key), context);
        }
    }

    pub fn described(&mut self, uid: &str, details: PodDetails, context: &mut Context) {
        if self.names.describe(uid, details) {
            self.reassign(&self.cgroups_with_key(uid), context);
        }
    }

    /// Lets a container count as its pod, unless its name arrives after all.
    pub fn stop_waiting_for_name(&mut self, container_id: &str, context: &mut Context) {
        let ids = self.cgroups_with_key(container_id);
        for id in &ids {
            if let Some(cgroup) = self.tree.get_mut(*id) {
                cgroup.name_search = NameSearch::Abandoned;
            }
        }
        self.reassign(&ids, context);
    }

    /// The watched cgroups that have this pod uid or container id in their path.
    pub fn cgroups_with_key(&self, key: &str) -> Vec<CgroupId> {
        // Both cgroup drivers spell the end of a uid alike, so it serves as a quick first test. The search
        // for a long text is far slower.
        let end = key.rsplit('-').next().unwrap_or(key);
        let end = &end[end.ceil_char_boundary(end.len().saturating_sub(12))..];
        let matching = self.tree.iter().filter(|(_, cgroup)| {
            cgroup.workload.is_some()
                && cgroup.path.contains(end)
                && name_table::keys(&cgroup.path).any(|candidate| candidate == key)
        });
        matching.map(|(id, _)| id).collect()
    }

    /// Whether a cgroup is foreign to an ancestor depends on the workloads of both. So all of these
    /// cgroups are taken out of the counts before any of them moves.
    fn reassign(&mut self, ids: &[CgroupId], context: &mut Context) {
        let is_counted = |id: &CgroupId| self.tree.is_alive(*id) && self.tree.sample(*id).is_some();
        let counted: Vec<CgroupId> = ids.iter().copied().filter(is_counted).collect();
        for id in &counted {
            self.tree.count_as_foreign(*id, -1);
        }
        for id in ids {
            // A dormant cgroup has no history, so its series would have to wait for the next sample.
            if self.is_dormant(*id, context.now) {
                context.effects.requests.push(Request::SampleSoon(*id));
            }
            self.assign(*id, context);
        }
        for id in &counted {
            self.tree.count_as_foreign(*id, 1);
        }
    }

    /// Gives a cgroup to the workload that its path names now.
    pub(super) fn assign(&mut self, id: CgroupId, context: &mut Context) {
        let Some(cgroup) = self.tree.get_mut(id) else { return };
        let may_wait = cgroup.name_search != NameSearch::Abandoned;
        let workload = Arc::new(self.names.workload(&cgroup.path, may_wait));
        let former = cgroup.workload.replace(workload.clone());

        let is_living_pod =
            workload.is_pod() && workload.cgroup == cgroup.path && cgroup.died.is_none();
        if is_living_pod && let Some(details) = self.names.details(&workload) {
            // Default options are sent for a known cgroup too, since they may withdraw earlier ones.
            if former.is_some() || details.options != PodOptions::default() {
                context.effects.requests.push(Request::ApplyPodOptions {
                    pod: id,
                    tenant: model::Holder::of(
                        workload.names.as_ref().map(|names| &names.namespace),
                    ),
                    options: details.options.clone(),
                });
            }
        }

        self.workloads.move_cgroup(former.as_deref(), &workload);
        self.update_root_cgroup(id);
    }
}
