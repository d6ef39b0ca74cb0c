//! The figures of a pod as a whole.

use std::collections::BTreeMap;

use model::{
    Bytes, CgroupId, PodSnapshot,
    cgroup_name::{leaf, pod_uid},
};

use super::Cgroups;

impl Cgroups {
    /// The limit of a cgroup's pod, if the pod's spec sets one. Otherwise kubelet sets the sum of
    /// the containers' limits, and this returns `None`.
    pub fn pod_limit(&self, id: CgroupId) -> Option<Bytes> {
        if !self.names.details(self.tree.workload(Some(id))?)?.has_pod_limit {
            return None;
        }
        let mut lineage = self.tree.lineage(id);
        let (pod, _) = lineage.find(|(_, cgroup)| pod_uid(leaf(&cgroup.path)).is_some())?;
        self.tree.sample(pod)?.max.bytes()
    }

    /// What each pod holds beyond its containers, such as the tmpfs files of a dead container.
    pub fn pods(&self) -> Vec<PodSnapshot> {
        let unreclaimable = |id| Some(self.tree.sample(id)?.breakdown.unreclaimable());

        let mut in_children = BTreeMap::<Option<CgroupId>, Bytes>::new();
        for id in self.workloads.iter().filter_map(|(_, state)| self.own_memory_cgroup(state)) {
            let parent = self.tree.get(id).and_then(|cgroup| cgroup.parent);
            let total = in_children.entry(parent).or_default();
            *total = *total + unreclaimable(id).unwrap_or_default();
        }

        let pods = self.workloads.iter().filter_map(|(_, state)| {
            let id = state.root_cgroup.filter(|id| self.tree.is_alive(*id))?;
            let pod = self.tree.workload(Some(id)).filter(|pod| pod.is_pod() && !pod.is_ignored)?;
            // This much already shows in the series of workloads.
            let owned = match self.own_memory_cgroup(state) {
                Some(sandboxed) => unreclaimable(sandboxed)?,
                None => in_children.get(&Some(id)).copied().unwrap_or_default(),
            };
            Some(PodSnapshot { workload: pod.clone(), unowned_bytes: unreclaimable(id)? - owned })
        });
        pods.collect()
    }
}
