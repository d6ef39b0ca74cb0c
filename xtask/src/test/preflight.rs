//! Finds, before any work starts, what the machine lacks and xtask cannot install.

use std::{collections::BTreeSet, env::consts::ARCH};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use crate::tools;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    RustLinters,
    /// Installing Debian packages.
    Apt,
    /// Installing conda-forge packages.
    Micromamba,
    Go,
    /// Guests run the machine's own programs on an x86-64 kernel.
    X86_64,
}

/// Fails with one message that lists everything that is missing.
pub fn ensure(sh: &Shell, needs: &[Need]) -> Result<()> {
    let has = |program| tools::find(program).is_some();
    let mut problems = Vec::new();
    for need in needs.iter().collect::<BTreeSet<_>>() {
        match need {
            Need::RustLinters => {
                for (command, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
                    let version = cmd!(sh, "cargo {command} --version").quiet().ignore_stderr();
                    if version.read().is_err() {
                        problems
                            .push(format!("{component}: run `rustup component add {component}`"));
                    }
                }
            }
            Need::Apt if !has("apt-get") => {
                problems.push("apt-get: use Debian 12 or 13, or a container of it".into());
            }
            Need::Apt if !tools::is_root() && !has("sudo") => {
                problems.push("sudo, to install packages: install it, or run this as root".into());
            }
            Need::Micromamba if !has("micromamba") => {
                problems.push("micromamba, to install Helm and cargo-deny: put it on PATH".into());
            }
            Need::Go if !has("go") && !has("micromamba") => {
                problems
                    .push("Go 1.21 or later: put it on PATH, or micromamba to install it".into());
            }
            Need::X86_64 if ARCH != "x86_64" => {
                problems.push(format!("an x86-64 CPU, for the guests: this machine is {ARCH}"));
            }
            Need::Apt | Need::Micromamba | Need::Go | Need::X86_64 => {}
        }
    }
    ensure!(
        problems.is_empty(),
        "this machine lacks what xtask cannot install:\n  - {}\n\
         `cargo xtask check` needs only Rust, and `cargo xtask test JOB...` only what those jobs use",
        problems.join("\n  - ")
    );
    Ok(())
}
