//! What counters and traces belong to.

use serde::Serialize;

/// A container or, outside one, a systemd service or a cgroup.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
pub struct Workload {
    /// The path of its topmost cgroup.
    pub cgroup: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_id: Option<String>,
}

impl Workload {
    /// Stands for cgroups whose path the agent never learned.
    pub fn unknown() -> Self {
        Self { cgroup: "unknown".into(), container_id: None }
    }

    /// Its `service.name`. The root cgroup has none of its own.
    pub fn service(&self) -> Option<String> {
        if let Some(id) = &self.container_id {
            return Some(format!("container-{id:.12}"));
        }
        let path = self.cgroup.strip_prefix('/').filter(|path| !path.is_empty())?;
        let unit = path
            .rsplit('/')
            .next()
            .filter(|name| name.ends_with(".service") || name.ends_with(".scope"));
        Some(unit.unwrap_or(path).to_owned())
    }
}
