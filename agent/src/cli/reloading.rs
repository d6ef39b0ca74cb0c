//! Lets the daemon read its settings file again.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Command, settings, settings::Settings};
use crate::{
    daemon::reload::{SettingsFile, Values},
    source::config::Filter,
};

/// The file that `nodescope run --config` names.
pub struct ConfigFile(pub PathBuf);

impl SettingsFile for ConfigFile {
    fn path(&self) -> &Path {
        &self.0
    }

    fn read(&self) -> Result<String, String> {
        settings::read(&self.0).map_err(|problem| problem.in_file(&self.0).to_string())
    }

    fn parse(&self, text: &str) -> Result<(Values, Filter)> {
        let settings = Settings::parse(text).map_err(|problem| problem.in_file(&self.0))?;
        let Command::Run(args) = settings.cli()?.command else {
            unreachable!("only the daemon reloads")
        };
        Ok((settings.values(), args.probing.filter()?))
    }
}
