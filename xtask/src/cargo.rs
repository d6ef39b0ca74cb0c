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
    let format = "--message-format=json-render-diagnostics";
    let messages =
        cmd!(sh, "cargo build --locked --package nodescope {format} {args...}").read()?;
    let executables = messages.lines().filter_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let name = message["target"]["name"].as_str()?;
        Some((name.to_owned(), message["executable"].as_str()?.into()))
    });
    Ok(Built(executables.collect()))
}
