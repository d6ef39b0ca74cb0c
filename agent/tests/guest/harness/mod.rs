//! What the tests in a guest share: a running agent, and cgroups to run things in.

mod agent;
mod cgroup;
#[path = "../../common/mod.rs"]
mod common;
mod hang;
mod image;
mod kubelet;
mod metrics;
mod parser;

use std::{env, fs, path::Path, process::Command};

pub use self::{
    agent::Agent, cgroup::Cgroup, common::*, hang::Hang, image::*, kubelet::*, parser::*,
};

/// Comes before every agent and every cgroup.
pub fn assert_in_guest() {
    let boot = fs::read_to_string("/proc/cmdline").unwrap();
    assert!(
        boot.contains("nodescope.guest"),
        "these tests run only in a guest: use `cargo xtask guest`"
    );
}

/// The kind of hook under test.
pub fn hooks() -> String {
    env::var("TEST_HOOKS").unwrap_or_else(|_| "auto".into())
}

/// A file of this many MiB, none of it in the page cache.
pub fn cold_file(path: &str, mib: u64) {
    shell(&format!("dd if=/dev/zero of={path} bs=1M count={mib} oflag=direct status=none"));
}
