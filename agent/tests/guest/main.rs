//! End-to-end tests. They kill processes and trace the whole node, so they run only in a guest:
//! `cargo xtask guest FILTER`.

mod cgroup_v1;
mod daemon;
mod harness;
mod kills;
mod loads;
mod servers;
mod stalls;
mod trace;
