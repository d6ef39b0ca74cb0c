//! The Linux interfaces that several sources use: the clock, `/proc`, mounts, cgroups and ELF
//! files.
//!
//! Nothing here starts a worker or depends on a probe.

pub mod binary;
pub mod boot;
pub mod cgroup;
pub mod clock;
pub mod cpus;
pub mod inotify;
pub mod mounts;
pub mod pagemap;
#[allow(unsafe_code)]
pub mod perf;
#[allow(unsafe_code)]
pub mod privileges;
pub mod process_memory;
pub mod processes;
#[allow(unsafe_code)]
pub mod users;

use std::{
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
};

/// Opens for reading the very file that an `O_PATH` descriptor refers to. It never waits for a lease.
pub fn reopen(handle: &File) -> io::Result<File> {
    let path = format!("/proc/self/fd/{}", handle.as_raw_fd());
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}
