//! Gathering the victims of one run of the OOM killer into one `oom.kill`.

use std::{collections::VecDeque, time::Duration};

use crate::{
    engine::{cgroups::Cgroups, context::Context, naming},
    model::{
        Bytes, CgroupId, Event, Moment, Request,
        event::{Body, OomKill, ProcessSize, Scope, Trigger},
        observation::{Kill, Memcg},
    },
};

/// How long after a victim the next one of the same incident can come.
const SETTLE: Duration = Duration::from_millis(500);
/// How long a victim can take to die, during which the killer may pick another of its threads.
const DYING: Duration = Duration::from_secs(10);
const MAX_VICTIMS: usize = 256;
/// A cgroup with less room than this is at its limit. Larger charges fail without a kill.
const FULL: Bytes = Bytes::mib(1);

#[derive(Default)]
pub struct Incidents {
    open: Vec<Incident>,
    dying: VecDeque<(Moment, Option<CgroupId>, u32)>,
}

struct Incident {
    first: Kill,
    victims: Vec<ProcessSize>,
    more_victims: u32,
    last: Moment,
}

impl Incidents {
    pub fn killed(&mut self, kill: Kill, cgroups: &mut Cgroups, context: &mut Context) {
        if !self.is_first_kill_of_process(&kill) {
            return;
        }
        cgroups.workload_of(kill.victim.cgroup).counters.oom_kills += 1;
        let victim = ProcessSize {
            pid: kill.victim.pid,
            comm: kill.victim.comm.clone(),
            rss_bytes: kill.resident.anon + kill.resident.shmem + kill.resident.file,
        };
        match self.open.iter_mut().find(|incident| incident.includes(&kill)) {
            Some(incident) => {
                incident.last = kill.time;
                if incident.victims.len() < MAX_VICTIMS {
                    incident.victims.push(victim);
                } else {
                    incident.more_victims += 1;
                }
            }
            None => {
                context.effects.requests.extend(limit_hit(&kill).map(Request::SampleSoon));
                self.open.push(Incident {
                    last: kill.time,
                    first: kill,
                    victims: vec![victim],
                    more_victims: 0,
                });
            }
        }
    }

    fn is_first_kill_of_process(&mut self, kill: &Kill) -> bool {
        while self.dying.pop_front_if(|(time, ..)| kill.time - *time > DYING).is_some() {}
        let Some(pid) = kill.victim.pid else { return true };
        let known = self
            .dying
            .iter()
            .any(|(_, cgroup, other)| (*cgroup, *other) == (kill.victim.cgroup, pid));
        self.dying.push_back((kill.time, kill.victim.cgroup, pid));
        !known
    }

    /// Reports each incident that had its last victim well before `time`.
    pub fn settle(&mut self, time: Moment, cgroups: &Cgroups, context: &mut Context) {
        for incident in self.open.extract_if(.., |incident| time - incident.last >= SETTLE) {
            let event = incident.into_event(cgroups, context);
            context.effects.events.push(event);
        }
    }
}

impl Incident {
    fn includes(&self, kill: &Kill) -> bool {
        if let Some(decision) = kill.decision {
            return self.first.decision == Some(decision);
        }
        // Without the decision: one thread killing through a cgroup that dies as a group.
        let is_shared = |memcg: &Memcg| self.first.chain.iter().any(|other| other.id == memcg.id);
        self.first.trigger.thread == kill.trigger.thread
            && kill.chain.iter().any(|memcg| memcg.oom_group && is_shared(memcg))
    }

    fn into_event(self, cgroups: &Cgroups, context: &mut Context) -> Event {
        let Self { first, victims, more_victims, .. } = self;
        let limit = limit_hit(&first);
        let limit_cgroup = cgroups.path(limit);
        let is_nodes =
            limit.is_none() || limit_cgroup.as_deref().is_some_and(naming::holds_all_pods);
        let limit_bytes = match limit {
            Some(id) => first.chain.iter().find(|memcg| memcg.id == id).and_then(|memcg| memcg.max),
            None => cgroups.node.map(|node| node.total),
        };
        let trigger = Trigger {
            pid: first.trigger.pid,
            comm: first.trigger.comm,
            cgroup: cgroups.path(first.trigger.cgroup),
        };
        let scope = if is_nodes { Scope::Node } else { Scope::Cgroup };
        let kill = OomKill { victims, more_victims, trigger, scope, limit_cgroup, limit_bytes };
        let event =
            cgroups.event(first.victim.cgroup, first.time, Body::OomKill(kill.into()), context);
        Event { trace_id: Some(context.new_trace()), ..event }
    }
}

/// The cgroup whose limit was hit, or `None` for the node.
fn limit_hit(kill: &Kill) -> Option<CgroupId> {
    if let Some(decision) = kill.decision {
        return decision.limit_cgroup;
    }
    let full = kill
        .chain
        .iter()
        .filter_map(|memcg| Some((memcg.room.filter(|room| *room < FULL)?, memcg.id)));
    full.min_by_key(|(room, _)| *room).map(|(_, id)| id)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::{Node, mib};

    fn group_kill(node: &mut Node, with_decision: bool) {
        node.make("/pod");
        let decision = node.decision(Some("/pod")).filter(|_| with_decision);
        // The kernel meets its first victim again among the group.
        for pid in [3, 1, 2, 3] {
            node.kill("/pod", pid, |kill| {
                (kill.decision, kill.chain[0].oom_group) = (decision, true)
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
