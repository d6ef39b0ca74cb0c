//! Sets `NODESCOPE_VERSION`, the text that `--version` prints.

use std::{env, process::Command};

/// Runs git, and returns its output if it succeeds.
fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    if !output.status.success() {
        return None;
    }
    let text = String::from_utf8(output.stdout).ok()?;
    Some(text.trim().into())
}

/// Returns the current commit, and tells Cargo to run this script again when that may have changed.
fn commit() -> Option<String> {
    let commit = git(&["describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"])?;
    let head_log = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
    println!("cargo::rerun-if-changed={head_log}");
    for sources in ["src", "engine", "model", "report"] {
        println!("cargo::rerun-if-changed={sources}");
    }
    Some(commit)
}

fn main() {
    println!("cargo::rerun-if-env-changed=NODESCOPE_COMMIT");
    let variable = |name| env::var(name).unwrap_or_default();
    let commit = match env::var("NODESCOPE_COMMIT") {
        Ok(given) => given,
        // If a debug build named its commit, every commit would recompile the tests.
        Err(_) if variable("PROFILE") == "debug" => "debug build".into(),
        Err(_) => commit().unwrap_or_else(|| "unknown commit".into()),
    };
    let version = variable("CARGO_PKG_VERSION");
    let target = variable("TARGET");
    println!("cargo::rustc-env=NODESCOPE_VERSION={version} ({commit}, {target})");
}
