//! Gathering the victims of one run of the OOM killer into one `oom.kill`.

use std::{collections::VecDeque, time::Duration};

use model::{
    Breakdown, Bytes, CgroupId, Event, Loss, Moment, Process, Request,
    event::{Body, ClearReason, EarlierUpdate, OomKill, ProcessSize, Trigger},
    observation::{Kill, Memcg},
};

use super::{Tracks, evidence::Evidence, limits::Pool, warning::Warning};
use crate::{cgroups::Cgroups, context::Context, events::event_in};

/// How long after a victim the next one of the same incident can come.
const NEXT_VICTIM_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a victim can take to die, during which the killer may pick another of its threads.
const VICTIM_EXIT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_VICTIMS: usize = 256;
const MAX_LARGEST_LISTED: usize = 5;
/// A cgroup with less room than this is at its limit. Larger charges fail without a kill.
const AT_LIMIT_ROOM: Bytes = Bytes::mib(1);

#[derive(Default)]
pub struct Incidents {
    open: Vec<Incident>,
    dying: VecDeque<(Moment, Option<CgroupId>, u32)>,
}

/// What led up to a kill.
pub struct Prelude {
    pub evidence: Evidence,
    pub warning: Option<Warning>,
    pub update: Option<EarlierUpdate>,
}

struct Incident {
    first: Kill,
    prelude: Prelude,
    last: Moment,
    victims: Vec<ProcessSize>,
    more_victims: u32,
    /// The memory that the victims held.
    held: Breakdown,
    /// The victims' own warnings, which end with the incident.
    ended: Vec<Warning>,
    /// The cgroup whose processes have been asked for, and the answer.
    survivors: (Option<CgroupId>, Vec<ProcessSize>),
}

impl Incidents {
    /// `ended` is the warning that stood on the victim's workload.
    pub fn killed(
        &mut self,
        kill: Kill,
        prelude: Prelude,
        ended: Option<Warning>,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        let is_new_victim = self.is_first_kill_of_process(&kill);
        if !is_new_victim {
            return ended
                .iter()
                .for_each(|warning| warning.announce_end(ClearReason::Killed, cgroups, context));
        }
        cgroups.workload_of(kill.victim.cgroup).counters.oom_kills += 1;
        let index =
            self.open.iter().position(|incident| incident.includes(&kill)).unwrap_or_else(|| {
                self.open.push(Incident::open(kill.clone(), prelude, cgroups, context));
                self.open.len() - 1
            });
        self.open[index].add(kill);
        self.open[index].ended.extend(ended);
    }

    pub fn listed(&mut self, id: CgroupId, processes: &[ProcessSize], context: &mut Context) {
        if self.open.iter().all(|incident| incident.survivors.0 != Some(id)) {
            context.lose(Loss::ProcessListLate);
        }
        for incident in self.open.iter_mut().filter(|incident| incident.survivors.0 == Some(id)) {
            incident.survivors.1 = processes.into();
        }
    }

    fn is_first_kill_of_process(&mut self, kill: &Kill) -> bool {
        while self.dying.pop_front_if(|(time, ..)| kill.time - *time > VICTIM_EXIT_TIMEOUT).is_some() {}
        let Some(pid) = kill.victim.pid else { return true };
        let known = self
            .dying
            .iter()
            .any(|(_, cgroup, other)| (*cgroup, *other) == (kill.victim.cgroup, pid));
        self.dying.push_back((kill.time, kill.victim.cgroup, pid));
        !known
    }

    /// Reports each incident that had its last victim well before `time`.
    pub fn settle(
        &mut self,
        time: Moment,
        tracks: &Tracks,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        for incident in self.open.extract_if(.., |incident| time - incident.last >= NEXT_VICTIM_TIMEOUT) {
            incident.report(tracks, cgroups, context);
        }
    }
}

