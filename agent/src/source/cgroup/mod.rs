//! The source that reports which cgroups exist. It also configures which of them the probes watch.
//!
//! A probe reports each change. The tree is scanned at the start, and again whenever a record may
//! have been lost.

mod records;

use std::{
    os::{
        fd::{AsFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    time::Duration,
};

use agent_common::{cgroup::NAME_LEN, scope};
use aya::maps::{HashMap, MapData};
use model::{Fact, HookKind, Loss, Moment, Observation, Probe};

use self::records::CgroupChange;
use super::{
    Coverage, Node, Scope, Source, Turn, bpf,
    bpf::{Group, KernelFunctions, Plan, ProbePlan, Ring, Site},
};

/// The shortest time between two scans.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);

pub struct Cgroups {
    maps: Option<Maps>,
    next_scan: Moment,
    /// How many records had been lost before the last scan. It is `None` before the first.
    lost_before_scan: Option<u64>,
}

struct Maps {
    records: Ring,
    /// The ids of the roots of the watched subtrees.
    watched: HashMap<MapData, u64, u8>,
}

impl Source for Cgroups {
    type Options = ();

    fn plan((): &(), coverage: &Coverage, _: &KernelFunctions, plan: &mut Plan) {
        let hooks = vec![
            ("cgroup_removed", Site::RawTracepoint("cgroup_rmdir")),
            ("cgroup_made", Site::RawTracepoint("cgroup_mkdir")),
        ];
        let alternatives = vec![(HookKind::Tracepoint, hooks)];
        plan.add_probe(ProbePlan::with_one_part(Probe::Cgroups, &[Group::Task], alternatives));

        let Coverage { scope, mounts } = coverage;
        plan.settings.memory_v1 = mounts.memory_v1.as_ref().map_or(0, |(_, hierarchy)| *hierarchy);
        plan.settings.unified = mounts.unified.is_some().into();
        plan.settings.scope = match scope {
            Scope::Node => scope::NODE,
            Scope::Cgroups(_) => scope::CGROUPS,
            Scope::Children => scope::CHILDREN,
        };

        if let Scope::Cgroups(roots) = scope {
            let roots = roots.clone();
            plan.fill_maps(move |ebpf| {
                let paths = roots.iter().map(|root| root.as_os_str().as_bytes());
                bpf::fill_set::<NAME_LEN>(ebpf, "WATCHED_PATHS", paths)
            });
        }
    }

    fn start((): (), node: &mut Node) -> Self {
        let maps = node.bpf.open(Probe::Cgroups, |ebpf| {
            Ok(Maps {
                records: Ring::take(ebpf, "CGROUP_RECORDS")?,
                watched: bpf::take(ebpf, "WATCHED_CGROUPS")?,
            })
        });
        Self { maps, next_scan: Moment(0), lost_before_scan: None }
    }

    fn poll(&mut self, turn: Turn, node: &mut Node) -> Vec<Observation> {
        let mut observations = self.read_records(node);
        observations.append(&mut turn.stamp(self.scan_if_needed(turn.now, node)));
        observations
    }

    fn notice(&mut self, Observation(_, fact): &Observation, node: &Node) {
        if let Fact::CgroupFound(found) = fact
            && node.tree.is_root_of_watch(found.id)
            && let Some(maps) = &mut self.maps
            && let Err(error) = maps.watched.insert(found.id.0, 1, 0)
        {
            tracing::warn!("cannot watch a cgroup: {error}; give --cgroup fewer times");
        }
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.maps.iter().map(|maps| maps.records.as_fd()).collect()
    }
}

impl Cgroups {
    fn read_records(&mut self, node: &mut Node) -> Vec<Observation> {
        let Some(maps) = &mut self.maps else { return Vec::new() };
        let mut observations = Vec::new();
        for (at, change) in maps.records.drain(&node.workers.losses, records::decode) {
            let fact = match change {
                CgroupChange::Created { id, parent, name } => node.tree.created(id, parent, &name),
                CgroupChange::Removed(id) => node.tree.removed(id),
            };
            if let Some(fact) = fact {
                observations.push(Observation(at, fact));
            }
        }
        observations
    }

    fn scan_if_needed(&mut self, now: Moment, node: &mut Node) -> Vec<Fact> {
        if now < self.next_scan {
            return Vec::new();
        }
        self.next_scan = now + SCAN_INTERVAL;

        let lost = node.workers.losses.get(Loss::CgroupRingFull);
        let is_up_to_date = node.bpf.is_attached(Probe::Cgroups)
            && self.lost_before_scan == Some(lost)
            && node.tree.is_complete();
        if is_up_to_date {
            return Vec::new();
        }

        self.lost_before_scan = Some(lost);
        node.tree.scan()
    }
}
