//! Opens the binaries of one process, for as long as a look at them takes.

use std::fs::File;

use crate::source::process::{Locator, mapping, mapping::Mapping};

pub struct Files {
    pid: u32,
    locator: Locator,
}

impl Files {
    pub fn of(pid: u32) -> Self {
        Self { pid, locator: Locator::new(None) }
    }

    pub fn mappings(&self) -> Vec<Mapping> {
        mapping::of(self.pid)
    }

    /// Returns `None` for a file that is gone, or is on a remote file system.
    pub fn open(&mut self, mapping: &Mapping) -> Option<File> {
        let view = self.locator.view(self.pid.to_string());
        let file = view.open(mapping, false).ok()?;
        self.locator.reopen(&view, mapping, file).ok()?.open().ok()
    }
}
