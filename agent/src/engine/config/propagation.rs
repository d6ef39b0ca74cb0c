//! Following each change to the processes that load it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use super::{
    stale::Staleness,
    update::{Counted, Pending},
    versions::{File, Reader, State},
};
use crate::{
    engine::{cgroups::Cgroups, context::Context},
    model::{
        CgroupId, Loss, Moment, TraceId,
        change::{Change, Edit, How, Identity, Place, SubPath, Volume},
        event::ConfigLoad,
        observation::{Load, Process, Step},
    },
};

const MAX_FILES: usize = 8192;
const MAX_READERS: usize = 16_384;
const MAX_PENDING: usize = 1024;
const MAX_PARKED: usize = 256;
/// A load is reported some time after it began, and its process may have gone by then.
const EXITS_KEPT: Duration = Duration::from_secs(35);
/// A file with no reader is forgotten after the first of these, and a volume after the second.
const IDLE: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(7 * 86_400)];
/// A file that has been empty for longer is meant to be.
const BRIEFLY: Duration = Duration::from_secs(10);
const SWEEP_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Propagation {
    files: BTreeMap<Place, File>,
    /// Oldest first.
    pending: Vec<Pending>,
    /// Every reader's process, place and key.
    readers: BTreeSet<(u32, Place, u64)>,
    exits: BTreeSet<(u32, Moment)>,
    pub staleness: Staleness,
    /// By namespace, with the time of the latest.
    pub updates: BTreeMap<String, (u64, Moment)>,
    counted_edits: VecDeque<TraceId>,
    swept: Moment,
}

impl Propagation {
    fn file(&mut self, place: Place, context: &mut Context) -> Option<&mut File> {
        if self.files.len() >= MAX_FILES && !self.files.contains_key(&place) {
            context.effects.losses.push(Loss::TooManyFiles);
            return None;
        }
        let file = self.files.entry(place).or_default();
        file.touched = context.now;
        Some(file)
    }

    pub fn changed(&mut self, change: Change, context: &mut Context) -> Option<()> {
        if change.how == How::Populated {
            // Its folder may have the inode of an earlier volume.
            self.files.remove(&change.place);
            let first = State { version: change.version, since: change.time, ..State::default() };
            self.file(change.place, context)?.push(first);
        } else if self.pending.len() < MAX_PENDING {
            self.pending.push(Pending::new(change, context.now));
        } else {
            context.effects.losses.push(Loss::TooManyFiles);
        }
        Some(())
    }

    pub fn looked_into(
        &mut self,
        volume: Volume,
        cgroups: &Cgroups,
        context: &mut Context,
    ) -> Option<()> {
        let pending =
            self.pending.iter_mut().filter(|pending| pending.change.place == volume.place);
        let is_pending = pending
            .fold(false, |any, pending| pending.looked_into(&volume, cgroups, context) | any);
        let now = context.now;
        let file = self.file(volume.place, context)?;
        file.volume_path = Some(volume.path);
        if let Some(version) = volume.version.filter(|_| !is_pending) {
            file.locate(version, now, true).keys = Some(volume.keys);
            self.staleness.review_soon(volume.place);
        }
        Some(())
    }

    pub fn edited(&mut self, place: Place, time: Moment, edit: Option<Edit>) {
        let is_it =
            |pending: &&mut Pending| (pending.change.place, pending.change.time) == (place, time);
        if let Some(pending) = self.pending.iter_mut().find(is_it) {
            pending.edited(edit);
        }
    }

    /// Hands the load back unless it is of a version whose update has yet to be announced.
    pub fn park(&mut self, load: Load, steps: Vec<Step>) -> Option<(Load, Vec<Step>)> {
        let is_of = |Change { place, version, time, .. }: Change| {
            load.identity.is_some_and(|own| {
                own.place == place
                    && version.map_or(load.started >= time, |version| version == own.version)
            })
        };
        match self.pending.iter_mut().rfind(|pending| is_of(pending.change)) {
            Some(pending) if pending.parked.len() < MAX_PARKED => {
                pending.parked.push((load, steps))
            }
            _ => return Some((load, steps)),
        }
        None
    }

    /// Notes what a process now runs on, and adds to the load's event what that tells.
    pub fn loaded(
        &mut self,
        load: &Load,
        event: &mut ConfigLoad,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) -> Option<()> {
        event.torn = load.torn;
        let (identity, cgroup) = load.identity.zip(load.process.cgroup)?;
        let Identity { place, version, key, pinned } = identity;
        let file = self.file(place, context)?;
        let reader = load.process.pid.and_then(|pid| file.readers.get(&(pid, key)));
        let tried = reader
            .filter(|reader| reader.gone.is_none_or(|gone| gone > load.started))
            .map(|reader| reader.tried);

        // What a torn load got is no version at all.
        let is_version = !load.torn || file.position(version).is_some();
        if is_version {
            let state = file.locate(version, load.started, !(pinned && key != 0));
            // It may have got the finished file before its writer closed it.
            let was_finished = state.how.is_some() && state.since >= load.started;
            let is_between_writes =
                state.how == Some(How::Emptied) && load.started - state.since < BRIEFLY;
            event.torn = (load.torn && !was_finished) || is_between_writes;
            let is_first_in_cgroup = state.loaded_by.insert((cgroup, key));
            // A container that started after the change has nothing to catch up with.
            let was_there = cgroups.get(cgroup).is_some_and(|cgroup| cgroup.found < state.since);
            if let Some(mark) = &state.update
                && tried.map_or(is_first_in_cgroup && was_there, |tried| tried != version)
            {
                let lag_ns = (load.started - state.since).as_nanos() as u64;
                (event.reload_lag_ns, event.update) = (Some(lag_ns), Some(mark.span));
                let workload = cgroups.workload_of(Some(cgroup));
                workload.counters.reload_lags.get_or_insert_default().observe(lag_ns);
                workload.mark(mark);
            }
        }

        let pid = load.process.pid?;
        if tried.is_some() && (!is_version || event.error.is_some()) {
            let reader = file.readers.get_mut(&(pid, key))?;
            reader.tried = if is_version { version } else { reader.tried };
            self.staleness.review_soon(place);
            return Some(());
        }
        self.add_reader(&load.process, &event.path, identity, load.started, context).map(drop)
    }

