//! The architectures that releases are built for.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::debian;

#[derive(Clone, Copy, PartialEq)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// The name that Debian and container images use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// The name that `uname -m` and Rust use.
    pub fn machine(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.machine())
    }

    /// Installs the tools to cross-compile for this architecture. Returns the name and the value of
    /// the environment variable that selects the linker for cargo.
    pub fn install_cross_tools(self, sh: &Shell) -> Result<(String, PathBuf)> {
        let target = self.target();
        let system = format!("{}-linux-gnu", self.machine());
        let compiler = format!("gcc-{}", system.replace('_', "-"));
        let linker = debian::require(sh, &format!("{system}-gcc"), &compiler)?;
        let headers = format!("libc6-dev-{}-cross", self.name());
        debian::require(sh, &format!("/usr/{system}/include/stdio.h"), &headers)?;
        cmd!(sh, "rustup target add {target}").run()?;
        Ok((format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_")), linker))
    }
}
