//! Stores the followed files and their readers, within caps that the workloads share.

use std::{collections::BTreeSet, time::Duration};

use model::{FairMap, Followed, Holder, Loss, Moment, change::Place};

use super::{
    stale::Staleness,
    versions::{File, Reader, ReaderStatus},
};
use crate::{cgroups::Cgroups, context::Context};

const MAX_FILES: usize = 8192;
const MAX_READERS: usize = 16_384;
const MAX_EXITS: usize = 16_384;
/// Exits are remembered because a load is reported some time after it began, and its process may
/// have exited by then.
const EXIT_RETENTION: Duration = Duration::from_secs(35);
/// An update is described a moment after the change, from the readers at the time of the change.
/// So a reader is kept for this long after it exits.
const GONE_READER_RETENTION: Duration = Duration::from_secs(10);
/// A file with no reader is forgotten after this long.
const IDLE_FILE_TIMEOUT: Duration = Duration::from_mins(1);
/// A volume with no reader is forgotten after this long, unless the table is over half full.
const IDLE_VOLUME_TIMEOUT: Duration = Duration::from_hours(168);
/// Some editors and deploy tools delete a file and then write its successor.
const DELETED_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Files {
    by_place: FairMap<Place, File>,
    /// An index of all readers by pid, place and key. It enforces their cap.
    readers: FairMap<(u32, Place, u64), ()>,
    /// The pid and the time of each recent exit.
    exits: BTreeSet<(u32, Moment)>,
    pub staleness: Staleness,
}

impl Files {
    pub fn get_mut(&mut self, place: Place) -> Option<&mut File> {
        self.by_place.get_mut(&place)
    }

    pub fn holder(&self, place: Place) -> Holder {
        self.by_place.holder(&place).unwrap_or(Holder::NODE)
    }

    /// Begins to follow a file, unless it is followed already. The first workload that is known to
    /// use the file is charged for it. Returns `None` if the cap evicts this very file.
    pub fn follow(
        &mut self,
        place: Place,
        holder: Holder,
        context: &mut Context,
    ) -> Option<&mut File> {
        let charged = self.by_place.holder(&place);
        if charged.is_none_or(|charged| charged == Holder::NODE) {
            let file = self.by_place.remove(&place).unwrap_or_default();
            self.by_place.insert(holder, place, file);
            if let Some((evicted, file)) = self.by_place.evict_beyond(MAX_FILES) {
                context.lose(Loss::TooManyFiles);
                self.drop_readers(evicted, &file);
                self.staleness.forget(evicted);
            }
        }
        let file = self.by_place.get_mut(&place)?;
        file.touched = context.now;
        Some(file)
    }

    /// Stops following a file. Its stale readers will be reported as fresh.
    pub fn forget(&mut self, place: Place) {
        if let Some(file) = self.by_place.remove(&place) {
            self.drop_readers(place, &file);
            self.staleness.review_soon(place);
        }
    }

    fn drop_readers(&mut self, place: Place, file: &File) {
        for (pid, key) in file.readers.keys() {
            self.readers.remove(&(*pid, place, *key));
        }
    }

    /// Adds or replaces a reader. `began` is the start of the load that made the process a reader.
    pub fn add_reader(
        &mut self,
        holder: Holder,
        pid: u32,
        mut reader: Reader,
        began: Moment,
        context: &mut Context,
    ) {
        let place = reader.identity.place;
        let key = reader.identity.key;
        let Some(file) = self.by_place.get_mut(&place) else { return };

        let mut later_exits = self.exits.range((pid, began)..=(pid, Moment(u64::MAX)));
        reader.gone = later_exits.next().map(|(_, at)| *at);

        let is_current = file.status_of(&reader) == ReaderStatus::Current;
        let replaced = file.readers.insert((pid, key), reader);
        if !is_current || replaced.is_some_and(|replaced| replaced.is_behind) {
            self.staleness.review_soon(place);
        }

        self.readers.insert(holder, (pid, place, key), ());
        if let Some(((pid, place, key), ())) = self.readers.evict_beyond(MAX_READERS) {
            context.lose(Loss::TooManyFiles);
            let evicted =
                self.by_place.get_mut(&place).and_then(|file| file.readers.remove(&(pid, key)));
            if let Some(reader) = evicted
                && reader.is_behind
            {
                self.staleness.forget_reader(place, &reader);
            }
        }
    }

    /// Marks a process's readers as gone.
    pub fn exited(&mut self, pid: u32, at: Moment) {
        // An exit that is left out here is found again when the readers are next reconciled.
        if self.exits.len() < MAX_EXITS {
            self.exits.insert((pid, at));
        }

        let own = (pid, Place(0), 0)..=(pid, Place(u64::MAX), u64::MAX);
        for ((_, place, key), ()) in self.readers.range(own) {
            let file = self.by_place.get_mut(place);
            if let Some(reader) = file.and_then(|file| file.readers.get_mut(&(pid, *key))) {
                reader.gone.get_or_insert(at);
                if reader.is_behind {
                    self.staleness.review_soon(*place);
                }
            }
        }
    }

    /// Reports the readers that have become stale or fresh.
    pub fn review(&mut self, cgroups: &Cgroups, context: &mut Context) {
        self.staleness.review(&mut self.by_place, cgroups, context);
    }

    /// Forgets the readers that have gone, and the files that are deleted or unused.
    pub fn sweep(&mut self, cgroups: &Cgroups, now: Moment) {
        self.exits.retain(|(_, at)| now - *at < EXIT_RETENTION);
        let is_crowded = self.by_place.len() > MAX_FILES / 2;
        let mut forgotten = Vec::new();
        for (&place, file) in self.by_place.range_mut(..) {
            let has_gone = |_: &(u32, u64), reader: &mut Reader| {
                !cgroups.tree.is_alive(reader.cgroup)
                    || reader.gone.is_some_and(|gone| now - gone >= GONE_READER_RETENTION)
            };
            for ((pid, key), _) in file.readers.extract_if(.., has_gone) {
                self.readers.remove(&(pid, place, key));
            }
            for state in &mut file.states {
                state.loaded_by.retain(|(id, _)| cgroups.tree.is_alive(*id));
            }

            let idle_timeout = if file.volume_path.is_some() && !is_crowded {
                IDLE_VOLUME_TIMEOUT
            } else {
                IDLE_FILE_TIMEOUT
            };
            let is_idle = file.readers.is_empty() && now - file.touched >= idle_timeout;
            let is_deleted = file.deleted.is_some_and(|deleted| now - deleted >= DELETED_GRACE);
            if is_deleted || is_idle {
                forgotten.push(place);
            }
        }
        for place in forgotten {
            self.forget(place);
        }
    }

    /// Lists the places and the living readers that the sources must keep watching.
    pub fn followed(&self) -> Followed {
        let readers = self.by_place.values().flat_map(|file| &file.readers);
        let loaders = readers.filter(|(_, reader)| reader.gone.is_none() && !reader.is_mount);
        let pids: BTreeSet<u32> = loaders.map(|((pid, _), _)| *pid).collect();
        Followed {
            places: self.by_place.iter().map(|(place, _)| *place).collect(),
            readers: pids.into_iter().collect(),
        }
    }
}
