//! Who holds the node's inotify instances and watches, and who is refused one.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use model::{
    CgroupId, InotifySnapshot, Moment,
    event::{Body, InotifyExhausted, InotifyHolder},
    inotify::{Census, Refusal, Resource, Usage},
};

use crate::{cgroups::Cgroups, context::Context, events::event_in};

/// A cgroup that keeps trying gets an event this often.
const REPEAT: Duration = Duration::from_mins(5);
const HOLDERS_LISTED: usize = 5;
const USERS_LISTED: usize = 64;

#[derive(Default)]
pub struct Inotify {
    pub census: Option<Census>,
    told: BTreeMap<(Option<CgroupId>, Resource), Moment>,
}

impl Inotify {
    pub fn refused(
        &mut self,
        Refusal { process, uid, resource }: Refusal,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        let all = self.census.iter().flat_map(|census| &census.holders);
        let mut holders: Vec<_> =
            all.filter(|holder| holder.uid == uid && holder.usage.of(resource) > 0).collect();
        let limit_value = self.census.as_ref().map(|census| census.limits.of(resource));
        // A process that is out of descriptors gets the same error as one over this limit.
        let held =
            holders.iter().fold(0u64, |held, holder| held.saturating_add(holder.usage.instances));
        if resource == Resource::Instances && limit_value.is_some_and(|limit| held < limit / 2) {
            return;
        }
        *cgroups.workload_of(process.cgroup).counters.inotify_refusals.get_or_insert_default() += 1;

        let now = context.now;
        self.told.retain(|_, at| now - *at < REPEAT);
        if self.told.contains_key(&(process.cgroup, resource)) {
            return;
        }
        self.told.insert((process.cgroup, resource), now);
        holders.sort_by_key(|holder| Reverse(holder.usage.of(resource)));
        let holders = holders.into_iter().take(HOLDERS_LISTED).map(|holder| InotifyHolder {
            pid: holder.pid,
            comm: holder.comm.clone(),
            cgroup: cgroups.tree.path(Some(holder.cgroup)),
            names: cgroups
                .tree
                .workload(Some(holder.cgroup))
                .and_then(|workload| workload.names.clone()),
            count: holder.usage.of(resource),
        });
        let exhausted = InotifyExhausted {
            pid: process.pid,
            comm: process.comm,
            uid,
            limit: resource,
            limit_value,
            holders: holders.collect(),
        };
        let event =
            event_in(process.cgroup, now, Body::InotifyExhausted(exhausted), cgroups, context);
        context.effects.events.push(event);
    }

    pub fn snapshot(&self) -> Option<InotifySnapshot> {
        let Census { limits, holders } = self.census.as_ref()?;
        let mut users = BTreeMap::<_, Usage>::new();
        holders.iter().for_each(|holder| *users.entry(holder.uid).or_default() += holder.usage);
        let mut users = Vec::from_iter(users);
        let share = |usage: Usage, resource| {
            usage.of(resource).saturating_mul(1000) / limits.of(resource).max(1)
        };
        users.sort_by_key(|(_, usage)| {
            Reverse(Resource::ALL.map(|resource| share(*usage, resource)).into_iter().max())
        });
        let users =
            users.into_iter().take(USERS_LISTED).map(|(uid, usage)| (uid.to_string(), usage));
        Some(InotifySnapshot { limits: *limits, users: users.collect() })
    }
}
