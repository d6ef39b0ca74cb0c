//! All the writing: metrics, spans, lines and recordings.

pub mod digest;
pub mod http;
pub mod journal;
pub mod lines;
pub mod log;
pub mod otlp;
pub mod phrases;
pub mod pod_events;
pub mod profiles;
mod prometheus;
pub mod recording;
pub mod story;
pub mod terminal;
pub mod top;
