//! Reads the journal, and puts events into words for people.
//!
//! This crate is internal to nodescope. Its Rust interface may change in any release.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

pub mod config;
pub mod digest;
pub mod journal;
pub mod page;
pub mod phrases;
pub mod pprof;
pub mod privacy;
pub mod query;
pub mod sites;
pub mod story;
mod target;
pub mod terminal;
pub mod top;
pub mod verdict;
pub mod verify;
