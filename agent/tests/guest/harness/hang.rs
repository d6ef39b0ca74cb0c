use std::{
    ffi::CString,
    os::fd::{FromRawFd, OwnedFd},
};

/// Makes every read of a file wait until this is dropped, as a virus scanner that has hung does.
pub struct Hang(#[expect(dead_code, reason = "held for its drop")] OwnedFd);

impl Hang {
    pub fn on(path: &str) -> Self {
        let path = CString::new(path).unwrap();
        // SAFETY: the path is a valid string, and the descriptor is new and ours.
        unsafe {
            let group = libc::fanotify_init(libc::FAN_CLASS_CONTENT | libc::FAN_CLOEXEC, 0);
            let add = libc::FAN_MARK_ADD;
            let reads = libc::FAN_ACCESS_PERM;
            assert_eq!(libc::fanotify_mark(group, add, reads, libc::AT_FDCWD, path.as_ptr()), 0);
            Self(OwnedFd::from_raw_fd(group))
        }
    }
}
