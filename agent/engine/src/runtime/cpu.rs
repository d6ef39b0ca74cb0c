//! Computes how many CPUs a workload can really use.

use model::{CgroupId, CpuSnapshot};

use crate::cgroups::Cgroups;

/// The lowest quota at or above a cgroup, in CPUs.
pub fn quota(id: CgroupId, cgroups: &Cgroups) -> Option<f64> {
    cgroups
        .tree
        .lineage(id)
        .filter_map(|(_, cgroup)| cgroup.cpu?.quota_millicpus)
        .min()
        .map(|millicpus| millicpus as f64 / 1000.0)
}

/// The effective number of CPUs is the lowest of the cpusets, the node's CPUs and the quota.
pub fn cpu_snapshot(id: CgroupId, cgroups: &Cgroups) -> Option<CpuSnapshot> {
    let sample = cgroups.tree.get(id)?.cpu?;
    let cpusets = cgroups.tree.lineage(id).filter_map(|(_, cgroup)| cgroup.cpu?.cpuset);
    let node_cpus = cgroups.node.and_then(|node| node.cpus);
    let cpu_counts = cpusets.chain(node_cpus).map(f64::from);
    let effective = cpu_counts.chain(quota(id, cgroups)).reduce(f64::min);
    Some(CpuSnapshot { effective, sample })
}
