//! Who holds how much of inotify. These are part of a recording.

use serde::{Deserialize, Serialize};

use super::{CgroupId, Process};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    Instances,
    Watches,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Instances, Self::Watches];

    pub fn name(self) -> &'static str {
        match self {
            Self::Instances => "instances",
            Self::Watches => "watches",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    pub instances: u64,
    pub watches: u64,
}

impl Usage {
    pub fn of(self, resource: Resource) -> u64 {
        match resource {
            Resource::Instances => self.instances,
            Resource::Watches => self.watches,
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.instances = self.instances.saturating_add(more.instances);
        self.watches = self.watches.saturating_add(more.watches);
    }
}

/// Every watched process that has an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// For each user.
    pub limits: Usage,
    pub holders: Vec<Holder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub pid: u32,
    pub comm: String,
    pub cgroup: CgroupId,
    pub uid: u32,
    pub usage: Usage,
}

/// A process got the error that a limit gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub process: Process,
    pub uid: u32,
    pub resource: Resource,
}
