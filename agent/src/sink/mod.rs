//! All the writing: metrics, spans, lines and recordings.

pub mod http;
pub mod journal;
pub mod lines;
pub mod otlp;
mod prometheus;
pub mod recording;
pub mod story;
pub mod terminal;
