//! The cgroup tree and the workloads in it, with the dead kept long enough to be asked about.

mod names;
#[cfg(test)]
mod pod_tests;
mod sandboxes;

use std::{cmp::Reverse, collections::BTreeMap, iter, sync::Arc, time::Duration};

use model::{
    Bucket, Bytes, CgroupId, Counters, CpuSample, Event, FairMap, Holder, Loss, MemorySample,
    Moment, NodeSample, WallTime, Workload,
    event::{Body, UpdateSpan},
    observation::CgroupFound,
};

use super::{context::Context, name_table::NameTable};

/// Many scrapes, so that Prometheus sees a dead workload's last counts even across an outage.
const REMEMBER_FOR: Duration = Duration::from_mins(10);
const CLOSELY: Duration = Duration::from_mins(1);
const MAX_DEAD: usize = 4096;

pub struct Cgroup {
    pub path: String,
    pub parent: Option<CgroupId>,
    /// `None` for an ancestor of what is watched.
    pub workload: Option<Arc<Workload>>,
    /// When the agent learned of it.
    pub found: Moment,
    pub cpu: Option<CpuSample>,
    sample: Option<MemorySample>,
    /// Who is charged for what it adds under a shared cap.
    holder: Holder,
    died: Option<Moment>,
    /// Whether its events wait for its container's name.
    may_wait: bool,
    /// Whether its name has been searched for in its pod's logs.
    was_looked_for: bool,
    /// It is a pod whose containers have no figures of their own.
    is_sandboxed: bool,
    /// Living descendants that have memory figures and belong to other workloads.
    foreign_descendants: usize,
}

#[derive(Default)]
pub struct WorkloadState {
    pub counters: Counters,
    pub load_events: Bucket,
    /// The latest updates to its config.
    pub update: Option<UpdateMark>,
    /// Its topmost cgroup, once that has given a memory sample.
    top: Option<CgroupId>,
    /// The one that it had before a restart, until its history has been taken over.
    former_top: Option<CgroupId>,
    /// The cgroups that name it, living or remembered.
    cgroups: usize,
}

/// An update, and those that followed it closely.
#[derive(Clone)]
pub struct UpdateMark {
    pub span: UpdateSpan,
    pub path: String,
    pub volume: Option<String>,
    pub configmap: Option<String>,
    pub edited: Option<WallTime>,
    pub first: Moment,
    pub last: Moment,
    pub count: u32,
}

impl WorkloadState {
    pub fn mark(&mut self, new: &UpdateMark) {
        match &mut self.update {
            Some(known) if new.last <= known.last => {}
            Some(known) if new.last - known.last < CLOSELY => {
                (known.last, known.count) = (new.last, known.count + 1);
            }
            _ => self.update = Some(new.clone()),
        }
    }

    /// A cgroup that only groups others, or that came and went unnoticed, gets no series.
    pub fn is_worth_showing(&self, has_news: bool) -> bool {
        let Counters { oom_kills, loads, stalls, inotify_refusals, .. } = &self.counters;
        has_news
            || *oom_kills > 0
            || loads.is_some()
            || stalls.is_some()
            || inotify_refusals.is_some()
    }
}

#[derive(Default)]
pub struct Cgroups {
    pub node: Option<NodeSample>,
    pub names: NameTable,

    root: Option<CgroupId>,
    by_id: BTreeMap<CgroupId, Cgroup>,
    workloads: BTreeMap<Arc<Workload>, WorkloadState>,
    /// The latest death first, so that the cap takes the earliest.
    dead: FairMap<Reverse<(Moment, CgroupId)>, ()>,
    sandboxes_reviewed: Moment,
}

impl Cgroups {
    pub fn get(&self, id: CgroupId) -> Option<&Cgroup> {
        self.by_id.get(&id)
    }

    pub fn path(&self, id: Option<CgroupId>) -> Option<String> {
        Some(self.get(id?)?.path.clone())
    }

    /// A cgroup, then its ancestors.
    pub fn lineage(&self, id: CgroupId) -> impl Iterator<Item = (CgroupId, &Cgroup)> {
        let with_id = |id| Some((id, self.get(id)?));
        iter::successors(with_id(id), move |(_, cgroup)| with_id(cgroup.parent?))
    }

    pub fn is_alive(&self, id: CgroupId) -> bool {
        self.get(id).is_some_and(|cgroup| cgroup.died.is_none())
    }

    pub fn holder(&self, id: Option<CgroupId>) -> Holder {
        id.map_or(Holder::NODE, |id| self.get(id).map_or(id.into(), |cgroup| cgroup.holder))
    }

    pub fn root(&self) -> Option<CgroupId> {
        self.root
    }

    pub fn sample(&self, id: CgroupId) -> Option<&MemorySample> {
        self.get(id)?.sample.as_ref()
    }

    /// The samples of a cgroup and its ancestors.
    pub fn samples_above(&self, id: CgroupId) -> impl Iterator<Item = (CgroupId, &MemorySample)> {
        self.lineage(id).filter_map(|(id, cgroup)| Some((id, cgroup.sample.as_ref()?)))
    }

