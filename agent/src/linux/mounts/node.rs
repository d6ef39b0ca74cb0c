//! The node's own mount table, which can have thousands of lines and is expensive to read.

use std::{
    fs::File,
    io::{Read, Seek},
    sync::Arc,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Table;

/// The mounts of the first process. Keeping its table open keeps its namespace alive, which costs
/// nothing for this one process, and would for any workload.
#[derive(Default)]
pub struct NodeMounts {
    file: Option<File>,
    table: Arc<Table>,
}

impl NodeMounts {
    /// The table as it was last read. Whatever is found in it must be checked.
    pub fn cached(&self) -> Arc<Table> {
        self.table.clone()
    }

    /// The table as it is now. It is read only if it has changed.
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

/// Asking resets the answer.
fn has_changed(table: &File) -> bool {
    poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Timespec::default())) != Ok(0)
}
