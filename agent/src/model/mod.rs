//! The plain types that sources, the engine and sinks share.

mod cpu;
pub mod event;
pub mod format;
mod health;
mod memory;
pub mod observation;
mod request;
mod snapshot;
mod tally;
mod text;
mod time;
mod units;
mod workload;

pub use self::{
    cpu::CpuSample,
    event::Event,
    health::{HookKind, Loss, Losses, ProbeStatus},
    memory::*,
    observation::{Fact, Observation},
    request::{Pace, Request},
    snapshot::*,
    tally::{Durations, LoadCounts, LoadResult},
    text::{Printable, text},
    time::{Moment, WallTime},
    units::{Bytes, CgroupId, Limit, TraceId},
    workload::Workload,
};
