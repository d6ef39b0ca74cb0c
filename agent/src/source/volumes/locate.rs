//! From a folder's path within its file system to one that the agent can open.

use std::{
    fs,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use super::identity;
use crate::{
    model::change::VolumePath,
    source::mountinfo::{self, Mount},
};

/// A folder that is held open.
pub struct Folder {
    pub fd: OwnedFd,
    pub metadata: fs::Metadata,
}

impl Folder {
    /// As `process` sees the path or, failing that, as the agent does.
    pub fn open(process: &str, path: &Path) -> impl Iterator<Item = Self> + use<> {
        let theirs = Path::new(&format!("/proc/{process}/root"))
            .join(path.strip_prefix("/").unwrap_or(path));
        [theirs, path.into()].into_iter().filter_map(|path| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let folder = fs::File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
            Some(Self { metadata: folder.metadata().ok()?, fd: folder.into() })
        })
    }

    /// A path that leads into it for as long as this lives.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.fd.as_raw_fd())).join(name)
    }
}

/// The mount tables in which a volume may have its kubelet's name.
pub struct Tables(Vec<(String, Vec<Mount>)>);

impl Tables {
    /// The node's own comes first, since no workload has a say in it.
    pub fn read(process: Option<u32>) -> Self {
        let processes =
            ["1".into(), "self".into()].into_iter().chain(process.map(|pid| pid.to_string()));
        Self(
            processes
                .map(|process: String| {
                    let table = mountinfo::of(&process);
                    (process, table)
                })
                .collect(),
        )
    }

    /// The volume's best name, and its folder if that can be opened.
    pub fn find(
        &self,
        device: u32,
        within: &Path,
        inode: Option<u64>,
    ) -> (PathBuf, Option<Folder>) {
        let all = self
            .0
            .iter()
            .flat_map(|(process, table)| table.iter().map(move |mount| (process, mount)));
        let ways =
            all.filter(|(_, mount)| mount.device == device).filter_map(|(process, mount)| {
                let path: PathBuf =
                    mount.point.join(within.strip_prefix(&mount.root).ok()?).components().collect();
                Some((process, mount, path))
            });
        let mut ways: Vec<_> = ways.collect();
        ways.sort_by_key(|(.., path)| VolumePath::parse(&path.to_string_lossy()).is_none());
        let folder = ways.iter().find_map(|(process, mount, path)| {
            Folder::open(process, path).find(|Folder { metadata, .. }| {
                // Files on btrfs report devices of their own.
                (mount.kind == "btrfs" || identity::device_of(metadata) == device)
                    && inode.is_none_or(|inode| metadata.ino() == inode)
            })
        });
        (ways.into_iter().next().map_or_else(|| within.into(), |(.., path)| path), folder)
    }
}