impl Incident {
    /// Asks for what is left under the limit: that is what the victims were sharing it with.
    fn open(first: Kill, prelude: Prelude, cgroups: &Cgroups, context: &mut Context) -> Self {
        let limit = limit_hit(&first).cgroup();
        let is_watched = |id: &CgroupId| cgroups.tree.workload(Some(*id)).is_some();
        let listed =
            limit.or_else(|| cgroups.tree.root()).filter(is_watched).or(first.victim.cgroup);
        context.effects.requests.extend(
            limit.map(Request::SampleSoon).into_iter().chain(listed.map(Request::ListProcesses)),
        );
        Self {
            last: first.time,
            first,
            prelude,
            victims: Vec::new(),
            more_victims: 0,
            held: Breakdown::default(),
            ended: Vec::new(),
            survivors: (listed, Vec::new()),
        }
    }

    fn add(&mut self, Kill { time, victim, resident, .. }: Kill) {
        self.last = time;
        self.held.anon = self.held.anon + resident.anon;
        // Several victims may map the same segment.
        self.held.shmem = self.held.shmem.max(resident.shmem);
        if self.victims.len() < MAX_VICTIMS {
            let Process { pid, comm, executable, .. } = victim;
            let rss_bytes = resident.anon + resident.shmem + resident.file;
            self.victims.push(ProcessSize { pid, comm, executable, rss_bytes });
        } else {
            self.more_victims += 1;
        }
    }

    fn includes(&self, kill: &Kill) -> bool {
        if let Some(decision) = kill.decision {
            return self.first.decision == Some(decision);
        }
        // Without the decision: one thread killing through a cgroup that dies as a group.
        let is_shared = |memcg: &Memcg| self.first.chain.iter().any(|other| other.id == memcg.id);
        self.first.trigger.thread == kill.trigger.thread
            && kill.chain.iter().any(|memcg| memcg.oom_group && is_shared(memcg))
    }

    fn report(self, tracks: &Tracks, cgroups: &Cgroups, context: &mut Context) {
        let Self {
            first,
            prelude: Prelude { evidence, warning, update },
            victims,
            more_victims,
            ..
        } = self;
        let pool = limit_hit(&first);
        let limit_bytes = match pool {
            Pool::Cgroup(id) => {
                first.chain.iter().find(|memcg| memcg.id == id).and_then(|memcg| memcg.max)
            }
            Pool::Node => cgroups.node.map(|node| node.total),
        };
        let mut largest = self.survivors.1;
        largest.retain(|process| victims.iter().all(|victim| victim.pid != process.pid));
        largest.extend_from_slice(&victims);
        largest.sort_by_key(|process| std::cmp::Reverse(process.rss_bytes));
        largest.truncate(MAX_LARGEST_LISTED);

        let kill = OomKill {
            victims,
            more_victims,
            trigger: Trigger {
                pid: first.trigger.pid,
                comm: first.trigger.comm,
                cgroup: cgroups.tree.path(first.trigger.cgroup),
                names: None,
            },
            scope: pool.scope(cgroups),
            limit_cgroup: cgroups.tree.path(pool.cgroup()),
            limit_bytes,
            pod_limit_bytes: first.victim.cgroup.and_then(|id| cgroups.pod_limit(id)),
            cause: evidence.cause(
                tracks.get(&pool).and_then(|track| track.after(first.time)),
                self.held,
                limit_bytes,
            ),
            memory: evidence.memory,
            config_update: update,
            largest,
            history: evidence.history,
            growth_bytes_per_second: evidence.forecast.map(|forecast| forecast.rate as u64),
            growing_seconds: evidence.forecast.map(|forecast| forecast.window as u64),
            warned_seconds: warning
                .as_ref()
                .map(|warning| super::seconds(first.time - warning.since)),
        };
        let trace_id = warning.map_or_else(|| context.new_trace(), |warning| warning.trace_id);
        let event =
            event_in(first.victim.cgroup, first.time, Body::OomKill(kill.into()), cgroups, context);
        context.effects.events.push(Event { trace_id: Some(trace_id), ..event });
        for warning in self.ended {
            warning.announce_end(ClearReason::Killed, cgroups, context);
        }
    }
}

