//! A mount of one file that only the agent has.
//!
//! An open file or a uprobe makes `umount` fail for the mount that it was reached through. A private
//! copy of that mount does not. It does keep the file system alive, so it must be let go of when
//! the workload has let go of the file.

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

/// `process` is any in the mount namespace that `file` was reached in. Unless that namespace is the
/// agent's own, this takes `CAP_SYS_CHROOT` as well as `CAP_SYS_ADMIN`.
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
    // The kernel copies only mounts of the caller's namespace, so a throwaway thread enters it.
    let enter_and_copy = || {
        let namespace = File::open(&namespace)?;
        // SAFETY: only unsharing the descriptor table could invalidate anything, and this keeps it.
        unsafe { unshare_unsafe(UnshareFlags::FS) }?;
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
        copy()
    };
    thread::scope(|scope| scope.spawn(enter_and_copy).join())
        .map_err(|_| io::Error::other("copying a mount panicked"))?
}
