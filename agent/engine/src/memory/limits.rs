//! The limits that apply to a cgroup: its own, its ancestors', and the node's memory.

use model::{
    Bytes, CgroupId, MemorySample, NodeEviction, NodeSample,
    cgroup_name::{holds_all_pods, leaf},
    event::Scope,
    forecast::Pool,
};

use crate::cgroups::Cgroups;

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

impl Cgroups {
    /// Yields the pools that a cgroup is charged to, nearest first, whether or not they have a
    /// limit.
    pub fn pools_above(&self, id: CgroupId) -> impl Iterator<Item = Pool> {
        self.tree.lineage(id).map(|(id, _)| Pool::Cgroup(id)).chain([Pool::Node])
    }

    pub fn has_pool(&self, pool: Pool) -> bool {
        pool.charged().cgroup().is_none_or(|id| self.tree.is_alive(id))
    }

    /// The limit on all pods together counts as the node's.
    pub fn scope(&self, pool: Pool) -> Scope {
        let is_shared_by_all =
            |id| self.tree.get(id).is_some_and(|cgroup| holds_all_pods(leaf(&cgroup.path)));
        if pool.charged().cgroup().is_none_or(is_shared_by_all) {
            Scope::Node
        } else {
            Scope::Cgroup
        }
    }

    /// How near a cgroup is to being throttled.
    pub fn fill_of_high(&self, id: CgroupId) -> Option<Fill> {
        let sample = self.tree.sample(id)?;
        let limit = sample.high.bytes()?;
        Some(Fill { limit, capacity: limit, level: level(sample) })
    }

    /// Returns `None` if there is no limit, and for a heap, whose figures are in its track.
    pub fn fill(&self, pool: Pool) -> Option<Fill> {
        match pool {
            Pool::Node => {
                let node = self.node?;
                let capacity = node.total + node.swap_total;
                Some(Fill { limit: node.total, capacity, level: node_level(&node) })
            }
            Pool::Cgroup(id) => {
                let sample = self.tree.sample(id)?;
                let limit = sample.max.bytes()?;
                let capacity = limit + swapped(sample) + swap_room(id, sample, self);
                Some(Fill { limit, capacity, level: level(sample) })
            }
            Pool::Eviction(id) => eviction_fill(id, self),
            Pool::Heap(..) => None,
        }
    }
}

pub fn working_set(sample: &MemorySample) -> Option<Bytes> {
    Some(sample.usage - sample.inactive_file?)
}

fn eviction_fill(all_pods: Option<CgroupId>, cgroups: &Cgroups) -> Option<Fill> {
    let (total, level, rules) = if let Some(id) = all_pods {
        let sample = cgroups.tree.sample(id)?;
        (sample.max.bytes()?, working_set(sample)?, NodeEviction::default())
    } else {
        let node = cgroups.node?;
        (node.total, node.working_set?, cgroups.node_eviction)
    };
    let thresholds = [cgroups.eviction_threshold, rules.soft].into_iter().flatten();
    let threshold = thresholds.map(|threshold| threshold.size_out_of(total)).max()?;
    if threshold == Bytes::ZERO {
        return None;
    }
    let limit = total - rules.huge_pages - threshold;
    Some(Fill { limit, capacity: limit, level })
}

/// How much more a cgroup that is at its limit can move to swap.
fn swap_room(id: CgroupId, sample: &MemorySample, cgroups: &Cgroups) -> Bytes {
    let Some(node) = cgroups.node.as_ref().filter(|node| node.swap_free > Bytes::ZERO) else {
        return Bytes::ZERO;
    };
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

#[cfg(test)]
mod tests {
    use model::EvictionThreshold;

    use super::*;

    #[test]
    fn kubelet_evicts_at_its_higher_threshold_and_may_leave_out_huge_pages() {
        let limit_mib = |soft, huge_pages_mib| {
            let mut cgroups = Cgroups::default();
            let (total, working_set) = (Bytes::mib(1000), Some(Bytes::ZERO));
            cgroups.node = Some(NodeSample { total, working_set, ..NodeSample::default() });
            cgroups.eviction_threshold = Some(EvictionThreshold::Size(Bytes::mib(100)));
            cgroups.node_eviction = NodeEviction { soft, huge_pages: Bytes::mib(huge_pages_mib) };
            eviction_fill(None, &cgroups).unwrap().limit.0 >> 20
        };
        assert_eq!(limit_mib(None, 0), 900);
        assert_eq!(limit_mib(Some(EvictionThreshold::Percent(25.0)), 0), 750);
        assert_eq!(limit_mib(Some(EvictionThreshold::Percent(5.0)), 300), 600);
    }
}
