//! Following each change to the processes that load it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use model::{
    FairMap, Holder, Loss, Moment, Request, TraceId,
    change::{Change, Edit, How, Identity, Place, SubPath, Volume, VolumePath},
    event::ConfigLoad,
    observation::{Load, Step},
};

use super::{
    files::Files,
    update::{Counted, Pending},
    versions::{Reader, State},
};
use crate::{cgroups::Cgroups, context::Context};

const MAX_PENDING: usize = 1024;
const MAX_PARKED: usize = 256;
/// A file that has been empty for longer is meant to be.
const EMPTY_FILE_GRACE: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Propagation {
    pub files: Files,
    /// By serial number.
    pending: FairMap<u64, Pending>,
    serial: u64,
    /// By namespace, with the time of the latest.
    pub updates: BTreeMap<String, (u64, Moment)>,
    counted_edits: VecDeque<TraceId>,
    swept: Moment,
    reconciled: Moment,
}

impl Propagation {
    /// Returns the loads that were waiting for an update that has now lost its place.
    pub fn changed(&mut self, change: Change, context: &mut Context) -> Vec<(Load, Vec<Step>)> {
        if change.how == How::Populated {
            // Its directory may have the inode of an earlier volume.
            self.files.forget(change.place);
            if let Some(file) = self.files.follow(change.place, Holder::NODE, context) {
                file.push(State::new(change.version, change.time, None));
            }
            return Vec::new();
        }
        if let Some(file) = self.files.get_mut(change.place) {
            file.deleted = None;
        }
        self.serial += 1;
        let holder = self.files.holder(change.place);
        self.pending.insert(holder, self.serial, Pending::new(change, context.now));
        let Some((_, evicted)) = self.pending.evict_beyond(MAX_PENDING) else { return Vec::new() };
        context.lose(Loss::TooManyFiles);
        evicted.parked
    }

    pub fn deleted(&mut self, place: Place, now: Moment) {
        if let Some(file) = self.files.get_mut(place) {
            file.deleted = Some(now);
        }
    }

    pub fn looked_into(&mut self, volume: Volume, cgroups: &Cgroups, context: &mut Context) {
        let mut is_pending = false;
        for pending in self.pending.values_mut() {
            if pending.change.place == volume.place {
                is_pending |= pending.looked_into(&volume, cgroups, context);
            }
        }
        let now = context.now;
        let pod_uid = VolumePath::parse(&volume.path).and_then(|path| path.pod_uid);
        let holder = pod_uid.map_or(Holder::NODE, Holder::of_pod);
        let Some(file) = self.files.follow(volume.place, holder, context) else { return };
        file.volume_path = Some(volume.path.clone());
        if let Some(version) = volume.version.filter(|_| !is_pending) {
            file.locate(version, now, true).looked_into(&volume);
            self.files.staleness.review_soon(volume.place);
        }
    }

    pub fn edited(&mut self, place: Place, time: Moment, edit: Option<Edit>) {
        let is_it =
            |pending: &&mut Pending| (pending.change.place, pending.change.time) == (place, time);
        if let Some(pending) = self.pending.values_mut().find(is_it) {
            pending.edited(edit);
        }
    }

    /// Hands the load back unless it is of a version whose update has yet to be announced.
    pub fn park(
        &mut self,
        load: Load,
        steps: Vec<Step>,
        context: &mut Context,
    ) -> Option<(Load, Vec<Step>)> {
        let is_of = |Change { place, version, time, .. }: Change| {
            load.identity.is_some_and(|own| {
                own.place == place
                    && version.map_or(load.started >= time, |version| version == own.version)
            })
        };
        let Some(pending) = self.pending.values_mut().rfind(|pending| is_of(pending.change)) else {
            return Some((load, steps));
        };
        if pending.parked.len() >= MAX_PARKED {
            context.lose(Loss::TooManyFiles);
            return Some((load, steps));
        }
        pending.parked.push((load, steps));
        None
    }

    /// Notes what a process now runs on, and adds to the load's event what that tells.
    pub fn loaded(
        &mut self,
        load: &Load,
        event: &mut ConfigLoad,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        event.torn = load.torn;
        let Some((identity, cgroup)) = load.identity.zip(load.process.cgroup) else { return };
        let Identity { place, version, key, pinned } = identity;
        let holder = cgroups.tree.holder(Some(cgroup));
        let Some(file) = self.files.follow(place, holder, context) else { return };
        if !pinned && file.deleted.is_some_and(|deleted| deleted < load.started) {
            file.deleted = None;
        }
        let is_new_version = file.position(version).is_none();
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
                state.how == Some(How::Emptied) && load.started - state.since < EMPTY_FILE_GRACE;
            event.torn = (load.torn && !was_finished) || is_between_writes;
            let is_first_in_cgroup = state.loaded_by.insert((cgroup, key));
            // A container that started after the change has nothing to catch up with.
            let was_there =
                cgroups.tree.get(cgroup).is_some_and(|cgroup| cgroup.found < state.since);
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

        let Some(pid) = load.process.pid else { return };
        let mut has_news = is_new_version && is_version;
        if tried.is_some() && (!is_version || event.error.is_some()) {
            // It goes on with what it had.
            if is_version && let Some(reader) = file.readers.get_mut(&(pid, key)) {
                has_news |= std::mem::replace(&mut reader.tried, version) != version;
            }
        } else {
            let reader = Reader::new(&load.process, cgroup, event.path.clone(), identity);
            self.files.add_reader(holder, pid, reader, load.started, context);
        }
        if has_news {
            self.files.staleness.review_soon(place);
        }
    }

    pub fn mounted(&mut self, mount: SubPath, cgroups: &Cgroups, context: &mut Context) {
        let SubPath { process, path, identity, dead } = mount;
        let Some((pid, cgroup)) = process.pid.zip(process.cgroup) else { return };
        let now = context.now;
        let holder = cgroups.tree.holder(Some(cgroup));
        let Some(file) = self.files.follow(identity.place, holder, context) else { return };
        file.locate(identity.version, now, false);
        let reader = Reader::new(&process, cgroup, path, identity);
        let reader = Reader { is_stranded: dead, is_mount: true, ..reader };
        self.files.add_reader(holder, pid, reader, now, context);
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
        let (&serial, _) = self
            .pending
            .iter()
            .find(|(_, pending)| places.insert(pending.change.place) && pending.is_due(time))?;
        let mut pending = self.pending.remove(&serial)?;
        let place = pending.change.place;
        let file = self.files.follow(place, Holder::NODE, context);
        if let Some(counted) = file.and_then(|file| pending.conclude(file, cgroups, context)) {
            self.count(counted, context.now);
        }
        self.files.staleness.review_soon(place);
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
        let now = context.now;
        if now - self.swept >= SWEEP_INTERVAL {
            self.swept = now;
            self.files.sweep(cgroups, now);
            self.updates.retain(|_, (_, latest)| now - *latest < Duration::from_hours(24));
        }
        self.files.review(cgroups, context);
        if now - self.reconciled >= RECONCILE_INTERVAL {
            self.reconciled = now;
            context.effects.requests.push(Request::Reconcile(self.files.followed().into()));
        }
    }
}
