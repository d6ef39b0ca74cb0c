//! Who is charged for an entry under a cap that workloads share.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{
    CgroupId,
    cgroup_name::{container_id, is_service, pod_uid},
};

/// A workload, or whatever is known of it where the cap applies. Holders are only ever compared
/// under one cap, so each cap is free to name them in its own way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Holder(pub u64);

impl Holder {
    /// For what belongs to no workload.
    pub const NODE: Self = Self(0);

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
        Self::around(cgroup).unwrap_or_else(|| Self::of(cgroup))
    }

    /// The same, but a plain cgroup is charged to its parent, who made it.
    pub fn of_maker(cgroup: &str) -> Self {
        let parent = cgroup.rsplit_once('/').map_or("", |(parent, _)| parent);
        Self::around(cgroup).unwrap_or_else(|| Self::of(parent))
    }

    fn around(cgroup: &str) -> Option<Self> {
        if let Some(uid) = cgroup.split('/').find_map(pod_uid) {
            return Some(Self::of_pod(&uid));
        }
        let service = || cgroup.split('/').find(|name| is_service(name));
        cgroup.split('/').find_map(container_id).or_else(service).map(Self::of)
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
        assert_eq!(Holder::of_maker("/jobs/1"), Holder::of_maker("/jobs/2"));
        assert_ne!(Holder::of_maker("/a.slice/a.service"), Holder::of_maker("/a.slice/b.service"));
    }
}
