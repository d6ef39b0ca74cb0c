//! The last step for every event: waiting for its container's name, and honouring an opt-out.

use std::time::Duration;

use super::{cgroups::Cgroups, context::Context};
use crate::model::{Event, Loss, Moment, Request, event::Body};

const MAX_HELD: usize = 4096;
/// A container that fails as it starts is never announced. After this long, that may be why.
const LOOK_HARDER: Duration = Duration::from_secs(3);

/// kubelet needs about a second from a container's start, which on a busy node can come long after
/// its cgroup. So this runs from the event.
const NAME_WAIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Outbox {
    /// Each with when it began to wait.
    held: Vec<(Moment, Event)>,
    looked: Moment,
}

impl Outbox {
    /// Leaves among the effects only the events that are ready to go.
    pub fn sort(&mut self, cgroups: &Cgroups, context: &mut Context) {
        for event in std::mem::take(&mut context.effects.events) {
            let workload = event.workload.as_ref();
            // Order within a cgroup is kept.
            let must_wait = workload.is_some_and(|workload| workload.awaits_name())
                || self.held.iter().any(|(_, held)| held.cgroup_id == event.cgroup_id);
            if must_wait && self.held.len() < MAX_HELD {
                self.held.push((context.now, event));
            } else {
                context.effects.losses.extend(must_wait.then_some(Loss::HeldFull));
                send(event, cgroups, context);
            }
        }
    }

    /// Lets go of the events whose names have come, or never will.
    pub fn tick(&mut self, time: Moment, cgroups: &mut Cgroups, context: &mut Context) {
        for (_, event) in self.held.iter().take_while(|(since, _)| time - *since >= NAME_WAIT) {
            let workload =
                cgroups.workload(event.cgroup_id).filter(|workload| workload.awaits_name());
            if let Some(id) = workload.and_then(|workload| workload.container_id.clone()) {
                cgroups.give_up_on(&id, context);
            }
        }
        let awaiting = |event: &Event| {
            cgroups.workload(event.cgroup_id).filter(|workload| workload.awaits_name())
        };
        for (_, mut event) in self.held.extract_if(.., |(_, event)| awaiting(event).is_none()) {
            event.assign_to(cgroups.workload(event.cgroup_id).cloned());
            send(event, cgroups, context);
        }
        if self.held.is_empty() {
            self.looked = context.now;
        } else if context.now - self.looked >= LOOK_HARDER {
            self.looked = context.now;
            for workload in self.held.iter().filter_map(|(_, event)| awaiting(event)) {
                let keys = workload.container_id.clone().zip(workload.pod_uid.clone());
                let request = keys.map(|(id, pod_uid)| Request::NameContainer { id, pod_uid });
                let requests = &mut context.effects.requests;
                requests.extend(request.filter(|request| !requests.contains(request)));
            }
        }
    }
}

fn send(mut event: Event, cgroups: &Cgroups, context: &mut Context) {
    if event.workload.as_ref().is_some_and(|workload| workload.is_ignored) {
        return;
    }
    if let Body::OomKill(kill) = &mut event.body {
        let path = kill.trigger.cgroup.as_ref();
        kill.trigger.names = path.and_then(|path| cgroups.directory.workload(path, false).names);
    }
    context.effects.events.push(event);
}
