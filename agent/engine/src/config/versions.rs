//! The versions that one file or volume has had, and which of them each reader runs on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use model::{
    Bucket, CgroupId, Moment, Process,
    change::{How, Identity, Key, Version, Volume},
};

use crate::cgroups::UpdateMark;

/// Beyond this many, the oldest that no reader has goes.
const RECENT_STATES: usize = 8;
const MAX_STATES: usize = 64;

#[derive(Default)]
pub struct File {
    /// Oldest first.
    pub states: VecDeque<State>,
    /// By process and key.
    pub readers: BTreeMap<(u32, u64), Reader>,
    pub volume_path: Option<String>,
    pub touched: Moment,
    /// When it was deleted, unless another file has taken its place since.
    pub deleted: Option<Moment>,
    pub update_events: Bucket,
}

/// One version.
#[derive(Default)]
pub struct State {
    pub version: Option<Version>,
    /// When it came, or was first seen.
    pub since: Moment,
    /// `None` unless it was seen to come.
    pub how: Option<How>,
    /// Only the latest version keeps these, to be compared with the next.
    pub keys: Option<Vec<Key>>,
    /// Each key's id with its edition, sorted.
    editions: Vec<(u64, u32)>,
    /// Its keys are too many to follow.
    is_too_large: bool,
    /// Its `config.update`, if it had one.
    pub update: Option<UpdateMark>,
    /// The cgroups that have loaded it, with the key.
    pub loaded_by: BTreeSet<(CgroupId, u64)>,
}

pub struct Reader {
    pub comm: String,
    pub executable: Option<String>,
    pub cgroup: CgroupId,
    pub path: String,
    /// What it runs on: its latest good load.
    pub identity: Identity,
    /// Its latest load, good or not.
    pub tried: Version,
    pub behind_since: Option<Moment>,
    /// Its mount was dead before the agent came.
    pub is_stranded: bool,
    /// It only stands for its container's mount, and was not seen to load anything.
    pub is_mount: bool,
    /// Whether it was behind when its file was last judged.
    pub is_behind: bool,
    pub gone: Option<Moment>,
}

/// How a reader stands.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Current,
    Behind(Moment),
    /// It can never see the latest version. Since when, if that was seen.
    Stranded(Option<Moment>),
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
            is_stranded: false,
            is_mount: false,
            is_behind: false,
            gone: None,
        }
    }
}

impl State {
    pub fn new(version: Option<Version>, since: Moment, how: Option<How>) -> Self {
        Self { version, since, how, ..Self::default() }
    }

    pub fn looked_into(&mut self, volume: &Volume) {
        let editions = volume.keys.iter().filter_map(|key| Some((key.id, key.edition?)));
        self.editions = editions.collect();
        self.editions.sort_unstable();
        self.is_too_large = volume.is_too_large;
        self.keys = (!volume.is_too_large).then(|| volume.keys.clone());
    }

    fn edition(&self, key: u64) -> Option<u32> {
        let index = self.editions.binary_search_by_key(&key, |(id, _)| *id).ok()?;
        Some(self.editions[index].1)
    }

    /// Whether a key is the same in both. In a volume that is too large, none is called changed.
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

    /// Finds a version that was seen at `time`, giving it a place in the order if it is new.
    pub fn locate(&mut self, version: Version, time: Moment, may_be_latest: bool) -> &mut State {
        let new = || State::new(Some(version), time, None);
        let index = match (self.position(version), self.states.back_mut()) {
            (Some(index), _) => index,
            (None, Some(latest)) if !may_be_latest || time < latest.since => {
                self.states.push_front(new());
                self.trim(1);
                0
            }
            (None, Some(latest)) if latest.version.is_none() => {
                latest.version = Some(version);
                self.states.len() - 1
            }
            (None, _) => {
                self.push(new());
                self.states.len() - 1
            }
        };
        &mut self.states[index]
    }

    pub fn push(&mut self, state: State) {
        self.states.iter_mut().for_each(|earlier| earlier.keys = None);
        self.states.push_back(state);
        self.trim(0);
    }

    /// Leaves the first `spared` alone.
    fn trim(&mut self, spared: usize) {
        let is_held = |state: &State| {
            self.readers.values().any(|reader| Some(reader.identity.version) == state.version)
        };
        let old = spared..self.states.len().saturating_sub(RECENT_STATES);
        let unheld = old.into_iter().find(|index| !is_held(&self.states[*index]));
        if let Some(index) = unheld.or((self.states.len() > MAX_STATES).then_some(spared)) {
            self.states.remove(index);
        }
    }

    pub fn standing(&self, reader: &Reader) -> Standing {
        let Identity { version, key, pinned, .. } = reader.identity;
        let position = self.position(version);
        let own = position.map(|index| &self.states[index]);
        let differs = |state: &&State| own.is_none_or(|own| !own.agrees_with(state, key));
        let later = self.states.iter().skip(position.map_or(0, |index| index + 1));
        if later.clone().next_back().as_ref().is_none_or(|x| !differs(x)) {
            return if reader.is_stranded { Standing::Stranded(None) } else { Standing::Current };
        }
        // A version that nobody saw come may be only a new time stamp, so it proves nothing.
        let since = later
            .clone()
            .filter(differs)
            .find(|state| state.how.is_some())
            .map(|state| state.since);
        let since = since.map(|since| reader.behind_since.map_or(since, |known| known.min(since)));
        let is_replaced = key != 0 || later.clone().any(|state| state.how == Some(How::Replaced));
        match since {
            _ if pinned && is_replaced => Standing::Stranded(since),
            Some(since) => Standing::Behind(since),
            None => Standing::Current,
        }
    }
}
