//! A cache of what the subscribers have found in each binary. It keeps no file open.

use std::{
    any::Any,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::locate::FileId;

/// A full cache is cleared, which only costs the time to read each file again.
const MAX_FILES: usize = 16_384;

/// What the subscribers have found in one binary. Each subscriber adds a value of its own type.
#[derive(Default)]
pub struct Findings(Vec<Box<dyn Any + Send + Sync>>);

impl Findings {
    pub fn add(&mut self, finding: impl Any + Send + Sync) {
        self.0.push(Box::new(finding));
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().find_map(|finding| finding.downcast_ref())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Default)]
pub struct FindingsCache {
    files: HashMap<FileId, Arc<Findings>>,
    /// The inodes and names of the remote files that have been reported.
    remote: HashSet<(u64, String)>,
}

impl FindingsCache {
    /// Returns `None` for a file that has not been read.
    pub fn get(&self, file: FileId) -> Option<Arc<Findings>> {
        self.files.get(&file).cloned()
    }

    pub fn insert(&mut self, file: FileId, findings: Arc<Findings>) {
        if self.files.len() >= MAX_FILES {
            self.files.clear();
        }
        self.files.insert(file, findings);
    }

    pub fn remove(&mut self, file: FileId) {
        self.files.remove(&file);
    }

    /// Remembers a remote file. Returns whether it was new.
    pub fn insert_remote(&mut self, inode: u64, name: &str) -> bool {
        if self.remote.len() >= MAX_FILES {
            self.remote.clear();
        }
        self.remote.insert((inode, name.into()))
    }
}
