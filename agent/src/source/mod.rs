//! All the reading: the kernel's probes, cgroup files, `/proc`, and recordings.

mod binary;
pub mod cgroup;
pub mod clock;
pub mod heap;
pub mod journal;
#[allow(unsafe_code)]
pub mod kernel;
mod live;
mod node;
pub mod parsers;
pub mod processes;
pub mod recording;

pub use live::Live;
