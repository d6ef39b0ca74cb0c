//! The files that are followed, and their readers, within caps that workloads share.

use std::{collections::BTreeSet, time::Duration};

use model::{FairMap, Followed, Holder, Loss, Moment, change::Place};

use super::{
    stale::Staleness,
    versions::{File, Reader, Standing},
};
use crate::{cgroups::Cgroups, context::Context};

const MAX_FILES: usize = 8192;
const MAX_READERS: usize = 16_384;
const MAX_EXITS: usize = 16_384;
/// A load is reported some time after it began, and its process may have gone by then.
const EXIT_RETENTION: Duration = Duration::from_secs(35);
/// An update is described a moment after it came, by those who were reading the file then.
const GONE_READER_RETENTION: Duration = Duration::from_secs(10);
/// How long a file with no reader is remembered, and a volume.
const IDLE_FILE_TIMEOUT: Duration = Duration::from_mins(1);
const IDLE_VOLUME_TIMEOUT: Duration = Duration::from_hours(168);
/// Some editors and deploy tools delete a file and then write its successor.
const DELETED_GRACE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Files {
    by_place: FairMap<Place, File>,
    /// Every reader's process, place and key.
    readers: FairMap<(u32, Place, u64), ()>,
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
    /// use it is charged for it. `None` if that workload has no room for it.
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

    /// Whoever was stale for it no longer is.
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

    /// `began` is when the load began that made it one.
    pub fn add_reader(
        &mut self,
        holder: Holder,
        pid: u32,
        mut reader: Reader,
        began: Moment,
        context: &mut Context,
    ) {
        let (place, key) = (reader.identity.place, reader.identity.key);
        let Some(file) = self.by_place.get_mut(&place) else { return };
        reader.gone =
            self.exits.range((pid, began)..=(pid, Moment(u64::MAX))).next().map(|(_, at)| *at);
        let is_current = file.standing(&reader) == Standing::Current;
        let before = file.readers.insert((pid, key), reader);
        if !is_current || before.is_some_and(|before| before.is_behind) {
            self.staleness.review_soon(place);
        }

        self.readers.insert(holder, (pid, place, key), ());
        if let Some(((pid, place, key), ())) = self.readers.evict_beyond(MAX_READERS) {
            context.lose(Loss::TooManyFiles);
            let evicted =
                self.by_place.get_mut(&place).and_then(|file| file.readers.remove(&(pid, key)));
            if let Some(reader) = evicted.filter(|reader| reader.is_behind) {
                self.staleness.forget_reader(place, &reader);
            }
        }
    }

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
            let idle =
                if file.volume_path.is_some() && !is_crowded { IDLE_VOLUME_TIMEOUT } else { IDLE_FILE_TIMEOUT };
            if file.deleted.is_some_and(|deleted| now - deleted >= DELETED_GRACE)
                || (file.readers.is_empty() && now - file.touched >= idle)
            {
                forgotten.push(place);
            }
        }
        forgotten.into_iter().for_each(|place| self.forget(place));
    }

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
