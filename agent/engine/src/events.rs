//! Makes events.

use model::{CgroupId, Event, Moment, event::Body};

use crate::{cgroups::Cgroups, context::Context};

/// An event that happened in a cgroup, with the path and the names that the cgroup has now.
pub fn event_in(
    cgroup: Option<CgroupId>,
    at: Moment,
    body: Body,
    cgroups: &Cgroups,
    context: &Context,
) -> Event {
    let workload = cgroups.tree.workload(cgroup).cloned();
    Event {
        body,
        time: context.wall(at),
        cgroup: cgroups.tree.path(cgroup),
        names: workload.as_ref().and_then(|workload| workload.names.clone()),
        trace_id: None,
        workload,
        cgroup_id: cgroup,
    }
}
