//! Network clients, and the TLS settings that sources, sinks and commands share.

pub mod agent;
pub mod kubernetes;
pub mod tls;
pub mod token;
