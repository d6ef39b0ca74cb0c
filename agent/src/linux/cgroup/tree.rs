//! Tracks which cgroups exist. The probes report each change, and a scan finds what they missed.

use std::{
    collections::{HashMap, HashSet},
    ffi::{OsStr, OsString},
    fs, io,
    os::unix::{ffi::OsStrExt, fs::DirEntryExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use agent_common::cgroup::V1;
use model::{CgroupId, Fact, Holder, Loss, Losses, observation::CgroupFound, text};

use super::{Mounts, is_not_found};

const MAX_CGROUPS: usize = 20_000;

/// The cgroups in the watched subtrees, and their ancestors.
pub struct Tree {
    mounts: Mounts,
    /// The roots of the watched subtrees.
    roots: Vec<PathBuf>,
    paths: HashMap<CgroupId, PathBuf>,
    /// The number of cgroups in `paths` that each workload has created.
    held: HashMap<Holder, usize>,
    /// Whether the last scan could read every directory.
    is_complete: bool,
    losses: Arc<Losses>,
}

impl Tree {
    pub fn new(mounts: Mounts, roots: Vec<PathBuf>, losses: Arc<Losses>) -> Self {
        Self {
            mounts,
            roots,
            paths: HashMap::new(),
            held: HashMap::new(),
            is_complete: true,
            losses,
        }
    }

    pub fn path(&self, id: CgroupId) -> Option<&Path> {
        self.paths.get(&id).map(PathBuf::as_path)
    }

    pub fn directory(&self, id: CgroupId) -> Option<PathBuf> {
        self.mounts.directory(id, self.path(id)?)
    }

    /// Returns whether `inner` is `outer` or one of its descendants.
    pub fn contains(&self, outer: CgroupId, inner: CgroupId) -> bool {
        match (self.path(outer), self.path(inner)) {
            (Some(outer), Some(inner)) => inner.starts_with(outer),
            _ => false,
        }
    }

    pub fn is_root_of_watch(&self, id: CgroupId) -> bool {
        self.path(id).is_some_and(|path| self.roots.iter().any(|root| root == path))
    }

    pub fn created(&mut self, id: CgroupId, parent: CgroupId, name: &OsStr) -> Option<Fact> {
        let path = self.path(parent)?.join(name);
        self.add(id, Some(parent), path)
    }

    pub fn removed(&mut self, id: CgroupId) -> Option<Fact> {
        let holder = holder_of(&self.paths.remove(&id)?);
        let held = self.held.entry(holder).or_default();
        *held -= 1;
        if *held == 0 {
            self.held.remove(&holder);
        }
        Some(Fact::CgroupRemoved(id))
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Walks the mounted trees, and returns the cgroups that are new or gone. A new parent comes
    /// before its children.
    pub fn scan(&mut self) -> Vec<Fact> {
        self.scan_with(subdirectories)
    }

    fn scan_with(&mut self, list: impl Fn(&Path) -> io::Result<Vec<(u64, OsString)>>) -> Vec<Fact> {
        let root = Path::new("/");
        let mut pending: Vec<_> =
            self.mounts.ids(root).map(|id| (id, None, root.to_owned())).collect();
        // The directories that could not be listed. The cgroups below them must not be treated as
        // removed.
        let mut unlisted = Vec::new();
        if pending.len() < self.mounts.trees().count() {
            unlisted.push(root.to_owned());
        }

        let mut facts = Vec::new();
        let mut seen = HashSet::new();
        while let Some((id, parent, path)) = pending.pop() {
            if let Some(found) = self.add(id, parent, path.clone()) {
                facts.push(found);
            }
            if !self.paths.contains_key(&id) {
                continue;
            }
            seen.insert(id);
            let Some(directory) = self.mounts.directory(id, &path) else { continue };
            match list(&directory) {
                Ok(children) => {
                    for (inode, name) in children {
                        let child = CgroupId(inode | (id.0 & V1));
                        pending.push((child, Some(id), path.join(name)));
                    }
                }
                // The cgroup was removed during the walk, so it has no children.
                Err(error) if is_not_found(&error) => {}
                Err(error) => {
                    tracing::debug!("cannot list {}: {error}", directory.display());
                    unlisted.push(path);
                }
            }
        }
        self.losses.add(Loss::UnreadableCgroup, unlisted.len() as u64);
        self.is_complete = unlisted.is_empty();

        facts.extend(self.remove_unseen(&seen, &unlisted));
        facts
    }

    /// Removes the cgroups that a scan did not see, except those below the `unlisted` directories.
    fn remove_unseen(&mut self, seen: &HashSet<CgroupId>, unlisted: &[PathBuf]) -> Vec<Fact> {
        let is_gone = |id, path: &Path| {
            !seen.contains(id) && !unlisted.iter().any(|above| path.starts_with(above))
        };
        let mut gone: Vec<_> =
            self.paths.iter().filter(|(id, path)| is_gone(*id, path)).map(|(id, _)| *id).collect();
        // A child has a higher id than its parent, so this puts children first.
        gone.sort_unstable_by(|a, b| b.cmp(a));
        gone.into_iter().filter_map(|id| self.removed(id)).collect()
    }

    fn add(&mut self, id: CgroupId, parent: Option<CgroupId>, path: PathBuf) -> Option<Fact> {
        let watched = self.roots.iter().any(|root| path.starts_with(root));
        let is_ancestor = self.roots.iter().any(|root| root.starts_with(&path));
        if self.paths.contains_key(&id) || !(watched || is_ancestor) {
            return None;
        }
        // A workload may hold no more entries than remain free for the others.
        let holder = holder_of(&path);
        if self.held.get(&holder).copied().unwrap_or(0) + self.paths.len() >= MAX_CGROUPS {
            self.losses.add(Loss::TooManyCgroups, 1);
            return None;
        }

        *self.held.entry(holder).or_default() += 1;
        let found = CgroupFound { id, parent, path: text(path.as_os_str().as_bytes()), watched };
        self.paths.insert(id, path);
        Some(Fact::CgroupFound(found))
    }
}

fn holder_of(path: &Path) -> Holder {
    Holder::of_creator(&path.to_string_lossy())
}

/// Lists the inode number and the name of each subdirectory.
fn subdirectories(directory: &Path) -> io::Result<Vec<(u64, OsString)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            found.push((entry.ino(), entry.file_name()));
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_finds_the_watched_subtree_and_its_ancestors_and_notices_removals() {
        let mount = tempfile::tempdir().unwrap();
        for path in ["shop/web/worker", "shop/webby", "other"] {
            fs::create_dir_all(mount.path().join(path)).unwrap();
        }
        let mounts = Mounts { unified: Some(mount.path().into()), ..Mounts::default() };
        let mut tree = Tree::new(mounts, vec!["/shop/web".into()], Arc::default());
        let found: Vec<_> = tree
            .scan()
            .into_iter()
            .map(|fact| match fact {
                Fact::CgroupFound(found) => found,
                other => panic!("{other:?}"),
            })
            .collect();
        let paths: Vec<_> =
            found.iter().map(|found| (found.path.as_str(), found.watched)).collect();
        assert_eq!(
            paths,
            [("/", false), ("/shop", false), ("/shop/web", true), ("/shop/web/worker", true)]
        );

        fs::remove_dir(mount.path().join("shop/web/worker")).unwrap();
        assert_eq!(tree.scan(), [Fact::CgroupRemoved(found[3].id)]);
    }

    #[test]
    fn a_directory_that_cannot_be_listed_keeps_its_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("shop/web/worker")).unwrap();
        let mounts = Mounts { unified: Some(mount.path().into()), ..Mounts::default() };
        let mut tree = Tree::new(mounts, vec!["/".into()], Arc::default());
        assert_eq!(tree.scan().len(), 4);

        let out_of_descriptors = |directory: &Path| {
            if directory.ends_with("shop") {
                Err(rustix::io::Errno::MFILE.into())
            } else {
                subdirectories(directory)
            }
        };
        assert_eq!(tree.scan_with(out_of_descriptors), []);
        assert_eq!((tree.is_complete(), tree.losses.get(Loss::UnreadableCgroup)), (false, 1));
        assert_eq!((tree.scan(), tree.is_complete()), (vec![], true));
    }

    #[test]
    fn a_workload_that_makes_too_many_cgroups_leaves_room_for_another() {
        let mut tree = Tree::new(Mounts::default(), vec!["/".into()], Arc::default());
        tree.add(CgroupId(1), None, "/flood.service".into());
        for id in 2..2 + MAX_CGROUPS as u64 {
            tree.created(CgroupId(id), CgroupId(1), id.to_string().as_ref());
        }
        assert!(tree.losses.get(Loss::TooManyCgroups) > 0);
        assert!(tree.add(CgroupId(0), None, "/quiet.service".into()).is_some());
    }
}
