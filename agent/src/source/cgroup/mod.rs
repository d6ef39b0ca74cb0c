//! Cgroups: where they are mounted, which exist, and what their memory files say.

mod files;
mod mounts;
mod sampler;
mod tree;

pub use self::{mounts::Mounts, sampler::Sampler, tree::Tree};
