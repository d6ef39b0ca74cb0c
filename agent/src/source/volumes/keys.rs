//! Telling which keys of a volume have changed. Hashes of content never leave this file.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::Read,
    os::{fd::AsFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rustix::fs::{Mode, OFlags};

use super::{identity, locate::Folder};
use crate::model::{
    change::{Key, Place, Version},
    text,
};

const MAX_KEYS: usize = 512;
const MAX_DEPTH: usize = 4;
/// Four times what a ConfigMap may hold.
const MAX_BYTES: u64 = 4 << 20;
const MAX_VOLUMES: usize = 4096;
/// How many of a key's contents are recognised when they come back.
const EDITIONS: usize = 8;

/// What the volumes held when they were last read.
#[derive(Clone, Default)]
pub struct Contents {
    /// Keyed at random, so that a hash means nothing outside this process.
    hasher: RandomState,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    volumes: HashMap<Place, Reading>,
    editions: u32,
    reads: u64,
}

struct Reading {
    version: Version,
    /// For each key, its recent hashes with their editions, newest last.
    keys: BTreeMap<String, Vec<(u64, u32)>>,
    serial: u64,
}

impl Contents {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The volume's present version and its keys. Files are opened only with `may_open`.
    pub fn read(
        &self,
        place: Place,
        volume: &Folder,
        may_open: bool,
    ) -> Option<(Version, Vec<Key>)> {
        let dated = fs::read_link(volume.join(identity::DATA))
            .ok()
            .filter(|name| name.iter().count() == 1)?;
        let version = identity::volume_version(dated.as_os_str());
        let (mut files, mut budget) = (Vec::new(), MAX_BYTES);
        walk(&open(&volume.fd, &dated, OFlags::DIRECTORY)?, Path::new(""), &mut |folder, path| {
            let content = || {
                let mut content = Vec::new();
                open(folder, path.file_name()?.as_ref(), OFlags::empty())?
                    .take(budget + 1)
                    .read_to_end(&mut content)
                    .ok()?;
                budget = budget.checked_sub(content.len() as u64)?;
                Some(self.hasher.hash_one(&content[..]))
            };
            let hash = may_open.then(content).flatten();
            files.push((path, hash));
            (files.len() <= MAX_KEYS).then_some(())
        })?;
        // kubelet may have been removing them.
        fs::read_link(volume.join(identity::DATA)).ok().filter(|now| *now == dated)?;
        files.sort();
        Some((version, self.lock().number(place, version, files)))
    }

    /// Whether this version of a volume holds exactly these files.
    pub fn holds<'a>(
        &self,
        place: Place,
        version: Version,
        files: impl Iterator<Item = (&'a str, &'a [u8])>,
    ) -> bool {
        let theirs: BTreeMap<_, _> =
            files.map(|(name, content)| (name, Some(self.hasher.hash_one(content)))).collect();
        self.lock().volumes.get(&place).filter(|read| read.version == version).is_some_and(|read| {
            read.keys
                .iter()
                .map(|(name, hashes)| (name.as_str(), hashes.last().map(|(hash, _)| *hash)))
                .eq(theirs)
        })
    }
}

impl State {
    fn number(
        &mut self,
        place: Place,
        version: Version,
        files: Vec<(PathBuf, Option<u64>)>,
    ) -> Vec<Key> {
        let mut before = self.volumes.remove(&place).map(|read| read.keys).unwrap_or_default();
        let (mut keys, mut numbered) = (BTreeMap::new(), Vec::new());
        for (path, hash) in files {
            let name = text(path.as_os_str().as_bytes());
            let mut hashes = before.remove(&name).filter(|_| hash.is_some()).unwrap_or_default();
            let edition = hash.map(|hash| {
                let known = hashes.extract_if(.., |(other, _)| *other == hash).next();
                self.editions = self.editions.wrapping_add(1);
                let edition = known.map_or(self.editions, |(_, edition)| edition);
                hashes.push((hash, edition));
                hashes.drain(..hashes.len().saturating_sub(EDITIONS));
                edition
            });
            keys.insert(name.clone(), hashes);
            numbered.push(Key { name, id: identity::key(&path), edition });
        }
        if self.volumes.len() >= MAX_VOLUMES {
            let oldest = self.volumes.values().map(|read| read.serial).min();
            self.volumes.retain(|_, read| Some(read.serial) != oldest);
        }
        self.reads += 1;
        self.volumes.insert(place, Reading { version, keys, serial: self.reads });
        numbered
    }
}

/// A workload can make what looks like a volume, so no link is followed and no open waits.
fn open(folder: impl AsFd, name: &Path, flags: OFlags) -> Option<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, flags, Mode::empty()).ok().map(File::from)
}

/// Visits each regular file, with the folder that holds it.
fn walk(
    folder: &File,
    path: &Path,
    visit: &mut impl FnMut(&File, PathBuf) -> Option<()>,
) -> Option<()> {
    use std::os::fd::AsRawFd;
    for entry in
        fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd())).ok()?.take(MAX_KEYS + 1)
    {
        let entry = entry.ok()?;
        let (kind, name) = (entry.file_type().ok()?, PathBuf::from(entry.file_name()));
        if kind.is_file() {
            visit(folder, path.join(name))?;
        } else if kind.is_dir() && path.iter().count() + 1 < MAX_DEPTH {
            walk(&open(folder, &name, OFlags::DIRECTORY)?, &path.join(name), visit)?;
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_content_has_one_edition_and_only_an_exact_config_map_matches() {
        let (top, contents) = (tempfile::tempdir().unwrap(), Contents::default());
        let fill = |dated: &str, a: &str, may_open| {
            fs::create_dir_all(top.path().join(dated).join("sub")).unwrap();
            fs::write(top.path().join(dated).join("a"), a).unwrap();
            fs::write(top.path().join(dated).join("sub/b"), "same").unwrap();
            std::os::unix::fs::symlink("/etc/passwd", top.path().join(dated).join("link")).unwrap();
            let _ = fs::remove_file(top.path().join("..data"));
            std::os::unix::fs::symlink(dated, top.path().join("..data")).unwrap();
            let (version, keys) = contents
                .read(Place(1), &Folder::open("self", top.path()).next().unwrap(), may_open)
                .unwrap();
            (version, keys.iter().map(|key| key.edition).collect::<Vec<_>>())
        };
        assert_eq!(fill("..0", "one", false).1, [None, None]);
        let (first, second, third) =
            (fill("..1", "one", true), fill("..2", "two", true), fill("..3", "one", true));
        assert!(first.1[0] != second.1[0] && first.1[1] == second.1[1] && first.1 == third.1);

        let holds = |version, files: &[(&'static str, &'static str)]| {
            contents.holds(
                Place(1),
                version,
                files.iter().map(|(name, content)| (*name, content.as_bytes())),
            )
        };
        assert!(holds(third.0, &[("a", "one"), ("sub/b", "same")]));
        assert!(!holds(second.0, &[("a", "one"), ("sub/b", "same")]));
        assert!(!holds(third.0, &[("a", "two"), ("sub/b", "same")]));
        assert!(!holds(third.0, &[("a", "one"), ("sub/b", "same"), ("c", "")]));
    }
}
