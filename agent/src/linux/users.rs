//! Finds the user whose per-user limits apply to a process.

use std::{
    fs,
    fs::File,
    os::fd::{AsRawFd, FromRawFd},
};

/// Returns the process's effective user or, inside a user namespace, the creator of the outermost
/// namespace.
pub fn charged_user(pid: u32) -> Option<u32> {
    let mut user = effective_user(pid)?;
    // A kernel without user namespaces has no such file.
    let Ok(mut namespace) = File::open(format!("/proc/{pid}/ns/user")) else { return Some(user) };
    while let Some(parent) = parent_of(&namespace) {
        user = owner_of(&namespace)?;
        namespace = parent;
    }
    Some(user)
}

fn effective_user(pid: u32) -> Option<u32> {
    // The process's name is in this file too, and need not be UTF-8.
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    // The line lists the real, effective, saved and file system ids.
    let (_, ids) = status.split_once("\nUid:")?;
    ids.split_whitespace().nth(1)?.parse().ok()
}

/// Opens the parent of a user namespace. Returns `None` for the agent's own namespace.
fn parent_of(namespace: &File) -> Option<File> {
    // SAFETY: this request takes no argument.
    let parent = unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_PARENT) };
    if parent < 0 {
        return None;
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Some(unsafe { File::from_raw_fd(parent) })
}

fn owner_of(namespace: &File) -> Option<u32> {
    let mut owner: libc::uid_t = 0;
    // SAFETY: this request writes one `uid_t`.
    let result =
        unsafe { libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_OWNER_UID, &raw mut owner) };
    if result == 0 { Some(owner) } else { None }
}
