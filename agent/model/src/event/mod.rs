//! The engine's output. In JSON these are the public events of `docs/reference/events.md`.

mod body;
mod config;
mod diagnosis;
mod examples;
mod load_error;
mod memory;
mod runtime;
mod sites;
mod situation;
mod timeline;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::{
    body::{Body, EventType, Severity},
    config::*,
    diagnosis::*,
    examples::examples,
    load_error::LoadError,
    memory::*,
    runtime::*,
    sites::*,
    situation::Situation,
    timeline::Timeline,
};
use super::{CgroupId, Holder, Names, Owner, TraceId, WallTime, Workload, cgroup_name};

/// Something that the engine reports. These are the fields that every type of event has.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(flatten)]
    pub body: Body,
    pub time: WallTime,
    /// The cgroup in which the event happened. It may be a descendant of the workload's cgroup.
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub names: Option<Names>,
    pub node: Option<String>,
    pub pod_uid: Option<String>,
    pub container_id: Option<String>,
    pub owner: Option<Owner>,
    pub image: Option<String>,
    pub revision: Option<String>,
    /// The trace that contains the event's spans. Related events share a trace id.
    pub trace_id: Option<TraceId>,
    /// The workload that the event belongs to. This field is not in the JSON.
    #[serde(skip)]
    pub workload: Option<Arc<Workload>>,
    /// The id of `cgroup`. This field is not in the JSON.
    #[serde(skip)]
    pub cgroup_id: Option<CgroupId>,
}

/// A level of the cgroup tree that kubelet manages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodLevel {
    Container,
    Pod,
    /// The cgroup that contains all the node's pods.
    AllPods,
}

impl Event {
    /// An event that belongs to no workload yet.
    pub fn new(body: Body, time: WallTime) -> Self {
        Self {
            body,
            time,
            cgroup: None,
            names: None,
            node: None,
            pod_uid: None,
            container_id: None,
            owner: None,
            image: None,
            revision: None,
            trace_id: None,
            workload: None,
            cgroup_id: None,
        }
    }

    /// Sets the workload, and copies what identifies it to the event.
    pub fn assign_to(&mut self, workload: Option<Arc<Workload>>) {
        self.names = workload.as_ref().and_then(|workload| workload.names.clone());
        self.pod_uid = workload.as_ref().and_then(|workload| workload.pod_uid.clone());
        self.container_id = workload.as_ref().and_then(|workload| workload.container_id.clone());
        self.owner = workload.as_ref().and_then(|workload| workload.owner.clone());
        self.image = workload.as_ref().and_then(|workload| workload.image.clone());
        self.revision = workload.as_ref().and_then(|workload| workload.revision.clone());
        self.workload = workload;
    }

    /// Who is charged for this event in a queue. A workload's incidents have a separate holder from
    /// its other events, so that the two never compete for room.
    pub fn holder(&self) -> Holder {
        let workload = match &self.cgroup {
            Some(cgroup) => Holder::of_workload(cgroup),
            None => Holder::of(self.names.as_ref().map(Names::to_string)),
        };
        Holder::of((workload, self.body.is_incident()))
    }

    /// The Kubernetes level of `cgroup`, which is this event's cgroup or an ancestor of it. Returns
    /// `None` for an event that belongs to no pod, even if the cgroup's name looks like a
    /// container's.
    pub fn level_of(&self, cgroup: &str) -> Option<PodLevel> {
        self.names.as_ref()?;
        let name = cgroup_name::leaf(cgroup);
        if cgroup_name::container_id(name).is_some() {
            Some(PodLevel::Container)
        } else if cgroup_name::pod_uid(name).is_some() {
            Some(PodLevel::Pod)
        } else if cgroup_name::holds_all_pods(name) {
            Some(PodLevel::AllPods)
        } else {
            None
        }
    }

    /// Where the event happened, for display. See [`place`].
    pub fn location(&self) -> Option<String> {
        place(&self.names, &self.cgroup)
    }
}

/// Describes a location for display: the Kubernetes names if they are known, and otherwise the
/// cgroup's path.
pub fn place(names: &Option<Names>, cgroup: &Option<String>) -> Option<String> {
    names.as_ref().map(Names::to_string).or_else(|| cgroup.clone())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
