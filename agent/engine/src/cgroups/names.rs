//! Moving cgroups to the right workload as names arrive. A container's comes after it has started.

use std::{collections::BTreeMap, sync::Arc};

use model::{
    Bytes, CgroupId, Names, PodDetails, PodOptions, PodSnapshot, Request,
    cgroup_name::{leaf, pod_uid},
};

use super::Cgroups;
use crate::{context::Context, name_table};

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

    /// Lets a container count as its pod, unless its name comes after all.
    pub fn give_up_on(&mut self, container_id: &str, context: &mut Context) {
        let ids = self.cgroups_with_key(container_id);
        for id in &ids {
            self.by_id.entry(*id).and_modify(|cgroup| cgroup.may_wait = false);
        }
        self.reassign(&ids, context);
    }

    /// The watched cgroups with this uid or id in their path.
    pub fn cgroups_with_key(&self, key: &str) -> Vec<CgroupId> {
        // The end of a uid is spelled alike by both cgroup drivers.
        let end = key.rsplit('-').next().unwrap_or(key);
        let bearers = self.by_id.iter().filter(|(_, cgroup)| {
            cgroup.workload.is_some()
                && cgroup.path.contains(end)
                && name_table::keys(&cgroup.path).any(|own| own == key)
        });
        bearers.map(|(id, _)| *id).collect()
    }

    fn reassign(&mut self, ids: &[CgroupId], context: &mut Context) {
        let is_counted = |id: &&CgroupId| self.is_alive(**id) && self.sample(**id).is_some();
        let counted: Vec<_> = ids.iter().filter(is_counted).copied().collect();
        counted.iter().for_each(|id| self.count_as_foreign(*id, -1));
        ids.iter().for_each(|id| self.assign(*id, context));
        counted.iter().for_each(|id| self.count_as_foreign(*id, 1));
    }

    pub(super) fn assign(&mut self, id: CgroupId, context: &mut Context) {
        let Some(cgroup) = self.by_id.get_mut(&id) else { return };
        let workload = Arc::new(self.names.workload(&cgroup.path, cgroup.may_wait));
        let former = cgroup.workload.replace(workload.clone());
        if workload.is_pod() && workload.cgroup == cgroup.path && cgroup.died.is_none() {
            let options = self.names.details(&workload).map(|details| details.options.clone());
            // PodOptions may have been withdrawn since the last time.
            let news =
                options.filter(|options| former.is_some() || *options != PodOptions::default());
            context
                .effects
                .requests
                .extend(news.map(|options| Request::ApplyPodOptions(id, options)));
        }

        // An equal key may describe an earlier container.
        let mut state = self.workloads.remove(&workload).unwrap_or_default();
        state.cgroups += 1;
        self.workloads.insert(workload.clone(), state);
        let left = former.and_then(|former| self.release(&former));
        if let Some((left, state)) = left.zip(self.workloads.get_mut(&workload)) {
            state.counters += left.counters;
        }
        self.update_root_cgroup(id);
    }

    /// The limit of a cgroup's pod, if the pod sets that itself and it is no sum of its containers'.
    pub fn pod_limit(&self, id: CgroupId) -> Option<Bytes> {
        if !self.names.details(self.workload(Some(id))?)?.has_pod_limit {
            return None;
        }
        let (pod, _) =
            self.lineage(id).find(|(_, cgroup)| pod_uid(leaf(&cgroup.path)).is_some())?;
        self.sample(pod)?.max.bytes()
    }

    /// What each pod holds beyond its containers, such as a dead one's tmpfs files.
    pub fn pods(&self) -> Vec<PodSnapshot> {
        let held = |id| Some(self.sample(id)?.breakdown.unreclaimable());
        let mut owned = BTreeMap::<_, Bytes>::new();
        for id in self.workloads.values().filter_map(|state| self.own_figures(state)) {
            let total = owned.entry(self.get(id).and_then(|cgroup| cgroup.parent)).or_default();
            *total = *total + held(id).unwrap_or_default();
        }
        let pods = self.workloads.values().filter_map(|state| {
            let id = state.top.filter(|id| self.is_alive(*id))?;
            let workload = self.workload(Some(id)).filter(|pod| pod.is_pod() && !pod.is_ignored)?;
            let in_series = match self.own_figures(state) {
                Some(sandboxed) => held(sandboxed)?,
                None => owned.get(&Some(id)).copied().unwrap_or_default(),
            };
            let unowned_bytes = held(id)? - in_series;
            Some(PodSnapshot { workload: workload.clone(), unowned_bytes })
        });
        pods.collect()
    }
}
