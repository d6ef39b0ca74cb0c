//! All the reading: the kernel's probes, cgroup files, `/proc`, and recordings.

pub mod agent;
mod binary;
pub mod cgroup;
pub mod clock;
pub mod heap;
mod inotify;

#[allow(unsafe_code)]
pub mod kernel;
pub mod kubernetes;
pub mod live;
mod mounts;
mod node;
pub mod parsers;
pub mod processes;
pub mod recording;
#[allow(unsafe_code)]
mod users;
pub mod volumes;
