//! Connections that sources and sinks share. Nothing here knows what is sent over them.

pub mod kubernetes;
pub mod tls;
pub mod token;
