//! What counters and traces belong to.

use std::{cmp::Ordering, collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

/// A container or, outside one, a pod, a systemd service or a cgroup.
///
/// Two are equal when their series have the same labels, so a container is the same workload
/// after a restart.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Workload {
    /// The path of its topmost cgroup.
    pub cgroup: String,
    pub container_id: Option<String>,
    #[serde(flatten)]
    pub names: Option<Names>,
    pub pod_uid: Option<String>,
    pub owner: Option<Owner>,
    /// What its pod's annotation calls its service.
    #[serde(skip)]
    pub service_name: Option<String>,
    /// Its pod has opted out.
    #[serde(skip)]
    pub is_ignored: bool,
}

/// What Kubernetes calls a pod, or a container in it.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Names {
    pub namespace: String,
    pub pod: String,
    pub container: Option<String>,
}

/// The Deployment, `StatefulSet` or the like that a pod belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

/// What only the API server knows of a pod.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodDetails {
    pub owner: Option<Owner>,
    pub service_name: Option<String>,
    /// Whether `spec.resources` limits the memory of the pod as a whole.
    pub has_pod_limit: bool,
    /// By volume name.
    pub config_maps: BTreeMap<String, ConfigMapVolume>,
    #[serde(rename = "wishes")]
    pub options: PodOptions,
    pub heap_profile_port: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigMapVolume {
    pub name: String,
    /// Each file's key, where the pod chooses them. Empty for every key under its own name.
    pub items: BTreeMap<String, String>,
}

/// What a pod's annotations ask of the probes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodOptions {
    pub ignore: bool,
    /// Globs for more config files.
    pub include: Vec<String>,
}

impl Workload {
    pub fn of_cgroup(path: &str) -> Self {
        Self { cgroup: path.into(), ..Self::default() }
    }

    /// Stands for cgroups whose path the agent never learned.
    pub fn unknown() -> Self {
        Self::of_cgroup("unknown")
    }

    /// Whether it stands for what a pod holds outside its named containers.
    pub fn is_pod(&self) -> bool {
        self.names.as_ref().is_some_and(|names| names.container.is_none())
    }

    /// Whether it is a container in a known pod, whose own name may still come.
    pub fn awaits_name(&self) -> bool {
        self.pod_uid.is_some() && self.names.is_none()
    }

    /// Its `service.name`. The root cgroup has none of its own.
    pub fn service(&self) -> Option<String> {
        if self.service_name.is_some() {
            return self.service_name.clone();
        }
        if let Some(names) = &self.names {
            return Some(self.owner.as_ref().map_or(&names.pod, |owner| &owner.name).clone());
        }
        if let Some(id) = &self.container_id {
            return Some(format!("container-{id:.12}"));
        }
        let path = self.cgroup.strip_prefix('/').filter(|path| !path.is_empty())?;
        let leaf = path.rsplit('/').next();
        let unit = leaf.filter(|name| name.ends_with(".service") || name.ends_with(".scope"));
        Some(unit.unwrap_or(path).to_owned())
    }

    fn labels(&self) -> Result<&Names, &str> {
        self.names.as_ref().ok_or(&self.cgroup)
    }
}

impl Ord for Workload {
    fn cmp(&self, other: &Self) -> Ordering {
        self.labels().cmp(&other.labels())
    }
}

impl PartialOrd for Workload {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Workload {
    fn eq(&self, other: &Self) -> bool {
        self.labels() == other.labels()
    }
}

impl Eq for Workload {}

/// Its names, or else its cgroup.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.labels() {
            Ok(names) => names.fmt(f),
            Err(cgroup) => f.write_str(cgroup),
        }
    }
}

impl Names {
    pub fn is_same_pod(&self, other: &Self) -> bool {
        (&self.namespace, &self.pod) == (&other.namespace, &other.pod)
    }
}

/// `namespace/pod/container`.
impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.pod)?;
        self.container.iter().try_for_each(|container| write!(f, "/{container}"))
    }
}
