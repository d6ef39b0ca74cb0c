//! Debian packages, from the machine's own mirror.

use std::{
    path::{Path, PathBuf},
    sync::Once,
};

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::{step, tools};

/// Finds `program`, or the file at that absolute path, installing `package` if it is missing.
pub fn require(sh: &Shell, program: &str, package: &str) -> Result<PathBuf> {
    if tools::find(program).is_none() {
        step(&format!("install {package}"), || {
            refresh(sh).with_context(|| format!("{program} is missing"))?;
            Ok(apt(sh).args(["install", "-y", "--no-install-recommends", package]).run()?)
        })?;
    }
    tools::find(program).with_context(|| format!("{package} has no program named {program}"))
}

/// Unpacks packages into `folder` without installing them, so that no service starts.
pub fn unpack(sh: &Shell, packages: &[&str], folder: &Path) -> Result<()> {
    refresh(sh)?;
    let downloads = sh.create_temp_dir()?;
    let _downloads = sh.push_dir(downloads.path());
    cmd!(sh, "apt-get -q -o APT::Sandbox::User=root download {packages...}").run()?;
    for package in sh.read_dir(".")? {
        cmd!(sh, "dpkg-deb -x {package} {folder}").run()?;
    }
    Ok(())
}

/// The newest package whose name matches a regular expression.
pub fn newest(sh: &Shell, pattern: &str) -> Result<String> {
    refresh(sh)?;
    let found = cmd!(sh, "apt-cache search --names-only {pattern}").read()?;
    let numbers = |name: &&str| -> Vec<u64> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let name = found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers);
    Ok(name.with_context(|| format!("apt knows no package like {pattern}"))?.to_owned())
}

/// Updates the package lists, once: old versions leave the archive.
fn refresh(sh: &Shell) -> Result<()> {
    static ONCE: Once = Once::new();
    ensure!(
        tools::find("apt-get").is_some(),
        "the tests install what they need with apt-get, so run them on Debian 12 or 13"
    );
    // One unreachable third-party source must not stop the rest.
    ONCE.call_once(|| _ = apt(sh).arg("update").ignore_status().run());
    Ok(())
}

fn apt(sh: &Shell) -> Cmd<'_> {
    let launcher = if tools::is_root() { "env" } else { "sudo" };
    cmd!(sh, "{launcher} DEBIAN_FRONTEND=noninteractive apt-get -q")
}
