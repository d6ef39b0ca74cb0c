//! The engine's output. In JSON these are the public events of `docs/reference/events.md`.

mod config;
mod examples;
mod load_error;
mod memory;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::{config::*, examples::examples, load_error::LoadError, memory::*};
use super::{Bytes, CgroupId, Holder, Names, TraceId, WallTime, Workload};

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

    /// Where it happened, for people.
    pub fn place(&self) -> Option<String> {
        place(&self.names, &self.cgroup)
    }
}

macro_rules! bodies {
    ($($variant:ident($details:ty): $name:literal,)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "type")]
        pub enum Body {
            $(#[serde(rename = $name)] $variant($details),)*
        }

        impl Body {
            const NAMES: &[&str] = &[$($name,)*];

            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                }
            }
        }
    };
}

bodies! {
    ConfigLoad(Box<ConfigLoad>): "config.load",
    ConfigUpdate(Box<ConfigUpdate>): "config.update",
    ConfigStale(ConfigStale): "config.stale",
    ConfigFresh(ConfigFresh): "config.fresh",
    ConfigStorm(ConfigStorm): "config.storm",
    InotifyExhausted(InotifyExhausted): "inotify.exhausted",
    OomKill(Box<OomKill>): "oom.kill",
    OomWarning(Box<OomWarning>): "oom.warning",
    OomCleared(OomCleared): "oom.cleared",
    MemoryThrashing(MemoryThrashing): "memory.thrashing",
    MemoryThrottled(MemoryThrottled): "memory.throttled",
    RuntimeAdvice(RuntimeAdvice): "runtime.advice",
    HeapProfile(HeapProfile): "heap.profile",
    ProbeDetached(ProbeDetached): "probe.detached",
}

impl Body {
    /// The types of the events for which [`Self::is_rare`] holds.
    pub const RARE: &[&str] = Self::NAMES.split_at(1).1;

    /// The types of the events that tell the story of a kill.
    pub const INCIDENTS: &[&str] = &["oom.kill", "oom.warning", "oom.cleared", "heap.profile"];

    /// Incidents have room of their own wherever events are kept.
    pub fn is_incident(&self) -> bool {
        Self::INCIDENTS.contains(&self.name())
    }

    /// Rare events go to the journal.
    pub fn is_rare(&self) -> bool {
        !matches!(self, Self::ConfigLoad(_))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeAdvice {
    pub pid: u32,
    pub comm: String,
    pub go_version: String,
    pub rule: Rule,
    pub suggestion: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    GomemlimitUnset,
    GomemlimitAboveLimit,
    GomaxprocsAboveQuota,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapProfile {
    pub path: String,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeDetached {
    pub path: String,
    pub function: String,
    pub hits_per_second: u64,
}

/// Where something is, for people.
pub fn place(names: &Option<Names>, cgroup: &Option<String>) -> Option<String> {
    names.as_ref().map(Names::to_string).or_else(|| cgroup.clone())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
