//! Cgroups: where they are mounted, which exist, and what their memory files say.

mod cpu;
mod files;
mod keyed;
mod memory;
mod mounts;
mod sampler;
mod tree;

pub use self::{cpu::count as count_cpus, mounts::Mounts, sampler::Sampler, tree::Tree};
