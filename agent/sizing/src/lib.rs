//! Says what a container needs, from the summaries of one node or of many. `docs/internals/memory-methods.md` explains
//! the rules to operators.
//!
//! A [`Container`] gathers the summaries of one subject. Its `record` adds them up, `rule` turns that into a
//! [`Recommendation`] with the settings from `heap`, and `evidence` says why. `revisions` compares releases.
//!
//! This crate is internal to nodescope. Its Rust interface may change in any release.

#![forbid(unsafe_code)]
#![deny(clippy::disallowed_methods, clippy::disallowed_types)]
#![allow(missing_docs, reason = "an internal crate documents only what a name does not say")]

mod container;
mod evidence;
mod heap;
mod record;
mod report;
mod revisions;
mod rule;
#[cfg(test)]
mod tests;

pub use self::{
    container::Container,
    heap::Change,
    report::{Report, quantity},
    revisions::{Comparison, Revision},
    rule::{Finding, Recommendation, Size},
};