    /// The lowest limit at or above a cgroup, and whose it is.
    pub fn binding_limit(&self, id: CgroupId) -> Option<(Bytes, CgroupId)> {
        self.samples_above(id)
            .filter_map(|(id, sample)| Some((sample.max.bytes()?, id)))
            .min_by_key(|(limit, _)| *limit)
    }

    pub fn workload(&self, id: Option<CgroupId>) -> Option<&Arc<Workload>> {
        self.get(id?)?.workload.as_ref()
    }

    /// The topmost cgroup of this cgroup's workload.
    pub fn top_of(&self, id: CgroupId) -> Option<CgroupId> {
        self.workloads.get(self.workload(Some(id))?)?.top
    }

    /// Whether a cgroup's figures include those of other workloads.
    pub fn has_foreign_descendants(&self, id: CgroupId) -> bool {
        self.get(id).is_some_and(|cgroup| cgroup.foreign_descendants > 0 && !cgroup.is_sandboxed)
    }

    pub fn workloads(&self) -> impl Iterator<Item = (&Arc<Workload>, &WorkloadState)> {
        self.workloads.iter()
    }

    pub fn latest_update(&self, id: CgroupId) -> Option<&UpdateMark> {
        self.workloads.get(self.workload(Some(id))?)?.update.as_ref()
    }

    /// Gathers things by the workload of the cgroup that each belongs to.
    pub fn by_workload<T>(
        &self,
        all: impl IntoIterator<Item = (CgroupId, T)>,
    ) -> BTreeMap<&Workload, Vec<T>> {
        let mut gathered = BTreeMap::<_, Vec<_>>::new();
        for (id, thing) in all {
            if let Some(workload) = self.workload(Some(id)) {
                gathered.entry(&**workload).or_default().push(thing);
            }
        }
        gathered
    }

    pub fn workload_of(&mut self, id: Option<CgroupId>) -> &mut WorkloadState {
        let workload = self.workload(id).cloned();
        self.workloads.entry(workload.unwrap_or_else(|| Workload::unknown().into())).or_default()
    }

    /// The living cgroup whose memory figures are this workload's and no other's.
    pub fn own_figures(&self, workload: &WorkloadState) -> Option<CgroupId> {
        let id =
            workload.top.filter(|id| self.is_alive(*id) && !self.has_foreign_descendants(*id))?;
        let cgroup = self.get(id)?;
        let has_figures = if cgroup.workload.as_ref()?.is_pod() {
            cgroup.is_sandboxed
        } else {
            !cgroup.parent.and_then(|pod| self.get(pod)).is_some_and(|pod| pod.is_sandboxed)
        };
        has_figures.then_some(id)
    }

    /// The dead cgroup that this one has succeeded. It is told only once.
    pub fn take_predecessor(&mut self, id: CgroupId) -> Option<CgroupId> {
        let state = self.workloads.get_mut(self.by_id.get(&id)?.workload.as_ref()?)?;
        let former = state.former_top.take_if(|_| state.top == Some(id));
        former.filter(|former| !self.is_alive(*former))
    }

    /// An event that happened in a cgroup, with that cgroup's names.
    pub fn event(&self, id: Option<CgroupId>, at: Moment, body: Body, context: &Context) -> Event {
        let workload = self.workload(id).cloned();
        let names = workload.as_ref().and_then(|workload| workload.names.clone());
        let (time, cgroup) = (context.wall(at), self.path(id));
        Event { body, time, cgroup, names, trace_id: None, workload, cgroup_id: id }
    }

    pub fn add(
        &mut self,
        CgroupFound { id, parent, path, watched }: CgroupFound,
        context: &mut Context,
    ) {
        if self.by_id.contains_key(&id) {
            return self.revive(id, context);
        }
        // Only a known parent is kept, so not even a damaged recording can make a cycle.
        let parent = parent.filter(|parent| self.is_alive(*parent));
        if path == "/" {
            self.root = Some(id);
        }
        let cgroup = Cgroup {
            holder: Holder::of_workload(&path),
            path,
            parent,
            workload: None,
            found: context.now,
            cpu: None,
            sample: None,
            died: None,
            may_wait: true,
            was_looked_for: false,
            is_sandboxed: false,
            foreign_descendants: 0,
        };
        self.by_id.insert(id, cgroup);
        if watched {
            self.assign(id, context);
        }
    }

    pub fn remove(&mut self, id: CgroupId, at: Moment) {
        if let Some(cgroup) = self.by_id.get_mut(&id).filter(|cgroup| cgroup.died.is_none()) {
            cgroup.died = Some(at);
            self.dead.insert(Holder::of_maker(&cgroup.path), Reverse((at, id)), ());
            if cgroup.sample.is_some() {
                self.count_as_foreign(id, -1);
            }
        }
    }

