//! All the writing: metrics, spans, lines and recordings.

pub mod http;
pub mod journal;
pub mod lines;
pub mod log;
pub mod otlp;

pub mod pod_events;

mod prometheus;
pub mod recording;
