//! What the engine wants done.

use super::CgroupId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// Read this cgroup's memory without waiting for its turn.
    SampleSoon(CgroupId),
}
