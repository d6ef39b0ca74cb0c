//! A process, as a source saw it. Recordings store this type.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::CgroupId;

/// The process that an observation is about.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// `None` for a process outside the agent's PID namespace.
    pub pid: Option<u32>,
    /// Distinguishes the thread from the process's other threads. Do not use it as a thread id.
    pub thread: u32,
    /// The name of the main thread, which the kernel truncates to 15 bytes.
    pub comm: String,
    /// The base name of the executable, if that is known and differs from `comm`.
    pub executable: Option<String>,
    /// `None` for a process outside the cgroups that the agent watches.
    pub cgroup: Option<CgroupId>,
}
