//! What a guest on arm64 needs, since it cannot run the host's programs.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    cargo,
    debian::{self, Archive},
    guest::quote,
    tools,
    workloads::SOURCES,
};

const TARGET: &str = "aarch64-unknown-linux-gnu";

const PACKAGES: &str = "busybox-static dash coreutils grep mount util-linux libc6 libgcc-s1 libselinux1 libpcre2-8-0 libacl1 libattr1 libgmp10 libmount1 libblkid1 libsmartcols1";

pub fn is_for(kernel: &str) -> bool {
    kernel.ends_with("-arm64")
}

/// The guest's files.
pub fn root(sh: &Shell) -> Result<PathBuf> {
    tools::cached(sh, "arm64-root", |folder| {
        Archive::of(sh, "bookworm", "arm64")?.unpack(
            sh,
            &Vec::from_iter(PACKAGES.split(' ')),
            folder,
        )?;
        ["proc", "sys", "dev", "run", "tmp"]
            .iter()
            .try_for_each(|name| sh.create_dir(folder.join(name)).map(drop))?;
        Ok(())
    })
}

/// Builds what the tests run, puts it among those files, and tells a guest's shell where each is.
pub fn prelude(sh: &Shell) -> Result<String> {
    let linker = debian::require(sh, "aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu")?;
    debian::require(sh, "/usr/aarch64-linux-gnu/include/stdio.h", "libc6-dev-arm64-cross")?;
    cmd!(sh, "rustup target add {TARGET}").run()?;
    let _linker = sh.push_env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", linker);
    let built =
        cargo::build(sh, &["--target", TARGET, "--bins", "--example", "actor", "--test", "guest"])?;
    let (folder, go) = (sh.create_dir(root(sh)?.join("opt"))?, tools::go(sh)?);
    for (name, package) in
        [("new", "./minimal"), ("parsers", "./parsers"), ("service", "./service")]
    {
        let build = cmd!(
            sh,
            "{go} -C {SOURCES}/go build -buildvcs=false '-ldflags=-s -w' -o {folder}/{name} {package}"
        );
        build.envs([("GOARCH", "arm64"), ("CGO_ENABLED", "0")]).run()?;
    }
    let mut prelude = "export WORKLOADS=/opt\n".to_owned();
    for (variable, name) in [("NODESCOPE", "nodescope"), ("ACTOR", "actor"), ("TESTS", "guest")] {
        sh.copy_file(built.get(name)?, folder.join(name))?;
        prelude += &format!("export {variable}={}\n", quote(format!("/opt/{name}")));
    }
    Ok(prelude)
}
