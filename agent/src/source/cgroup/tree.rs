//! Which cgroups exist. Probes announce each change; a scan fills in what they could not.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::DirEntryExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use agent_common::cgroup::V1;

use super::Mounts;
use crate::model::{CgroupId, Fact, Loss, Losses, observation::CgroupFound, text};

const MAX_CGROUPS: usize = 20_000;

pub struct Tree {
    mounts: Mounts,
    /// The roots of the watched subtrees.
    roots: Vec<PathBuf>,
    paths: HashMap<CgroupId, PathBuf>,
    losses: Arc<Losses>,
}

impl Tree {
    pub fn new(mounts: Mounts, roots: Vec<PathBuf>, losses: Arc<Losses>) -> Self {
        Self { mounts, roots, paths: HashMap::new(), losses }
    }

    pub fn path(&self, id: CgroupId) -> Option<&Path> {
        self.paths.get(&id).map(PathBuf::as_path)
    }

    pub fn folder(&self, id: CgroupId) -> Option<PathBuf> {
        self.mounts.folder(id, self.path(id)?)
    }

    pub fn holds(&self, outer: CgroupId, inner: CgroupId) -> bool {
        self.path(outer)
            .zip(self.path(inner))
            .is_some_and(|(outer, inner)| inner.starts_with(outer))
    }

    pub fn is_root_of_watch(&self, id: CgroupId) -> bool {
        self.path(id).is_some_and(|path| self.roots.iter().any(|root| root == path))
    }

    pub fn made(&mut self, id: CgroupId, parent: CgroupId, name: &OsStr) -> Option<Fact> {
        let path = self.path(parent)?.join(name);
        self.add(id, Some(parent), path)
    }

    pub fn removed(&mut self, id: CgroupId) -> Option<Fact> {
        self.paths.remove(&id).map(|_| Fact::CgroupRemoved(id))
    }

    /// Walks the mounts, and returns how they differ from what was known. Parents come first.
    pub fn scan(&mut self) -> Vec<Fact> {
        let root = Path::new("/");
        let mut waiting: Vec<_> =
            self.mounts.ids(root).map(|id| (id, None, root.to_owned())).collect();
        let (mut facts, mut seen) = (Vec::new(), HashSet::new());
        while let Some((id, parent, path)) = waiting.pop() {
            facts.extend(self.add(id, parent, path.clone()));
            if !self.paths.contains_key(&id) {
                continue;
            }
            seen.insert(id);
            // A cgroup that vanishes under the walk just has no children.
            let entries =
                self.mounts.folder(id, &path).and_then(|folder| fs::read_dir(folder).ok());
            for entry in entries.into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    waiting.push((
                        CgroupId(entry.ino() | id.0 & V1),
                        Some(id),
                        path.join(entry.file_name()),
                    ));
                }
            }
        }
        let mut gone: Vec<_> = self.paths.keys().filter(|id| !seen.contains(id)).copied().collect();
        // Ids grow, so this puts children first.
        gone.sort_unstable_by(|a, b| b.cmp(a));
        facts.extend(gone.into_iter().filter_map(|id| self.removed(id)));
        facts
    }

    fn add(&mut self, id: CgroupId, parent: Option<CgroupId>, path: PathBuf) -> Option<Fact> {
        let watched = self.roots.iter().any(|root| path.starts_with(root));
        let is_ancestor = self.roots.iter().any(|root| root.starts_with(&path));
        if self.paths.contains_key(&id) || !(watched || is_ancestor) {
            return None;
        }
        if self.paths.len() >= MAX_CGROUPS {
            self.losses.add(Loss::TooManyCgroups, 1);
            return None;
        }
        let found = CgroupFound { id, parent, path: text(path.as_os_str().as_bytes()), watched };
        self.paths.insert(id, path);
        Some(Fact::CgroupFound(found))
    }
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
}
