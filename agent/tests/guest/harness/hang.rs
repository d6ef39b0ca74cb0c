//! Makes reads of a file hang, with a fanotify permission event that is never answered.

use std::{
    ffi::CString,
    os::fd::{FromRawFd, OwnedFd},
};

/// Blocks every read of a file until it is dropped, like a virus scanner that has hung.
pub struct Hang(#[expect(dead_code, reason = "held for its drop")] OwnedFd);

impl Hang {
    pub fn on(path: &str) -> Self {
        let path = CString::new(path).unwrap();
        // SAFETY: the path is a valid string, and the descriptor is new and ours.
        unsafe {
            let group = libc::fanotify_init(libc::FAN_CLASS_CONTENT | libc::FAN_CLOEXEC, 0);
            let status = libc::fanotify_mark(
                group,
                libc::FAN_MARK_ADD,
                libc::FAN_ACCESS_PERM,
                libc::AT_FDCWD,
                path.as_ptr(),
            );
            assert_eq!(status, 0);
            Self(OwnedFd::from_raw_fd(group))
        }
    }
}
