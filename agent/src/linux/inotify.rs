//! The node's limits on inotify.

use std::fs;

use model::inotify::Resource;

/// Reads the node's per-user limit on `resource`.
pub fn user_limit(resource: Resource) -> Option<u64> {
    let path = format!("/proc/sys/fs/inotify/max_user_{}", resource.name());
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
