//! Telling which keys of a volume have changed. Hashes of content never leave this file.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    io::Read,
    os::{
        fd::{AsFd, AsRawFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use model::{
    FairMap, Holder,
    change::{Key, Place, Version},
    text,
};
use rustix::fs::{Mode, OFlags};

use super::{identity, locate::Directory};
use crate::worker::lock;

/// In one volume, and in all of them.
const MAX_KEYS: usize = 4096;
const MAX_TOTAL_KEYS: usize = 65_536;
const MAX_DEPTH: usize = 4;
/// Four times what a ConfigMap may hold.
const MAX_BYTES: u64 = 4 << 20;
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
    volumes: FairMap<Place, Reading>,
    editions: u32,
    /// The keys that each holder's volumes have, and those of all.
    held: HashMap<Holder, usize>,
    total: usize,
}

/// For each key, its recent hashes with their editions, newest last.
type Hashes = BTreeMap<String, Vec<(u64, u32)>>;

struct Reading {
    version: Version,
    keys: Hashes,
    /// Whether it has been read since the engine last said what it follows.
    is_fresh: bool,
}

/// Why a volume's keys are unknown.
#[derive(Debug, PartialEq)]
pub enum Unread {
    /// It could not be read, or changed meanwhile.
    Failed,
    /// This version has more keys than a volume may, or than its pod has room for.
    TooLarge(Version),
}

impl Contents {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The volume's present version and its keys. Files are opened only with `may_open`.
    pub fn read(
        &self,
        (holder, place): (Holder, Place),
        volume: &Directory,
        may_open: bool,
        on_progress: impl Fn(),
    ) -> Result<(Version, Vec<Key>), Unread> {
        let link = || fs::read_link(volume.join(identity::DATA)).ok();
        let dated = link().filter(|name| name.iter().count() == 1).ok_or(Unread::Failed)?;
        let version = identity::volume_version(dated.as_os_str());
        let top = open(&volume.fd, &dated, OFlags::DIRECTORY).ok_or(Unread::Failed)?;
        let mut files = Vec::new();
        let mut budget = MAX_BYTES;
        let mut entries_left = 2 * MAX_KEYS;
        let walked = walk(&top, Path::new(""), &mut entries_left, &mut |directory, path| {
            on_progress();
            let content = || {
                let mut content = Vec::new();
                open(directory, path.file_name()?.as_ref(), OFlags::empty())?
                    .take(budget + 1)
                    .read_to_end(&mut content)
                    .ok()?;
                budget = budget.checked_sub(content.len() as u64)?;
                Some(self.hasher.hash_one(&content[..]))
            };
            let hash = may_open.then(content).flatten();
            files.push((path, hash));
        });
        // kubelet may have been removing them.
        if walked.is_err() || link().as_ref() != Some(&dated) {
            return Err(Unread::Failed);
        }
        let mut state = self.lock();
        let before = state.remove(place);
        if entries_left == 0 || !state.has_room(holder, files.len()) {
            return Err(Unread::TooLarge(version));
        }
        files.sort();
        let (keys, numbered) = state.number(before, files);
        state.insert(holder, place, Reading { version, keys, is_fresh: true });
        Ok((version, numbered))
    }

    /// Forgets the volumes that are not among these, which are sorted.
    pub fn keep_only(&self, places: &[Place]) {
        let mut state = self.lock();
        let mut forgotten = Vec::new();
        for (place, reading) in state.volumes.range_mut(..) {
            // The engine may not have heard of a fresh one yet.
            if !std::mem::take(&mut reading.is_fresh) && places.binary_search(place).is_err() {
                forgotten.push(*place);
            }
        }
        forgotten.into_iter().for_each(|place| _ = state.remove(place));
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
    /// Evicting a volume would make all its keys look changed. So the largest holder is stopped as it
    /// grows: a pod may hold no more keys than are left for the others.
    fn has_room(&self, holder: Holder, keys: usize) -> bool {
        let own = self.held.get(&holder).copied().unwrap_or(0) + keys;
        keys <= MAX_KEYS && own + self.total + keys <= MAX_TOTAL_KEYS
    }

    fn insert(&mut self, holder: Holder, place: Place, reading: Reading) {
        *self.held.entry(holder).or_default() += reading.keys.len();
        self.total += reading.keys.len();
        self.volumes.insert(holder, place, reading);
    }

    fn remove(&mut self, place: Place) -> Option<Reading> {
        let holder = self.volumes.holder(&place)?;
        let reading = self.volumes.remove(&place)?;
        self.total -= reading.keys.len();
        *self.held.entry(holder).or_default() -= reading.keys.len();
        if !self.volumes.holds_any(holder) {
            self.held.remove(&holder);
        }
        Some(reading)
    }

    fn number(
        &mut self,
        before: Option<Reading>,
        files: Vec<(PathBuf, Option<u64>)>,
    ) -> (Hashes, Vec<Key>) {
        let mut before = before.map(|read| read.keys).unwrap_or_default();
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
        (keys, numbered)
    }
}

/// A workload can make what looks like a volume, so no link is followed and no open waits.
fn open(directory: impl AsFd, name: &Path, flags: OFlags) -> Option<File> {
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::openat(directory, name, flags, Mode::empty()).ok().map(File::from)
}

/// Visits each regular file, with the directory that holds it, until no entries are left.
fn walk(
    directory: &File,
    path: &Path,
    entries_left: &mut usize,
    visit: &mut impl FnMut(&File, PathBuf),
) -> io::Result<()> {
    for entry in fs::read_dir(format!("/proc/self/fd/{}", directory.as_raw_fd()))? {
        let Some(left) = entries_left.checked_sub(1) else { break };
        *entries_left = left;
        let entry = entry?;
        let (kind, name) = (entry.file_type()?, PathBuf::from(entry.file_name()));
        if kind.is_file() {
            visit(directory, path.join(name));
        } else if kind.is_dir() && path.iter().count() + 1 < MAX_DEPTH {
            let inner = open(directory, &name, OFlags::DIRECTORY).ok_or(io::ErrorKind::NotFound)?;
            walk(&inner, &path.join(name), entries_left, visit)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_with_too_many_keys_is_refused_and_leaves_room_for_another() {
        let volume = |keys: usize| {
            let top = tempfile::tempdir().unwrap();
            fs::create_dir(top.path().join("..1")).unwrap();
            (0..keys).for_each(|key| fs::write(top.path().join(format!("..1/{key}")), "").unwrap());
            std::os::unix::fs::symlink("..1", top.path().join("..data")).unwrap();
            top
        };
        let contents = Contents::default();
        let read = |top: &tempfile::TempDir, holder, place| {
            let directory = Directory::open("self", top.path()).next().unwrap();
            let read = contents.read((Holder(holder), Place(place)), &directory, false, || ());
            read.map(|(_, keys)| keys.len())
        };
        let too_large = Err(Unread::TooLarge(identity::volume_version("..1".as_ref())));
        assert_eq!(read(&volume(MAX_KEYS + 1), 1, 0), too_large);
        let full = volume(MAX_KEYS);
        assert!((0..8).all(|place| read(&full, 1, place) == Ok(MAX_KEYS)));
        assert_eq!(read(&full, 1, 8), too_large);
        assert_eq!(read(&full, 2, 9), Ok(MAX_KEYS));

        (0..2).for_each(|_| contents.keep_only(&[Place(9)]));
        assert_eq!(read(&full, 1, 8), Ok(MAX_KEYS));
    }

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
                .read(
                    (Holder(1), Place(1)),
                    &Directory::open("self", top.path()).next().unwrap(),
                    may_open,
                    || (),
                )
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
