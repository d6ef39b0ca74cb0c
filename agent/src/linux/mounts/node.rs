//! The node's own mount table, which can have thousands of lines and is expensive to read.

use std::{
    fs::File,
    io::{Read, Seek},
    sync::Arc,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Table;

/// The mounts of PID 1.
///
/// An open `mountinfo` file keeps its mount namespace alive. That is harmless for PID 1, but would
/// leak the namespace of a workload.
#[derive(Default)]
pub struct NodeMounts {
    file: Option<File>,
    table: Arc<Table>,
}

impl NodeMounts {
    /// Returns the table as it was last read. It may be out of date, so callers must verify what
    /// they find in it.
    pub fn cached(&self) -> Arc<Table> {
        self.table.clone()
    }

    /// Returns the current table. The file is read again only if the mounts have changed.
    pub fn current(&mut self) -> Arc<Table> {
        if self.file.as_ref().is_none_or(has_changed) {
            if self.file.is_none() {
                self.file = File::open("/proc/1/mountinfo").ok();
            }
            let mut text = Vec::new();
            if let Some(file) = &mut self.file
                && file.rewind().and_then(|()| file.read_to_end(&mut text)).is_ok()
            {
                self.table = Arc::new(Table::parse(&text));
            }
        }
        self.cached()
    }
}

/// Returns whether the mounts have changed since the last call.
fn has_changed(table: &File) -> bool {
    poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0)
}
