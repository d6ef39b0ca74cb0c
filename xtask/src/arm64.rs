//! Builds the root file system of an arm64 guest, which cannot run the host's programs.

use std::{fmt::Write, path::PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    architecture::Architecture, cargo, debian::Archive, guest::quote, tools, workloads::SOURCES,
};

const PACKAGES: &str = "busybox-static dash coreutils grep mount util-linux libc6 libgcc-s1 libselinux1 libpcre2-8-0 libacl1 libattr1 libgmp10 libmount1 libblkid1 libsmartcols1";

pub fn is_for(kernel: &str) -> bool {
    kernel.ends_with("-arm64")
}

/// Returns the guest's root directory, and unpacks the Debian packages into it on first use.
pub fn root(sh: &Shell) -> Result<PathBuf> {
    tools::cached(sh, "arm64-root", |directory| {
        let packages: Vec<_> = PACKAGES.split(' ').collect();
        Archive::of(sh, "bookworm", "arm64")?.unpack(sh, &packages, directory)?;
        for name in ["proc", "sys", "dev", "run", "tmp"] {
            sh.create_dir(directory.join(name))?;
        }
        Ok(())
    })
}

/// Builds the tests and their workloads into the guest's root. Returns shell commands that export
/// their paths.
pub fn prelude(sh: &Shell) -> Result<String> {
    let (variable, linker) = Architecture::Arm64.install_cross_tools(sh)?;
    let _env = sh.push_env(variable, linker);
    let target = Architecture::Arm64.target();
    let built = cargo::build(
        sh,
        &["--target", &target, "--bins", "--example", "actor", "--test", "guest"],
    )?;

    let directory = sh.create_dir(root(sh)?.join("opt"))?;
    let go = tools::go(sh)?;
    for (name, package) in
        [("new", "./minimal"), ("parsers", "./parsers"), ("service", "./service")]
    {
        let go_build = cmd!(
            sh,
            "{go} -C {SOURCES}/go build -buildvcs=false '-ldflags=-s -w' -o {directory}/{name} {package}"
        );
        go_build.envs([("GOARCH", "arm64"), ("CGO_ENABLED", "0")]).run()?;
    }

    let mut prelude = "export WORKLOADS=/opt\n".to_owned();
    for (variable, name) in [("NODESCOPE", "nodescope"), ("ACTOR", "actor"), ("TESTS", "guest")] {
        sh.copy_file(built.get(name)?, directory.join(name))?;
        writeln!(prelude, "export {variable}={}", quote(format!("/opt/{name}")))?;
    }
    Ok(prelude)
}
