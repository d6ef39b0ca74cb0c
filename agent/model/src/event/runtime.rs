//! The events about language runtimes, and about the probes in their binaries.

use serde::{Deserialize, Serialize};

use crate::Bytes;

/// The settings of a Go process do not fit the limits of its cgroup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuntimeAdvice {
    pub pid: u32,
    pub comm: String,
    pub go_version: String,
    pub rule: Rule,
    /// What was found and which value to set, in words for an operator.
    pub suggestion: String,
}

/// The check that a Go process failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    GomemlimitUnset,
    GomemlimitAboveLimit,
    GomaxprocsAboveQuota,
}

/// A heap profile was saved for the OOM warning that has the same trace id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapProfile {
    /// The file that holds the profile.
    pub path: String,
    /// The size of that file.
    pub bytes: Bytes,
}

/// The probes on a function fired too often, and were detached for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeDetached {
    /// The binary that contains the function.
    pub path: String,
    pub function: String,
    pub hits_per_second: u64,
}