    /// The kernel never reuses an id, so a dead cgroup that is found again was only overlooked.
    fn revive(&mut self, id: CgroupId, context: &mut Context) {
        let Some(died) = self.by_id.get_mut(&id).and_then(|cgroup| cgroup.died.take()) else {
            return;
        };
        self.dead.remove(&Reverse((died, id)));
        if self.workload(Some(id)).is_some() {
            self.assign(id, context);
        }
        if self.sample(id).is_some() {
            self.count_as_foreign(id, 1);
        }
    }

    fn count_as_foreign(&mut self, id: CgroupId, change: isize) {
        let own = self.get(id).and_then(|cgroup| cgroup.workload.clone());
        let hosts = self.lineage(id).filter(|(_, ancestor)| ancestor.workload != own);
        for host in hosts.map(|(id, _)| id).collect::<Vec<_>>() {
            if let Some(host) = self.by_id.get_mut(&host) {
                host.foreign_descendants = host.foreign_descendants.saturating_add_signed(change);
            }
        }
    }

    pub fn sampled(&mut self, id: CgroupId, sample: MemorySample) {
        let Some(cgroup) = self.by_id.get_mut(&id) else { return };
        if cgroup.sample.replace(sample).is_none() {
            self.update_root_cgroup(id);
            self.count_as_foreign(id, 1);
        }
    }

    /// Makes a sampled cgroup its workload's top, if it is that and no later one is.
    fn update_root_cgroup(&mut self, id: CgroupId) -> Option<()> {
        let cgroup = self.by_id.get(&id).filter(|cgroup| cgroup.sample.is_some())?;
        let workload =
            cgroup.workload.as_ref().filter(|workload| workload.cgroup == cgroup.path)?;
        let state = self.workloads.get_mut(workload).filter(|state| state.top < Some(id))?;
        let former = state.top.replace(id).filter(|_| workload.names.is_some());
        state.former_top = state.former_top.or(former);
        Some(())
    }

    /// Returns the workload's state if that was the last of its cgroups.
    fn release(&mut self, workload: &Workload) -> Option<WorkloadState> {
        let state = self.workloads.get_mut(workload)?;
        state.cgroups -= 1;
        if state.cgroups == 0 { self.workloads.remove(workload) } else { None }
    }

    pub fn cpu_sampled(&mut self, id: CgroupId, sample: CpuSample) {
        self.by_id.entry(id).and_modify(|cgroup| cgroup.cpu = Some(sample));
    }

    /// Returns the cgroups that it forgot.
    pub fn forget_expired(&mut self, context: &mut Context) -> Vec<CgroupId> {
        let mut forgotten = Vec::new();
        while let Some(Reverse((died, id))) = self.dead.last_key()
            && context.now - died >= REMEMBER_FOR
        {
            self.dead.remove(&Reverse((died, id)));
            forgotten.push(id);
        }
        while let Some((Reverse((_, id)), ())) = self.dead.evict_beyond(MAX_DEAD) {
            context.lose(Loss::ForgottenEarly);
            forgotten.push(id);
        }
        for &id in &forgotten {
            if let Some(workload) = self.by_id.remove(&id).and_then(|cgroup| cgroup.workload) {
                self.release(&workload);
            }
        }
        self.names.prune(context.now, self.by_id.values().map(|cgroup| cgroup.path.as_str()));
        forgotten
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{Node, mib};

    #[test]
    fn only_cgroups_that_hold_no_other_workload_show_their_memory() {
        let mut node = Node::new();
        for path in ["/shop", "/shop/web", "/shop/db.service", "/shop/db.service/worker"] {
            node.make(path);
            node.sample(path, |memory| memory.usage = mib(10));
        }
        assert_eq!(node.shown(), ["/shop/db.service", "/shop/web"]);
    }

    #[test]
    fn a_child_without_the_memory_controller_leaves_the_figures_to_its_parent() {
        let mut node = Node::new();
        node.make("/shop");
        node.make("/shop/web");
        node.sample("/shop", |memory| memory.usage = mib(10));
        assert_eq!(node.shown(), ["/shop"]);
    }

    #[test]
    fn a_dead_workload_keeps_its_counters_for_ten_minutes() {
        let mut node = Node::new();
        node.make("/job");
        node.sample("/job", |memory| memory.usage = mib(10));
        node.kill("/job", 7, |_| ());
        node.remove("/job");
        node.wait(599.0);
        let job = node.workload("/job");
        assert_eq!((job.counters.oom_kills, job.memory.is_none()), (1, true));
        node.wait(2.0);
        assert_eq!(node.shown(), [""; 0]);
    }

    #[test]
    fn a_cgroup_made_again_under_the_same_name_carries_on_its_counters() {
        let mut node = Node::new();
        for pid in [7, 8] {
            node.make("/app.service");
            node.kill("/app.service", pid, |_| ());
            node.remove("/app.service");
            node.wait(400.0);
        }
        assert_eq!(node.workload("/app.service").counters.oom_kills, 2);
    }
}
