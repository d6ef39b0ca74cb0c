//! Where the cgroup trees are mounted, and which cgroups exist.

mod mounts;
mod tree;

use std::io;

use rustix::io::Errno;

pub use self::{
    mounts::{Mounts, under},
    tree::Tree,
};

/// Returns whether an error means that the cgroup was just removed, or has no memory controller.
pub fn is_not_found(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NODEV))
}
