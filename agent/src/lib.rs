//! nodescope tells which container is about to be OOM-killed and why the last one was, and
//! whether a config change reached each process.
//!
//! Data flows one way: `source` reads, `engine` decides, `sink` writes. They share the types in
//! `model` and know nothing of one another; `cli` wires them together. The product's interface
//! is its commands, events and metrics, so this library exports only the entry point.

#![deny(unsafe_code)]

#[allow(unsafe_code)]
mod allocator;
mod cli;
#[cfg(test)]
#[path = "../tests/common/mod.rs"]
mod common;
mod net;
#[cfg(test)]
mod reference;
mod sink;
mod source;
mod worker;

pub use cli::main;
