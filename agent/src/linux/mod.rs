//! What several sources need of Linux: its clock, `/proc`, mounts, cgroups and ELF files.
//!
//! Nothing here starts a worker or knows a probe.

pub mod binary;
pub mod cgroup;
pub mod clock;
pub mod cpus;
pub mod inotify;
pub mod mounts;
#[allow(unsafe_code)]
pub mod privileges;
pub mod processes;
#[allow(unsafe_code)]
pub mod users;
