//! The engine's output. In JSON these are the public events of `docs/reference/events.md`.

mod body;
mod config;
mod examples;
mod load_error;
mod memory;
mod runtime;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::{
    body::{Body, EventType, Severity},
    config::*,
    examples::examples,
    load_error::LoadError,
    memory::*,
    runtime::*,
};
use super::{CgroupId, Holder, Names, TraceId, WallTime, Workload, cgroup_name};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    #[serde(flatten)]
    pub body: Body,
    pub time: WallTime,
    /// The cgroup that it happened in, which may lie below its workload's.
    pub cgroup: Option<String>,
    #[serde(flatten)]
    pub names: Option<Names>,
    pub trace_id: Option<TraceId>,
    /// Whose trace it belongs to. Not part of the JSON.
    #[serde(skip)]
    pub workload: Option<Arc<Workload>>,
    #[serde(skip)]
    pub cgroup_id: Option<CgroupId>,
}

/// A level of the cgroup tree that kubelet manages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodLevel {
    Container,
    Pod,
    AllPods,
}

impl Event {
    pub fn assign_to(&mut self, workload: Option<Arc<Workload>>) {
        self.names = workload.as_ref().and_then(|workload| workload.names.clone());
        self.workload = workload;
    }

    /// Whose share it takes in a queue. A workload's incidents have a share apart from its other
    /// events, so that they never compete.
    pub fn holder(&self) -> Holder {
        let workload = match &self.cgroup {
            Some(cgroup) => Holder::of_workload(cgroup),
            None => Holder::of(self.names.as_ref().map(Names::to_string)),
        };
        Holder::of((workload, self.body.is_incident()))
    }

    /// What a cgroup at or above this event's is to Kubernetes. Returns `None` for an event that
    /// belongs to no pod, even if the cgroup's name looks like a container's.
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

    /// Where it happened, for people.
    pub fn place(&self) -> Option<String> {
        place(&self.names, &self.cgroup)
    }
}

/// Where something is, for people.
pub fn place(names: &Option<Names>, cgroup: &Option<String>) -> Option<String> {
    names.as_ref().map(Names::to_string).or_else(|| cgroup.clone())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
