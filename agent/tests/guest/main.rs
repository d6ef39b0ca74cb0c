//! End-to-end tests. They kill processes and trace the whole node, so they run only in a guest:
//! `cargo xtask guest FILTER`.

mod cgroup_v1;
mod daemon;
mod discovery;
mod forecast;
mod harness;
mod incident;
mod inotify;
mod journal;
mod kills;
mod loads;
mod parsers;
mod pods;
mod pressure;
mod runtime;
mod servers;
mod stalls;
mod trace;
mod updates;
