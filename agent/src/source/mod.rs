//! All the reading: the kernel's probes, cgroup files, `/proc`, and recordings.

pub mod cgroup;
pub mod clock;
pub mod journal;
#[allow(unsafe_code)]
pub mod kernel;
mod live;
mod node;
mod processes;
pub mod recording;

pub use live::Live;
