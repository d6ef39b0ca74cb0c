//! The versions that one file or volume has had, and which of them each reader runs on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use model::{
    Bucket, CgroupId, Moment, Process,
    change::{ChangeKind, Identity, Key, Version, Volume},
};

use crate::cgroups::UpdateMark;

/// This many of the latest versions are always kept. An older one is kept while a reader runs on
/// it.
const RECENT_STATES: usize = 8;
const MAX_STATES: usize = 64;

/// A followed file or volume.
#[derive(Default)]
pub struct File {
    /// The known versions, oldest first.
    pub states: VecDeque<VersionState>,
    /// The readers, by pid and key id.
    pub readers: BTreeMap<(u32, u64), Reader>,
    pub volume_path: Option<String>,
    /// When the file was last loaded, changed or scanned.
    pub touched: Moment,
    /// When the file was deleted, unless another file has taken its place since.
    pub deleted: Option<Moment>,
    /// The rate limit on the file's `config.update` events.
    pub update_events: Bucket,
}

/// What is known of one version.
#[derive(Default)]
pub struct VersionState {
    pub version: Option<Version>,
    /// When the version was written, or else when it was first seen.
    pub since: Moment,
    /// How the version was written. `None` if that was not observed, or does not count as an
    /// update.
    pub how: Option<ChangeKind>,
    /// The keys of a volume. Only the latest version keeps them, to be compared with the next.
    pub keys: Option<Vec<Key>>,
    /// Each key's id with its edition, sorted.
    editions: Vec<(u64, u32)>,
    /// The volume has too many keys to follow.
    is_too_large: bool,
    /// The `config.update` that reported this version, if there was one.
    pub update: Option<UpdateMark>,
    /// The cgroups that have loaded this version, each with the id of the key that it loaded.
    pub loaded_by: BTreeSet<(CgroupId, u64)>,
}

pub struct Reader {
    pub comm: String,
    pub executable: Option<String>,
    pub cgroup: CgroupId,
    pub path: String,
    /// What the reader runs on, which is its latest successful load.
    pub identity: Identity,
    /// The version of the latest load, whether or not that load succeeded.
    pub tried: Version,
    pub behind_since: Option<Moment>,
    /// kubelet had already removed the file behind the reader's `subPath` mount when the agent
    /// started.
    pub has_dead_mount: bool,
    /// The reader only stands for its container's mount, and was not seen to load anything.
    pub is_mount: bool,
    /// Whether the reader was behind at the last review of its file.
    pub is_behind: bool,
    /// When the process exited.
    pub gone: Option<Moment>,
}

/// How a reader's version compares with the latest version.
#[derive(Clone, Copy, PartialEq)]
pub enum ReaderStatus {
    Current,
    /// The reader has run on an old version since this time.
    Behind(Moment),
    /// The reader's mount can never show the latest version. The time is that of the change, if the
    /// change was observed.
    CannotReload(Option<Moment>),
}

impl Reader {
    pub fn new(process: &Process, cgroup: CgroupId, path: String, identity: Identity) -> Self {
        Self {
            comm: process.comm.clone(),
            executable: process.executable.clone(),
            cgroup,
            path,
            identity,
            tried: identity.version,
            behind_since: None,
            has_dead_mount: false,
            is_mount: false,
            is_behind: false,
            gone: None,
        }
    }
}

impl VersionState {
    pub fn new(version: Option<Version>, since: Moment, how: Option<ChangeKind>) -> Self {
        Self { version, since, how, ..Self::default() }
    }

    pub fn set_keys(&mut self, volume: &Volume) {
        let editions = volume.keys.iter().filter_map(|key| Some((key.id, key.edition?)));
        self.editions = editions.collect();
        self.editions.sort_unstable();
        self.is_too_large = volume.is_too_large;
        self.keys = if volume.is_too_large { None } else { Some(volume.keys.clone()) };
    }

    fn edition(&self, key: u64) -> Option<u32> {
        let index = self.editions.binary_search_by_key(&key, |(id, _)| *id).ok()?;
        Some(self.editions[index].1)
    }

    /// Whether a key has the same content in both versions. In a volume that is too large to
    /// follow, every key counts as unchanged.
    pub fn agrees_with(&self, other: &Self, key: u64) -> bool {
        self.is_too_large
            || other.is_too_large
            || self.edition(key).is_some_and(|edition| Some(edition) == other.edition(key))
    }
}

impl File {
    pub fn position(&self, version: Version) -> Option<usize> {
        self.states.iter().rposition(|state| state.version == Some(version))
    }

    /// Returns the state of a version that was seen at `time`. An unknown version is added as the
    /// latest if that is possible, and otherwise as the oldest.
    pub fn find_or_insert(
        &mut self,
        version: Version,
        time: Moment,
        may_be_latest: bool,
    ) -> &mut VersionState {
        if let Some(index) = self.position(version) {
            return &mut self.states[index];
        }

        let new = VersionState::new(Some(version), time, None);
        let index = match self.states.back_mut() {
            Some(latest) if !may_be_latest || time < latest.since => {
                self.states.push_front(new);
                self.trim(1);
                0
            }
            // The latest change was observed without its version, so this must be that version.
            Some(latest) if latest.version.is_none() => {
                latest.version = Some(version);
                self.states.len() - 1
            }
            _ => {
                self.push(new);
                self.states.len() - 1
            }
        };
        &mut self.states[index]
    }

    pub fn push(&mut self, state: VersionState) {
        for earlier in &mut self.states {
            earlier.keys = None;
        }
        self.states.push_back(state);
        self.trim(0);
    }

    /// Removes at most one old version, and never one before the index `first_removable`.
    fn trim(&mut self, first_removable: usize) {
        let is_in_use = |state: &VersionState| {
            self.readers.values().any(|reader| Some(reader.identity.version) == state.version)
        };
        let mut old = first_removable..self.states.len().saturating_sub(RECENT_STATES);
        if let Some(unused) = old.find(|index| !is_in_use(&self.states[*index])) {
            self.states.remove(unused);
        } else if self.states.len() > MAX_STATES {
            self.states.remove(first_removable);
        }
    }

    pub fn status_of(&self, reader: &Reader) -> ReaderStatus {
        let Identity { version, key, pinned, .. } = reader.identity;
        let position = self.position(version);
        let own = position.map(|index| &self.states[index]);
        let differs = |state: &VersionState| own.is_none_or(|own| !own.agrees_with(state, key));
        let later = || self.states.iter().skip(position.map_or(0, |index| index + 1));

        let is_outdated = later().next_back().is_some_and(differs);
        if !is_outdated {
            return if reader.has_dead_mount {
                ReaderStatus::CannotReload(None)
            } else {
                ReaderStatus::Current
            };
        }

        // A version whose change was not observed may be only a new timestamp, so it proves
        // nothing.
        let first_missed = later().find(|state| differs(state) && state.how.is_some());
        let since = first_missed.map(|missed| match reader.behind_since {
            Some(known) => known.min(missed.since),
            None => missed.since,
        });

        // A mount of a single file shows writes to that file, but not a file that replaces it. A
        // volume's keys are always replaced.
        let is_replaced = key != 0 || later().any(|state| state.how == Some(ChangeKind::Replaced));
        if pinned && is_replaced {
            return ReaderStatus::CannotReload(since);
        }
        match since {
            Some(since) => ReaderStatus::Behind(since),
            None => ReaderStatus::Current,
        }
    }
}
