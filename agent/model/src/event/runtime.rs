//! The events about language runtimes, and about the probes in their binaries.

use serde::{Deserialize, Serialize};

use crate::Bytes;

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
