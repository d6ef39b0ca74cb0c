//! A read lease on a probed file.
//!
//! A process that opens the file for writing waits until the lease is dropped, and the agent gets
//! SIGIO. The probes can therefore be detached before the first byte is written.

use std::{fs::File, io, os::fd::AsRawFd};

use crate::source::process::{CodeFile, FileId, status};

pub struct Lease {
    opened: File,
    pub file: CodeFile,
    /// The file's id when the lease was taken.
    identity: FileId,
}

impl Lease {
    /// Fails while anyone has the file open for writing. Another user's file needs `CAP_LEASE`.
    pub fn take(file: &CodeFile) -> io::Result<Self> {
        let opened = file.open()?;
        // SAFETY: the command takes only a number.
        if unsafe { libc::fcntl(opened.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) } == -1 {
            return Err(io::Error::last_os_error());
        }
        let identity = FileId::of(&opened).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(Self { opened, file: file.clone(), identity })
    }

    /// Whether a writer is waiting.
    pub fn is_broken(&self) -> bool {
        // SAFETY: the command takes no argument.
        unsafe { libc::fcntl(self.opened.as_raw_fd(), libc::F_GETLEASE) != libc::F_RDLCK }
    }

    /// Whether the file has been deleted or otherwise altered. This reads only cached attributes.
    pub fn has_changed(&self) -> bool {
        let is_deleted = status(&self.opened).is_none_or(|now| now.stx_nlink == 0);
        is_deleted || FileId::of(&self.opened) != Some(self.identity)
    }
}
