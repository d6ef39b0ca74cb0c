//! nodescope warns of OOM kills and explains them, and tracks whether a config change reached each
//! process.
//!
//! Data flows one way: `source` reads, the `engine` crate decides, and `sink` writes. They share the
//! types of the `model` crate and do not depend on each other. `daemon` connects them, and `cli`
//! turns flags into a daemon or a report.
//!
//! The product's interface is its commands, events and metrics, so this library exports only the
//! entry point.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod allocator;
mod cli;
#[cfg(test)]
#[path = "../tests/common/mod.rs"]
mod common;
mod daemon;
mod linux;
mod net;
#[cfg(test)]
mod reference;
mod sink;
mod source;
mod streak;
mod worker;

pub use cli::main;
