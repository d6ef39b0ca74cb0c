//! The last step for every event: waiting for its container's name, and honouring an opt-out.

use std::time::Duration;

use model::{Event, FairMap, Holder, Loss, Moment, Request, event::Body};

use super::{cgroups::Cgroups, context::Context};

const MAX_HELD: usize = 4096;
/// A container that fails as it starts is never announced. After this long, that may be why.
const NAME_SEARCH_INTERVAL: Duration = Duration::from_secs(3);

/// kubelet needs about a second from a container's start, which on a busy node can come long after
/// its cgroup. So this runs from the event.
const NAME_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Outbox {
    /// By serial number, each with when it began to wait.
    held: FairMap<u64, (Moment, Event)>,
    serial: u64,
    last_search: Moment,
}

impl Outbox {
    /// Leaves among the effects only the events that are ready to go.
    pub fn sort(&mut self, cgroups: &Cgroups, context: &mut Context) {
        for event in std::mem::take(&mut context.effects.events) {
            let workload = event.workload.as_ref();
            // Order within a cgroup is kept.
            let holder = event.cgroup_id.map_or(Holder::NODE, Holder::from);
            if workload.is_none_or(|workload| !workload.awaits_name())
                && !self.held.holds_any(holder)
            {
                send(event, cgroups, context);
                continue;
            }
            self.serial += 1;
            self.held.insert(holder, self.serial, (context.now, event));
            if let Some((_, (_, event))) = self.held.evict_beyond(MAX_HELD) {
                context.lose(Loss::HeldFull);
                send(event, cgroups, context);
            }
        }
    }

    /// Lets go of the events whose names have come, or never will.
    pub fn tick(&mut self, time: Moment, cgroups: &mut Cgroups, context: &mut Context) {
        for (_, event) in self.held.values().take_while(|(since, _)| time - *since >= NAME_TIMEOUT) {
            let workload =
                cgroups.tree.workload(event.cgroup_id).filter(|workload| workload.awaits_name());
            if let Some(id) = workload.and_then(|workload| workload.container_id.clone()) {
                cgroups.give_up_on(&id, context);
            }
        }
        let awaiting = |event: &Event| {
            cgroups.tree.workload(event.cgroup_id).filter(|workload| workload.awaits_name())
        };
        for (_, (_, mut event)) in self.held.extract(.., |_, (_, event)| awaiting(event).is_none())
        {
            event.assign_to(cgroups.tree.workload(event.cgroup_id).cloned());
            send(event, cgroups, context);
        }
        if self.held.is_empty() {
            self.last_search = context.now;
        } else if context.now - self.last_search >= NAME_SEARCH_INTERVAL {
            self.last_search = context.now;
            for workload in self.held.values().filter_map(|(_, event)| awaiting(event)) {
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
        kill.trigger.names = path.and_then(|path| cgroups.names.workload(path, false).names);
    }
    context.effects.events.push(event);
}
