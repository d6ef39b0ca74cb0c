//! The plain types and stored formats that sources, the engine and sinks share.
//!
//! Data flows in one direction. Sources read the kernel and the API server, and produce
//! [`Observation`]s. The engine turns observations into [`Event`]s, and into a [`Snapshot`] of its
//! state on demand. Sinks write those out. When the engine needs something from a source, it
//! returns a [`Request`].
//!
//! Events and counters belong to a [`Workload`], which is usually a container. Every table and
//! queue has a cap. A [`FairMap`] shares a cap among workloads, and whatever a cap drops is counted
//! as a [`Loss`].
//!
//! This crate is internal to nodescope. Its Rust interface may change in any release.

#![forbid(unsafe_code)]
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]
#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

#[macro_use]
mod named;

pub mod advice;
mod bucket;
pub mod cgroup_name;
pub mod chain;
pub mod change;
pub mod checkpoint;
pub mod config_map;
mod cpu;
pub mod delivery;
pub mod event;
mod eviction;
mod fair;
pub mod forecast;
pub mod format;
mod health;
mod holder;
pub mod inotify;
pub mod log;
mod memory;
pub mod observation;
mod process;
pub mod reader;
mod request;
pub mod resource;
mod runtime;
pub mod setting;
mod snapshot;
pub mod summary;
pub mod survey;
mod tally;
mod text;
mod time;
mod units;
pub mod words;
mod workload;

pub use self::{
    bucket::Bucket,
    cpu::CpuSample,
    event::Event,
    eviction::{EvictionThreshold, NodeEviction},
    fair::{Cap, FairMap, LossCounter},
    health::{HookKind, Loss, Losses, Probe, ProbeStatus, ProgramCost, WorkerStatus},
    holder::Holder,
    memory::*,
    observation::{Fact, Observation},
    process::{Process, ProcessSample},
    request::{EditQuery, Followed, Pace, PathQuery, READING_DELAY, Request, SiteSearch},
    runtime::{Runtime, RuntimeFigures, Space, Thrown, Traits},
    snapshot::*,
    tally::{BOUNDS_NS, Durations, Lags, LoadCounts, LoadResult},
    text::{Printable, end_of, start_of, table, text},
    time::{Moment, WallTime},
    units::{Bytes, CgroupId, Limit, TraceId},
    workload::*,
};
