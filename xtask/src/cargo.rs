//! Building with cargo, and finding what it built.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

/// The executables of one build, by target name.
pub struct Built(BTreeMap<String, PathBuf>);

impl Built {
    pub fn get(&self, name: &str) -> Result<PathBuf> {
        self.0.get(name).cloned().with_context(|| format!("cargo built no executable named {name}"))
    }
}

/// Runs `cargo build` on the agent's package.
pub fn build(sh: &Shell, args: &[&str]) -> Result<Built> {
    run(sh, "build", args)
}

/// The agent with no need of a C library. Only the last step differs from a usual build.
pub fn build_static(sh: &Shell, profile: &str) -> Result<PathBuf> {
    let args = ["--profile", profile, "--bin", "nodescope", "--", "-Ctarget-feature=+crt-static"];
    let built = run(sh, "rustc", &args)?.get("nodescope")?;
    // The next usual build takes that path back.
    let copy = built.with_file_name("nodescope-static");
    sh.copy_file(built, &copy)?;
    Ok(copy)
}

fn run(sh: &Shell, verb: &str, args: &[&str]) -> Result<Built> {
    let format = "--message-format=json-render-diagnostics";
    let messages =
        cmd!(sh, "cargo {verb} --locked --package nodescope {format} {args...}").read()?;
    let executables = messages.lines().filter_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let name = message["target"]["name"].as_str()?;
        Some((name.to_owned(), message["executable"].as_str()?.into()))
    });
    Ok(Built(executables.collect()))
}
