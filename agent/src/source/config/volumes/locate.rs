//! From a directory's path within its file system to one that the agent can open.

use std::{
    fs,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use model::change::VolumePath;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::identity;
use crate::linux::mounts::{NodeMounts, Table};

/// A directory that is held open. That keeps its mount busy, so it is held for one reading only.
pub struct Directory {
    pub fd: OwnedFd,
    pub metadata: fs::Metadata,
}

impl Directory {
    /// As `process` sees the path or, failing that, as the agent does.
    pub fn open(process: &str, path: &Path) -> impl Iterator<Item = Self> + use<> {
        let path = path.to_owned();
        [format!("/proc/{process}/root"), "/".into()].into_iter().filter_map(move |root| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let root = rustix::fs::open(root, flags, Mode::empty()).ok()?;
            let directory =
                openat2(root, &path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
            let directory = fs::File::from(directory);
            Some(Self { metadata: directory.metadata().ok()?, fd: directory.into() })
        })
    }

    /// A path that leads into it for as long as this lives.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.fd.as_raw_fd())).join(name)
    }
}

/// A volume as the kernel knows it.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub device: u32,
    /// Its path within that file system.
    pub within: &'a Path,
    pub inode: Option<u64>,
}

#[derive(Default)]
pub struct Located {
    /// Its best name. `None` if no mount shows it.
    pub path: Option<PathBuf>,
    pub directory: Option<Directory>,
    /// Whether a way to it was left alone for leading through a remote file system.
    pub is_remote: bool,
}

/// Looks in the node's mounts first, since no workload has a say in those, and then in the agent's
/// and in those of the process that used the volume. A table is read only if it has to be.
pub fn locate(node: &mut NodeMounts, process: Option<u32>, wanted: Wanted) -> Located {
    // The old table is mostly still right, and opening the directory proves that.
    let mut best = Located::default();
    best.search("1", &node.cached(), wanted);
    if best.directory.is_some() && best.is_named() {
        return best;
    }
    best = Located::default();
    best.search("1", &node.current(), wanted);
    for process in ["self".into()].into_iter().chain(process.map(|pid| pid.to_string())) {
        if (best.directory.is_some() || best.is_remote) && best.is_named() {
            break;
        }
        best.search(&process, &Table::of(&process), wanted);
    }
    best
}

impl Located {
    fn is_named(&self) -> bool {
        self.path.as_deref().is_some_and(is_kubelets)
    }

    fn search(&mut self, process: &str, table: &Table, wanted: Wanted) {
        let on_device = table.mounts.iter().filter(|mount| mount.device == wanted.device);
        let mut ways: Vec<_> =
            on_device.filter_map(|mount| Some((mount, mount.show(wanted.within)?))).collect();
        ways.sort_by_key(|(_, path)| !is_kubelets(path));
        for (mount, path) in ways {
            if self.directory.is_none() {
                if table.crosses_remote(&path) {
                    self.is_remote = true;
                } else {
                    self.directory =
                        Directory::open(process, &path).find(|Directory { metadata, .. }| {
                            // Files on btrfs report devices of their own.
                            (mount.kind == "btrfs"
                                || identity::device_of(metadata) == wanted.device)
                                && wanted.inode.is_none_or(|inode| metadata.ino() == inode)
                        });
                }
            }
            if self.path.is_none() || (!self.is_named() && is_kubelets(&path)) {
                self.path = Some(path);
            }
        }
    }
}

fn is_kubelets(path: &Path) -> bool {
    VolumePath::parse(&path.to_string_lossy()).is_some()
}
