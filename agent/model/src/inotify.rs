//! How many inotify instances and watches each process holds. Recordings store these types.

use serde::{Deserialize, Serialize};

use super::{CgroupId, Process};

/// An inotify resource that the kernel limits for each user.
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

/// An amount of each [`Resource`].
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

/// The usage of every watched process that has an inotify instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// The node's limits, which apply to each user separately.
    pub limits: Usage,
    pub holders: Vec<InotifyProcess>,
}

/// A process that holds inotify instances.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InotifyProcess {
    pub pid: u32,
    pub comm: String,
    pub cgroup: CgroupId,
    /// The user whose limits the usage counts against.
    pub uid: u32,
    pub usage: Usage,
}

/// An inotify call failed because its user had reached a limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub process: Process,
    pub uid: u32,
    pub resource: Resource,
}
