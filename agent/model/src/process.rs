//! A process, as a source saw it. Recordings hold these.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::CgroupId;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// `None` for a process outside the agent's PID namespace.
    pub pid: Option<u32>,
    /// The thread concerned. Good for telling threads apart, and for nothing else.
    pub thread: u32,
    pub comm: String,
    /// The base name of its executable, where that is known and differs from `comm`.
    pub executable: Option<String>,
    /// `None` outside what the agent watches.
    pub cgroup: Option<CgroupId>,
}
