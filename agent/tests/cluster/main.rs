//! Tests of the chart on a real kubelet, with Jaeger and Prometheus. `cargo xtask cluster` runs
//! them.
//!
//! A pod takes long to start in a guest, so the tests share what they can, and run in the order
//! of their modules' names.

#![expect(clippy::float_cmp, reason = "metrics are floats, but counts and sizes in them are exact")]

mod asking;
#[path = "../common/mod.rs"]
mod common;
mod config;
mod gate;
mod harness;
mod kills;
mod monitoring;
mod neighbours;
mod paging;
mod plugin;
mod pressure;
mod quiet;
mod restarts;
mod servers;
mod sizing;
mod tutorial;
mod user;
