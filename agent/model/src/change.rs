//! What sources say of the versions of config files. These are part of a recording.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Moment, Process, WallTime};

/// A name in a directory, or a volume. It is the same in every mount namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place(pub u64);

/// What a place holds for a time. It comes from inodes and names, never from content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version(pub u64);

/// What a load opened.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub place: Place,
    pub version: Version,
    /// The [`Key::id`] within a volume; 0 outside one.
    pub key: u64,
    /// It was reached through a mount of itself, as with `subPath`.
    pub pinned: bool,
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub time: Moment,
    pub place: Place,
    pub version: Option<Version>,
    pub how: How,
    pub pid: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum How {
    /// A new volume was filled.
    Populated,
    Swapped,
    Replaced,
    Written,
    /// Written, and left empty.
    Emptied,
}

/// A look into a volume.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub place: Place,
    /// The time of the change or load that called for it.
    pub prompted: Moment,
    /// On the node, if that could be found; else within its file system.
    pub path: String,
    /// `None` when it could not be opened.
    pub version: Option<Version>,
    pub keys: Vec<Key>,
    /// It has more keys than can be followed, so nobody can be called stale for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_too_large: bool,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Key {
    pub name: String,
    pub id: u64,
    /// A serial number, which is the same whenever the key has the same content. `None` when the
    /// file was not opened.
    pub edition: Option<u32>,
}

/// What the path of a volume, `pods/UID/volumes/kubernetes.io~KIND/NAME`, says.
#[derive(Clone, Copy)]
pub struct VolumePath<'a> {
    pub pod_uid: Option<&'a str>,
    pub kind: &'a str,
    pub name: &'a str,
}

impl<'a> VolumePath<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let mut parts = path.rsplit('/');
        let (name, kind) = (parts.next()?, parts.next()?.strip_prefix("kubernetes.io~")?);
        Some(Self { pod_uid: parts.nth(1), kind, name })
    }
}

/// The change to a `ConfigMap` that made it what a volume now holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub uid: String,
    pub resource_version: String,
    /// To the second, by the API server's clock.
    pub time: Option<WallTime>,
}

/// A `subPath` mount in a container that was there before the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SubPath {
    pub process: Process,
    pub path: String,
    pub identity: Identity,
    /// kubelet has already removed what it shows.
    pub dead: bool,
}
