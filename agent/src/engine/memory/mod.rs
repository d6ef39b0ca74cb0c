//! Memory: how close each workload is to a kill, and the story of each kill.

mod incident;

pub use self::incident::Incidents;
use super::cgroups::Cgroups;
use crate::model::{CgroupId, MemorySnapshot};

pub fn snapshot(id: CgroupId, cgroups: &Cgroups) -> Option<MemorySnapshot> {
    let (_, sample) = cgroups.get(id)?.sample.clone()?;
    let limits = cgroups
        .lineage(id)
        .filter_map(|(_, cgroup)| Some((cgroup.sample.as_ref()?.1.max.bytes()?, cgroup)));
    let binding = limits.min_by_key(|(limit, _)| *limit);
    Some(MemorySnapshot {
        sample,
        limit: binding.map(|(limit, _)| limit),
        limit_cgroup: binding.map(|(_, cgroup)| cgroup.path.clone()),
    })
}