    pub fn mounted(&mut self, mount: SubPath, context: &mut Context) -> Option<()> {
        let now = context.now;
        self.file(mount.identity.place, context)?.locate(mount.identity.version, now, false);
        self.add_reader(&mount.process, &mount.path, mount.identity, now, context)?.is_stranded =
            mount.dead;
        Some(())
    }

    fn add_reader(
        &mut self,
        process: &Process,
        path: &str,
        identity: Identity,
        began: Moment,
        context: &mut Context,
    ) -> Option<&mut Reader> {
        let (pid, cgroup) = process.pid.zip(process.cgroup)?;
        let Identity { place, key, version, .. } = identity;
        if self.readers.len() >= MAX_READERS && !self.readers.contains(&(pid, place, key)) {
            context.effects.losses.push(Loss::TooManyFiles);
            return None;
        }
        self.readers.insert((pid, place, key));
        self.staleness.review_soon(place);
        let reader = Reader {
            comm: process.comm.clone(),
            cgroup,
            path: path.into(),
            identity,
            tried: version,
            behind_since: None,
            is_stranded: false,
            gone: self
                .exits
                .range((pid, began)..=(pid, Moment(u64::MAX)))
                .next()
                .map(|(_, at)| *at),
        };
        Some(self.files.get_mut(&place)?.readers.entry((pid, key)).insert_entry(reader).into_mut())
    }

    pub fn exited(&mut self, pid: u32, at: Moment) {
        self.exits.insert((pid, at));
        for (_, place, key) in
            self.readers.range((pid, Place(0), 0)..=(pid, Place(u64::MAX), u64::MAX))
        {
            if let Some(reader) =
                self.files.get_mut(place).and_then(|file| file.readers.get_mut(&(pid, *key)))
            {
                reader.gone.get_or_insert(at);
                self.staleness.review_soon(*place);
            }
        }
    }

    /// Announces the next update that is due, and returns the loads that waited for it.
    pub fn next_update(
        &mut self,
        time: Moment,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) -> Option<Vec<(Load, Vec<Step>)>> {
        // One place's updates keep their order.
        let mut places = BTreeSet::new();
        let index = self
            .pending
            .iter()
            .position(|pending| places.insert(pending.change.place) && pending.is_due(time))?;
        let mut pending = self.pending.remove(index);
        let place = pending.change.place;
        if let Some(counted) =
            self.file(place, context).and_then(|file| pending.conclude(file, cgroups, context))
        {
            self.count(counted, context.now);
        }
        self.staleness.review_soon(place);
        Some(pending.parked)
    }

    /// One edit is one update, however many of the node's pods mount it.
    fn count(&mut self, Counted { namespace, edit }: Counted, now: Moment) {
        if edit.is_none_or(|edit| !self.counted_edits.contains(&edit)) {
            self.counted_edits.extend(edit);
            self.counted_edits.drain(..self.counted_edits.len().saturating_sub(256));
            let (count, latest) = self.updates.entry(namespace).or_default();
            (*count, *latest) = (*count + 1, now);
        }
    }

    pub fn tick(&mut self, cgroups: &Cgroups, context: &mut Context) {
        self.staleness.review(&mut self.files, cgroups, context);
        let now = context.now;
        if now - self.swept < SWEEP_EVERY {
            return;
        }
        self.swept = now;
        self.exits.retain(|(_, at)| now - *at < EXITS_KEPT);
        self.updates.retain(|_, (_, latest)| now - *latest < Duration::from_secs(86_400));
        let is_crowded = self.files.len() > MAX_FILES / 2;
        let is_alive = |id: CgroupId| cgroups.is_alive(id);
        self.files.retain(|_, file| {
            file.readers.retain(|_, reader| {
                is_alive(reader.cgroup) && reader.gone.is_none_or(|gone| now - gone < SWEEP_EVERY)
            });
            file.states
                .iter_mut()
                .for_each(|state| state.loaded_by.retain(|(id, _)| is_alive(*id)));
            !file.readers.is_empty()
                || now - file.touched < IDLE[usize::from(file.volume_path.is_some() && !is_crowded)]
        });
        let files = &self.files;
        self.readers.retain(|(pid, place, key)| {
            files.get(place).is_some_and(|file| file.readers.contains_key(&(*pid, *key)))
        });
    }
}
