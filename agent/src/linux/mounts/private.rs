//! Creates a detached mount of one file, which only the agent can see.
//!
//! An open file or a uprobe makes `umount` fail for the mount that it was reached through. Using a
//! private copy of that mount avoids this. The copy still keeps the file system alive, so it must
//! be closed when the workload no longer uses the file.

use std::{
    fs,
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    thread,
};

use rustix::{
    mount::{OpenTreeFlags, open_tree},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe},
};

/// Clones the mount of `file`.
///
/// `process` is any process in the mount namespace where `file` was opened. Unless that is the
/// agent's own namespace, this needs `CAP_SYS_CHROOT` as well as `CAP_SYS_ADMIN`.
pub fn private_mount(file: BorrowedFd<'_>, process: &str) -> io::Result<OwnedFd> {
    let copy = || {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_EMPTY_PATH;
        Ok(open_tree(file, "", flags)?)
    };
    let namespace = format!("/proc/{process}/ns/mnt");
    if fs::read_link(&namespace)? == fs::read_link("/proc/self/ns/mnt")? {
        return copy();
    }
    // The kernel copies only mounts of the caller's namespace, so a temporary thread enters it.
    let enter_and_copy = || {
        let namespace = File::open(&namespace)?;
        // SAFETY: only unsharing the descriptor table could invalidate anything, and `FS` does not.
        unsafe { unshare_unsafe(UnshareFlags::FS) }?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        copy()
    };
    thread::scope(|scope| scope.spawn(enter_and_copy).join())
        .map_err(|_| io::Error::other("copying a mount panicked"))?
}
