//! Finds where the cgroup trees are mounted.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use agent_common::cgroup::V1;
use anyhow::{Context, Result, ensure};
use model::CgroupId;
use procfs::process::Process;

use crate::linux::mounts::{Mount, Table};

#[derive(Clone, Debug, Default)]
pub struct Mounts {
    pub unified: Option<PathBuf>,
    /// The v1 memory tree, and its hierarchy id.
    pub memory_v1: Option<(PathBuf, u16)>,
    pub cpu_v1: Option<PathBuf>,
    pub cpuset_v1: Option<PathBuf>,
}

impl Mounts {
    pub fn find() -> Result<Self> {
        let me = Process::myself().context("cannot read /proc; mount it")?;
        let mounts = Table::of("self").mounts;
        let has_memory = |controllers: &[String]| controllers.iter().any(|name| name == "memory");
        let hierarchy = me.cgroups()?.into_iter().find(|cgroup| has_memory(&cgroup.controllers));
        let v1 = |name: &str| {
            widest(&mounts, |mount| {
                mount.kind == "cgroup" && mount.options.split(',').any(|option| option == name)
            })
        };

        let found = Self {
            cpu_v1: v1("cpu"),
            cpuset_v1: v1("cpuset"),
            unified: widest(&mounts, |mount| mount.kind == "cgroup2"),
            memory_v1: v1("memory").zip(hierarchy.map(|cgroup| cgroup.hierarchy as u16)),
        };
        ensure!(
            found.trees().next().is_some(),
            "no cgroup tree is mounted; in a container, mount the host's /sys/fs/cgroup read-only"
        );
        Ok(found)
    }

    /// Returns each tree's mount point, and the bit that is set in the ids of its cgroups.
    pub fn trees(&self) -> impl Iterator<Item = (&Path, u64)> {
        let v1 = self.memory_v1.iter().map(|(mount, _)| (mount.as_path(), V1));
        self.unified.iter().map(|mount| (mount.as_path(), 0)).chain(v1)
    }

    /// Returns the current ids of a cgroup path: one for each tree in which the path exists.
    pub fn ids(&self, path: &Path) -> impl Iterator<Item = CgroupId> {
        self.trees().filter_map(move |(mount, bit)| {
            let metadata = under(mount, path).metadata().ok()?;
            if metadata.is_dir() { Some(CgroupId(metadata.ino() | bit)) } else { None }
        })
    }

    /// Whether the mounts begin at the kernel's root cgroups, whose ids are 1.
    pub fn shows_all(&self) -> bool {
        self.ids(Path::new("/")).all(|id| id.0 & !V1 == 1)
    }

    /// Normalizes a cgroup that is given either by its path or by its directory under a mount
    /// point.
    pub fn cgroup_path(&self, given: &Path) -> PathBuf {
        let inside = self.trees().find_map(|(mount, _)| given.strip_prefix(mount).ok());
        Path::new("/").join(inside.unwrap_or(given)).components().collect()
    }

    /// Returns a path's directory in each tree, with that tree's id bit. The memory tree comes
    /// first.
    pub fn directories(&self, path: &Path) -> Vec<(PathBuf, u64)> {
        let mut directories: Vec<_> =
            self.trees().map(|(mount, bit)| (under(mount, path), bit)).collect();
        directories.reverse();
        directories
    }

    /// Returns the directory of the cgroup with this id and path.
    pub fn directory(&self, id: CgroupId, path: &Path) -> Option<PathBuf> {
        self.trees().find(|(_, bit)| *bit == id.0 & V1).map(|(mount, _)| under(mount, path))
    }
}

/// Joins an absolute cgroup path to a mount point.
pub fn under(mount: &Path, path: &Path) -> PathBuf {
    mount.join(path.strip_prefix("/").unwrap_or(path))
}

/// Returns the mount point that shows the largest part of a tree. A container has only its own
/// subtree at `/sys/fs/cgroup`, and sees the host's mount as rooted at a path like `/../..`.
fn widest(mounts: &[Mount], is_tree: impl Fn(&Mount) -> bool) -> Option<PathBuf> {
    let depth = |mount: &&Mount| -> i32 {
        mount.root.iter().map(|part| if part == ".." { -1 } else { 1 }).sum()
    };
    let widest = mounts.iter().filter(|mount| is_tree(mount)).min_by_key(depth)?;
    Some(widest.point.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_mount_beats_a_containers_own() {
        let mounts = [
            "30 25 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup2 rw",
            "31 25 0:26 /../../../.. /host/cgroup ro - cgroup2 cgroup2 rw",
        ];
        let mounts = mounts.map(|line| Mount::parse(line.as_bytes()).unwrap());
        assert_eq!(widest(&mounts, |_| true).unwrap(), Path::new("/host/cgroup"));
    }

    #[test]
    fn a_cgroup_may_be_named_by_its_directory() {
        let mounts = Mounts { unified: Some("/sys/fs/cgroup".into()), ..Mounts::default() };
        for given in ["/shop/web", "shop/web/", "/sys/fs/cgroup/shop//web"] {
            assert_eq!(mounts.cgroup_path(Path::new(given)).as_os_str(), "/shop/web");
        }
    }
}
