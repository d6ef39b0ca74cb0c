//! `cargo xtask run` builds the agent and runs it as root.

use std::{os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use xshell::Shell;

use crate::{cargo, tools};

#[derive(clap::Args)]
pub struct Args {
    /// Flags for `nodescope run`
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<String>,
}

pub fn run(sh: &Shell, args: Args) -> Result<()> {
    let agent = cargo::build(sh, &["--release"])?.get("nodescope")?;
    let mut command = Command::new(&agent);
    if !tools::is_root() {
        // sudo would drop the variables that configure the agent.
        let settings: Vec<_> = std::env::vars_os()
            .filter_map(|(name, _)| name.into_string().ok())
            .filter(|name| name.starts_with("NODESCOPE_") || name.starts_with("OTEL_"))
            .collect();
        command = Command::new("sudo");
        if !settings.is_empty() {
            command.arg(format!("--preserve-env={}", settings.join(",")));
        }
        command.arg(&agent);
    }

    // `exec` returns only if it fails.
    let error = command.arg("run").args(args.flags).exec();
    Err(error).with_context(|| format!("cannot start {}", command.get_program().display()))
}