pub fn limit_hit(kill: &Kill) -> Pool {
    let fullest = || {
        let full = kill
            .chain
            .iter()
            .filter_map(|memcg| Some((memcg.room.filter(|room| *room < AT_LIMIT_ROOM)?, memcg.id)));
        full.min_by_key(|(room, _)| *room).map(|(_, id)| id)
    };
    kill.decision
        .map_or_else(fullest, |decision| decision.limit_cgroup)
        .map_or(Pool::Node, Pool::Cgroup)
}

#[cfg(test)]
mod tests {
    use model::event::Scope;

    use super::*;
    use crate::testing::{Node, mib};

    fn group_kill(node: &mut Node, with_decision: bool) {
        node.make("/pod");
        let decision = node.decision(Some("/pod")).filter(|_| with_decision);
        // The kernel meets its first victim again among the group.
        for pid in [3, 1, 2, 3] {
            node.kill("/pod", pid, |kill| {
                (kill.decision, kill.chain[0].oom_group) = (decision, true);
            });
        }
        node.wait(1.0);
    }

    #[test]
    fn a_group_kill_is_one_incident_that_counts_each_process_once() {
        for with_decision in [true, false] {
            let mut node = Node::new();
            group_kill(&mut node, with_decision);
            let [kill] = &node.kills()[..] else { panic!("{:?}", node.events) };
            assert_eq!(
                kill.victims.iter().map(|victim| victim.pid.unwrap()).collect::<Vec<_>>(),
                [3, 1, 2]
            );
            assert_eq!(node.workload("/pod").counters.oom_kills, 3);
        }
    }

    #[test]
    fn two_kills_in_quick_succession_are_two_incidents() {
        let mut node = Node::new();
        node.make("/app");
        node.kill("/app", 1, |kill| kill.decision = None);
        node.kill("/app", 2, |kill| kill.decision = None);
        node.wait(1.0);
        assert_eq!(node.kills().len(), 2);
    }

    #[test]
    fn a_list_of_processes_that_comes_after_its_kill_was_told_is_counted() {
        let mut node = Node::new();
        node.make("/app");
        node.kill("/app", 1, |_| ());
        node.see(model::Fact::Processes(node.id("/app"), Vec::new()));
        node.wait(1.0);
        assert_eq!(node.losses, []);
        node.see(model::Fact::Processes(node.id("/app"), Vec::new()));
        assert_eq!(node.losses, [Loss::ProcessListLate]);
    }

    #[test]
    fn without_the_decision_the_fullest_cgroup_is_the_limit() {
        let limit = |own_room, parent_room| {
            let mut node = Node::new();
            node.make("/pod");
            node.make("/pod/app");
            node.kill("/pod/app", 1, |kill| {
                kill.decision = None;
                (kill.chain[0].room, kill.chain[1].room) = (Some(own_room), Some(parent_room));
            });
            node.wait(1.0);
            let kill = node.kills().remove(0);
            (kill.scope, kill.limit_cgroup)
        };
        assert_eq!(limit(Bytes(200_000), Bytes(0)), (Scope::Cgroup, Some("/pod".into())));
        assert_eq!(limit(Bytes(0), Bytes(0)), (Scope::Cgroup, Some("/pod/app".into())));
        assert_eq!(limit(mib(20), mib(20)), (Scope::Node, None));
    }

    #[test]
    fn the_limit_on_all_pods_counts_as_the_nodes() {
        let mut node = Node::new();
        node.make("/kubepods");
        node.make("/kubepods/app");
        let decision = node.decision(Some("/kubepods"));
        node.kill("/kubepods/app", 1, |kill| kill.decision = decision);
        node.wait(1.0);
        assert_eq!(node.kills()[0].scope, Scope::Node);
    }
}
