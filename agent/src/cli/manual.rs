//! `nodescope completions` and `nodescope manual`, both made from the flags' own descriptions.

use std::{fs, io, io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Cli;

#[derive(clap::Args)]
#[command(after_help = "Example:
  source <(nodescope completions bash)")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn print(self) -> Result<ExitCode> {
        // The generator would panic on a closed pipe.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "nodescope", &mut script);
        io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Example:
  nodescope manual ~/.local/share/man/man1")]
pub struct Pages {
    directory: PathBuf,
}

impl Pages {
    pub fn write(self) -> Result<ExitCode> {
        let written = fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.directory));
        written.with_context(|| {
            format!("cannot write to {}; choose a directory of your own", self.directory.display())
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
