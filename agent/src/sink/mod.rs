//! All the writing: metrics, spans, lines and recordings.

pub mod http;
pub mod lines;
pub mod otlp;
mod prometheus;
pub mod recording;
pub mod terminal;
