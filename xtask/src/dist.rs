//! `cargo xtask dist`: a release tarball, laid out to be unpacked over `/usr/local`.

use std::env::consts::ARCH;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cargo, root, tools};

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/nodescope"),
    ("zsh", "share/zsh/site-functions/_nodescope"),
    ("fish", "share/fish/vendor_completions.d/nodescope.fish"),
];

pub fn run(sh: &Shell) -> Result<()> {
    let agent = cargo::build_static(sh, "release")?;
    let (out, name) = (
        root().join("target/dist"),
        format!("nodescope-{}-{ARCH}-linux", env!("CARGO_PKG_VERSION")),
    );
    sh.remove_path(&out)?;
    let top = out.join(&name);
    let folder = |path: &str| sh.create_dir(top.join(path));
    sh.copy_file(&agent, folder("bin")?.join("nodescope"))?;
    sh.copy_file("deploy/nodescope.service", folder("lib/systemd/system")?)?;
    let documents = folder("share/doc/nodescope")?;
    cmd!(sh, "cp -r README.md LICENSE-APACHE LICENSE-MIT docs deploy {documents}").run()?;
    cmd!(sh, "{agent} manual {top}/share/man/man1").run()?;
    for (shell, path) in COMPLETIONS {
        sh.write_file(top.join(path), cmd!(sh, "{agent} completions {shell}").output()?.stdout)?;
    }
    let (_out, archive) = (sh.push_dir(&out), format!("{name}.tar.gz"));
    cmd!(sh, "tar --sort=name --owner=0 --group=0 --numeric-owner -czf {archive} {name}").run()?;
    sh.remove_path(top)?;
    sh.write_file(
        format!("{archive}.sha256"),
        format!("{}  {archive}\n", tools::digest(sh.read_binary_file(&archive)?)),
    )?;
    println!("{}", out.join(archive).display());
    Ok(())
}
