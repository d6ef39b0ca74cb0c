//! `cargo xtask dist` builds a release tarball that can be unpacked over `/usr/local`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{architecture::Architecture, cargo, root, tools};

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/nodescope"),
    ("zsh", "share/zsh/site-functions/_nodescope"),
    ("fish", "share/fish/vendor_completions.d/nodescope.fish"),
];

pub fn run(sh: &Shell) -> Result<()> {
    let agent = cargo::build_static(sh, "release")?;
    let out = root().join("target/dist");
    sh.remove_path(&out)?;
    let archive = tarball(sh, Architecture::HOST, &agent, &agent, &out)?;
    let checksum = tools::checksum_line(sh, &archive)?;
    sh.write_file(archive.with_added_extension("sha256"), checksum)?;
    println!("{}", archive.display());
    Ok(())
}

/// Packs `binary` into `out`. The manual comes from `agent`, which must run on this machine.
pub fn tarball(
    sh: &Shell,
    architecture: Architecture,
    binary: &Path,
    agent: &Path,
    out: &Path,
) -> Result<PathBuf> {
    let name = format!("nodescope-{}-{}-linux", env!("CARGO_PKG_VERSION"), architecture.machine());
    let top = out.join(&name);
    let directory = |path: &str| sh.create_dir(top.join(path));
    sh.copy_file(binary, directory("bin")?.join("nodescope"))?;
    sh.copy_file("deploy/nodescope.service", directory("lib/systemd/system")?)?;
    let documents = directory("share/doc/nodescope")?;
    cmd!(sh, "cp -r README.md CHANGELOG.md SECURITY.md LICENSE-APACHE LICENSE-MIT docs deploy {documents}")
        .run()?;
    cmd!(sh, "{agent} manual {top}/share/man/man1").run()?;
    for (shell, path) in COMPLETIONS {
        sh.write_file(top.join(path), cmd!(sh, "{agent} completions {shell}").output()?.stdout)?;
    }

    let _out = sh.push_dir(out);
    let archive = format!("{name}.tar.gz");
    cmd!(sh, "tar --sort=name --owner=0 --group=0 --numeric-owner -czf {archive} {name}").run()?;
    sh.remove_path(top)?;
    Ok(out.join(archive))
}
