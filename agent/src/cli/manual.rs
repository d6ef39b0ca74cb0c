//! `nodescope completions` and `nodescope manual`, which are generated from the help texts.

use std::{fs, io, io::Write, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Cli;

#[derive(clap::Args)]
#[command(after_help = "Example:
  source <(nodescope completions bash)")]
pub struct Completions {
    /// Shell to print the completion script for.
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn print(self) -> Result<ExitCode> {
        // The script goes to a buffer first, because the generator panics on a closed pipe.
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
    /// Directory to write the man pages to; it is created if needed.
    directory: PathBuf,
}

impl Pages {
    pub fn write(self) -> Result<ExitCode> {
        let context = || {
            format!(
                "cannot write to {}; choose a directory that you can write to",
                self.directory.display()
            )
        };
        fs::create_dir_all(&self.directory).with_context(context)?;
        clap_mangen::generate_to(Cli::command(), &self.directory).with_context(context)?;
        Ok(ExitCode::SUCCESS)
    }
}
