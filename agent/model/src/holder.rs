//! Who is charged for an entry in a table or queue that workloads share.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{
    CgroupId,
    cgroup_name::{container_id, is_service, pod_uid},
};

/// The owner of an entry in a [`FairMap`](crate::FairMap). It is usually a hash of whatever
/// identifies the workload at that point, such as a pod's uid or a cgroup's path.
///
/// Holders are compared only within one map, so each map may derive them in its own way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holder(pub u64);

impl Holder {
    /// The holder of entries that belong to no workload.
    pub const NODE: Self = Self(0);

    /// The holder with this name. Equal names give equal holders.
    pub fn of(name: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        Self(hasher.finish())
    }

    pub fn of_pod(uid: &str) -> Self {
        Self::of(uid)
    }

    /// The pod, container or service that a cgroup is in, or else the cgroup itself.
    pub fn of_workload(cgroup: &str) -> Self {
        Self::enclosing_workload(cgroup).unwrap_or_else(|| Self::of(cgroup))
    }

    /// Like [`Self::of_workload`], but any other cgroup is charged to its parent, which created it.
    pub fn of_creator(cgroup: &str) -> Self {
        let parent = cgroup.rsplit_once('/').map_or("", |(parent, _)| parent);
        Self::enclosing_workload(cgroup).unwrap_or_else(|| Self::of(parent))
    }

    /// The pod, container or service that contains `cgroup`, if there is one.
    fn enclosing_workload(cgroup: &str) -> Option<Self> {
        if let Some(uid) = cgroup.split('/').find_map(pod_uid) {
            return Some(Self::of_pod(&uid));
        }
        if let Some(id) = cgroup.split('/').find_map(container_id) {
            return Some(Self::of(id));
        }
        cgroup.split('/').find(|name| is_service(name)).map(Self::of)
    }
}

/// Sources know a workload only by its cgroups.
impl From<CgroupId> for Holder {
    fn from(CgroupId(id): CgroupId) -> Self {
        Self(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_gains_no_share_by_making_cgroups() {
        let uid = "00000000-0000-4000-8000-000000000001";
        let container = format!("/kubepods/pod{uid}/{}/child", "a".repeat(64));
        assert_eq!(Holder::of_workload(&container), Holder::of_pod(uid));
        assert_eq!(Holder::of_workload("/a.service/1"), Holder::of_workload("/a.service/2"));
        assert_ne!(Holder::of_workload("/shop/web"), Holder::of_workload("/shop/db"));
        assert_eq!(Holder::of_creator("/jobs/1"), Holder::of_creator("/jobs/2"));
        assert_ne!(
            Holder::of_creator("/a.slice/a.service"),
            Holder::of_creator("/a.slice/b.service")
        );
    }
}
