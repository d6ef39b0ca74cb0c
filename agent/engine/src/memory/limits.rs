//! The limits that apply to a cgroup: its own, its ancestors', and the node's memory.

use model::{
    Bytes, CgroupId, MemorySample, NodeSample,
    cgroup_name::{holds_all_pods, leaf},
    event::Scope,
};

use crate::cgroups::Cgroups;

/// Memory that can run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    Node,
    Cgroup(CgroupId),
}

/// How full a pool is.
#[derive(Clone, Copy)]
pub struct Fill {
    pub limit: Bytes,
    /// The limit plus the swap that the pool can use.
    pub capacity: Bytes,
    pub level: Bytes,
}

impl Fill {
    pub fn room(&self) -> Bytes {
        self.capacity - self.level
    }

    pub fn share(&self) -> f64 {
        self.level.as_f64() / self.capacity.as_f64().max(1.0)
    }
}

pub fn level(sample: &MemorySample) -> Bytes {
    sample.breakdown.unreclaimable() + swapped(sample)
}

pub fn node_level(node: &NodeSample) -> Bytes {
    (node.total - node.available) + (node.swap_total - node.swap_free)
}

fn swapped(sample: &MemorySample) -> Bytes {
    sample.breakdown.swap.unwrap_or_default()
}

impl Pool {
    /// Yields the pools that a cgroup is charged to, nearest first, whether or not they have a
    /// limit.
    pub fn above(id: CgroupId, cgroups: &Cgroups) -> impl Iterator<Item = Self> {
        cgroups.tree.lineage(id).map(|(id, _)| Self::Cgroup(id)).chain([Self::Node])
    }

    pub fn cgroup(self) -> Option<CgroupId> {
        match self {
            Self::Node => None,
            Self::Cgroup(id) => Some(id),
        }
    }

    /// The limit on all pods together counts as the node's.
    pub fn scope(self, cgroups: &Cgroups) -> Scope {
        let is_shared_by_all =
            |id| cgroups.tree.get(id).is_some_and(|cgroup| holds_all_pods(leaf(&cgroup.path)));
        if self.cgroup().is_none_or(is_shared_by_all) { Scope::Node } else { Scope::Cgroup }
    }

    /// Returns `None` for a cgroup with no limit.
    pub fn fill(self, cgroups: &Cgroups) -> Option<Fill> {
        let Self::Cgroup(id) = self else {
            let node = cgroups.node?;
            return Some(Fill {
                limit: node.total,
                capacity: node.total + node.swap_total,
                level: node_level(&node),
            });
        };
        let sample = cgroups.tree.sample(id)?;
        let limit = sample.max.bytes()?;
        let capacity = limit + swapped(sample) + swap_room(id, sample, cgroups);
        Some(Fill { limit, capacity, level: level(sample) })
    }
}

/// How much more a cgroup that is at its limit can move to swap.
fn swap_room(id: CgroupId, sample: &MemorySample, cgroups: &Cgroups) -> Bytes {
    let Some(node) = cgroups.node else { return Bytes::ZERO };
    // With a swappiness of zero, the kernel swaps when the node is short of memory, but never at a
    // cgroup's limit.
    if sample.swappiness.or(node.swappiness) == Some(0) {
        return Bytes::ZERO;
    }
    cgroups
        .tree
        .samples_above(id)
        .filter_map(|(_, sample)| Some(sample.swap_max.bytes()? - swapped(sample)))
        .fold(node.swap_free, Bytes::min)
}
