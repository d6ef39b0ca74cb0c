//! Names the build for `--version`.

use std::{env, process::Command};

fn git(args: &[&str]) -> Option<String> {
    let output =
        Command::new("git").args(args).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().into())
}

fn commit() -> Option<String> {
    let commit = git(&["describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"])?;
    println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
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
        // Or every commit would have the tests compiled again.
        Err(_) if variable("PROFILE") == "debug" => "debug build".into(),
        Err(_) => commit().unwrap_or_else(|| "unknown commit".into()),
    };
    let (version, target) = (variable("CARGO_PKG_VERSION"), variable("TARGET"));
    println!("cargo::rustc-env=NODESCOPE_VERSION={version} ({commit}, {target})");
}
