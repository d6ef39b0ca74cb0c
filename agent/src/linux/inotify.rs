//! The node's limits on inotify.

use std::fs;

use model::inotify::Resource;

/// How many the node allows each user.
pub fn user_limit(resource: Resource) -> Option<u64> {
    let path = format!("/proc/sys/fs/inotify/max_user_{}", resource.name());
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
