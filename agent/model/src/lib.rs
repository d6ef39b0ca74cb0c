//! The plain types and stored formats that sources, the engine and sinks share.
//!
//! This crate is internal to nodescope. Its Rust interface may change in any release.

#![forbid(unsafe_code)]
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]
#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

#[macro_use]
mod named;

mod bucket;
pub mod cgroup_name;
pub mod change;
mod cpu;
pub mod diagnosis;
pub mod event;
mod fair;
pub mod format;
mod health;
mod holder;
pub mod inotify;
mod memory;
pub mod observation;
mod process;
mod request;
mod snapshot;
mod tally;
mod text;
mod time;
mod units;
mod workload;

pub use self::{
    bucket::Bucket,
    cpu::CpuSample,
    event::Event,
    fair::FairMap,
    health::{HookKind, Loss, Losses, Probe, ProbeStatus, ProgramCost, WorkerStatus},
    holder::Holder,
    memory::*,
    observation::{Fact, Observation},
    process::Process,
    request::{EditQuery, Followed, Pace, Request},
    snapshot::*,
    tally::{BOUNDS_NS, Durations, Lags, LoadCounts, LoadResult},
    text::{Printable, text},
    time::{Moment, WallTime},
    units::{Bytes, CgroupId, Limit, TraceId},
    workload::*,
};
