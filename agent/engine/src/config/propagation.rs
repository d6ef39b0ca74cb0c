//! Matches loads to changes, to find out which processes have picked up each change.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use model::{
    CgroupId, FairMap, Holder, Loss, Moment, Request, TraceId,
    change::{Change, ChangeKind, Edit, Identity, Place, SubPath, Version, Volume, VolumePath},
    event::ConfigLoad,
    observation::Load,
};

use super::{
    files::Files,
    steps::LoadWithSteps,
    update::{PendingUpdate, UpdateToCount},
    versions::{File, Reader, VersionState},
};
use crate::{cgroups::Cgroups, context::Context};

const MAX_PENDING: usize = 1024;
const MAX_PARKED: usize = 256;
const MAX_COUNTED_EDITS: usize = 256;
/// A load of an emptied file counts as torn for this long. After that, the file is meant to be
/// empty.
const EMPTY_FILE_GRACE: Duration = Duration::from_secs(10);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(30);

/// A namespace's count is dropped after this long without an update.
const UPDATE_COUNT_RETENTION: Duration = Duration::from_hours(24);

#[derive(Default)]
pub struct Propagation {
    pub files: Files,
    /// The changes that are not yet reported, by serial number.
    pending: FairMap<u64, PendingUpdate>,
    serial: u64,
    /// The count of updates in each namespace.
    pub updates: BTreeMap<String, UpdateCount>,
    /// The latest `ConfigMap` edits that have been counted.
    counted_edits: VecDeque<TraceId>,
    swept: Moment,
    reconciled: Moment,
}

#[derive(Default)]
pub struct UpdateCount {
    pub count: u64,
    latest: Moment,
}

impl Propagation {
    /// Queues a change. If the cap evicts a pending update, this returns the loads that were parked
    /// on it.
    pub fn changed(&mut self, change: Change, context: &mut Context) -> Vec<LoadWithSteps> {
        if change.how == ChangeKind::Populated {
            // The first write to a new volume is not an update. The volume's directory may have the
            // inode of an earlier volume, so the earlier one is forgotten.
            self.files.forget(change.place);
            if let Some(file) = self.files.follow(change.place, Holder::NODE, context) {
                file.push(VersionState::new(change.version, change.time, None));
            }
            return Vec::new();
        }
        if let Some(file) = self.files.get_mut(change.place) {
            file.deleted = None;
        }

        self.serial += 1;
        let holder = self.files.holder(change.place);
        self.pending.insert(holder, self.serial, PendingUpdate::new(change, context.now));
        let Some((_, evicted)) = self.pending.evict_beyond(MAX_PENDING) else { return Vec::new() };
        context.lose(Loss::TooManyFiles);
        evicted.parked
    }

    pub fn deleted(&mut self, place: Place, now: Moment) {
        if let Some(file) = self.files.get_mut(place) {
            file.deleted = Some(now);
        }
    }

    pub fn volume_scanned(&mut self, volume: &Volume, cgroups: &Cgroups, context: &mut Context) {
        let mut is_pending = false;
        for pending in self.pending.values_mut() {
            if pending.change.place == volume.place {
                is_pending |= pending.volume_scanned(volume, cgroups, context);
            }
        }

        let pod_uid = VolumePath::parse(&volume.path).and_then(|path| path.pod_uid);
        let holder = pod_uid.map_or(Holder::NODE, Holder::of_pod);
        let Some(file) = self.files.follow(volume.place, holder, context) else { return };
        file.volume_path = Some(volume.path.clone());
        // A pending update adds its version to the file itself, when it is reported.
        if !is_pending && let Some(version) = volume.version {
            file.find_or_insert(version, context.now, true).set_keys(volume);
            self.files.staleness.review_soon(volume.place);
        }
    }

    pub fn edited(&mut self, place: Place, time: Moment, edit: Option<Edit>) {
        let mut all = self.pending.values_mut();
        if let Some(pending) =
            all.find(|pending| pending.change.place == place && pending.change.time == time)
        {
            pending.edited(edit);
        }
    }

    /// Parks a load if the update of its version is still pending. Otherwise this returns the load.
    pub fn park(&mut self, ready: LoadWithSteps, context: &mut Context) -> Option<LoadWithSteps> {
        let mut all = self.pending.values_mut();
        let Some(pending) = all.rfind(|pending| is_load_of(&ready.load, pending.change)) else {
            return Some(ready);
        };
        if pending.parked.len() >= MAX_PARKED {
            context.lose(Loss::TooManyFiles);
            return Some(ready);
        }
        pending.parked.push(ready);
        None
    }

    /// Records which version a process now runs on. Adds to `event` whether the load was torn, and
    /// which update it picked up.
    pub fn loaded(
        &mut self,
        load: &Load,
        event: &mut ConfigLoad,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        event.torn = load.torn;
        let Some(identity) = load.identity else { return };
        let Some(cgroup) = load.process.cgroup else { return };
        let Identity { place, version, key, pinned } = identity;
        let holder = cgroups.tree.holder(Some(cgroup));
        let Some(file) = self.files.follow(place, holder, context) else { return };

        // An open after the deletion shows that the file is back, unless a mount kept the old one
        // alive.
        if !pinned && file.deleted.is_some_and(|deleted| deleted < load.started) {
            file.deleted = None;
        }

        let previous_version = previously_tried(file, load, key);
        let is_known_version = file.position(version).is_some();
        // A torn load got a half-written file, which is not a version.
        let is_real_version = is_known_version || !load.torn;
        if is_real_version {
            let is_subpath = pinned && key != 0;
            let state = file.find_or_insert(version, load.started, !is_subpath);
            event.torn = is_torn(load, state);

            let is_first_in_cgroup = state.loaded_by.insert((cgroup, key));
            let is_reload = match previous_version {
                Some(previous) => previous != version,
                // A container that started after the change has nothing to catch up with.
                None => {
                    is_first_in_cgroup
                        && cgroups.tree.get(cgroup).is_some_and(|own| own.found < state.since)
                }
            };
            if is_reload {
                link_to_update(load, event, state, cgroup, cgroups);
            }
        }

        let Some(pid) = load.process.pid else { return };
        let mut needs_review = is_real_version && !is_known_version;
        let has_failed = !is_real_version || event.error.is_some();
        if has_failed && previous_version.is_some() {
            // The process keeps running on the version that it had.
            if is_real_version && let Some(reader) = file.readers.get_mut(&(pid, key)) {
                needs_review |= reader.tried != version;
                reader.tried = version;
            }
        } else {
            let reader = Reader::new(&load.process, cgroup, event.path.clone(), identity);
            self.files.add_reader(holder, pid, reader, load.started, context);
        }
        if needs_review {
            self.files.staleness.review_soon(place);
        }
    }

    /// Adds a reader for a `subPath` mount that existed before the agent started.
    pub fn mounted(&mut self, mount: SubPath, cgroups: &Cgroups, context: &mut Context) {
        let SubPath { process, path, identity, dead } = mount;
        let Some(pid) = process.pid else { return };
        let Some(cgroup) = process.cgroup else { return };
        let now = context.now;
        let holder = cgroups.tree.holder(Some(cgroup));
        let Some(file) = self.files.follow(identity.place, holder, context) else { return };
        file.find_or_insert(identity.version, now, false);
        let reader = Reader::new(&process, cgroup, path, identity);
        let reader = Reader { has_dead_mount: dead, is_mount: true, ..reader };
        self.files.add_reader(holder, pid, reader, now, context);
    }

    /// Reports the next update that is due, and returns the loads that were parked on it.
    pub fn next_update(
        &mut self,
        time: Moment,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) -> Option<Vec<LoadWithSteps>> {
        let serial = self.first_due(time)?;
        let mut pending = self.pending.remove(&serial)?;
        let place = pending.change.place;
        if let Some(file) = self.files.follow(place, Holder::NODE, context)
            && let Some(update) = pending.finish(file, cgroups, context)
        {
            self.count(update, context.now);
        }
        self.files.staleness.review_soon(place);
        Some(pending.parked)
    }

    /// The serial number of the first update that is due. The updates of one place keep their
    /// order.
    fn first_due(&self, time: Moment) -> Option<u64> {
        let mut seen_places = BTreeSet::new();
        for (serial, pending) in self.pending.iter() {
            let is_first_of_place = seen_places.insert(pending.change.place);
            if is_first_of_place && pending.is_due(time) {
                return Some(*serial);
            }
        }
        None
    }

    /// One edit counts as one update, however many of the node's pods mount the `ConfigMap`.
    fn count(&mut self, update: UpdateToCount, now: Moment) {
        if let Some(edit) = update.edit {
            if self.counted_edits.contains(&edit) {
                return;
            }
            self.counted_edits.push_back(edit);
            if self.counted_edits.len() > MAX_COUNTED_EDITS {
                self.counted_edits.pop_front();
            }
        }

        let updates = self.updates.entry(update.namespace).or_default();
        updates.count += 1;
        updates.latest = now;
    }

    pub fn tick(&mut self, cgroups: &Cgroups, context: &mut Context) {
        let now = context.now;
        if now - self.swept >= SWEEP_INTERVAL {
            self.swept = now;
            self.files.sweep(cgroups, now);
            self.updates.retain(|_, updates| now - updates.latest < UPDATE_COUNT_RETENTION);
        }
        self.files.review(cgroups, context);
        if now - self.reconciled >= RECONCILE_INTERVAL {
            self.reconciled = now;
            context.effects.requests.push(Request::Reconcile(self.files.followed().into()));
        }
    }
}

/// Whether a load opened the version that a change wrote. If that version is not known, any later
/// load of the place counts.
fn is_load_of(load: &Load, change: Change) -> bool {
    let Some(identity) = load.identity else { return false };
    if identity.place != change.place {
        return false;
    }
    match change.version {
        Some(version) => version == identity.version,
        None => load.started >= change.time,
    }
}

/// The version that the same process loaded last time, whether or not that load succeeded.
fn previously_tried(file: &File, load: &Load, key: u64) -> Option<Version> {
    let reader = file.readers.get(&(load.process.pid?, key))?;
    // If that reader exited before this load, its pid has been reused.
    if reader.gone.is_some_and(|gone| gone <= load.started) {
        return None;
    }
    Some(reader.tried)
}

/// Whether a load of this version got a half-written file.
fn is_torn(load: &Load, state: &VersionState) -> bool {
    // The load may have got the finished file before the writer closed it.
    let was_finished = state.how.is_some() && state.since >= load.started;
    let is_between_writes =
        state.how == Some(ChangeKind::Emptied) && load.started - state.since < EMPTY_FILE_GRACE;
    (load.torn && !was_finished) || is_between_writes
}

/// Puts a reload into the trace of its version's update, if there was one, and records the lag.
fn link_to_update(
    load: &Load,
    event: &mut ConfigLoad,
    state: &VersionState,
    cgroup: CgroupId,
    cgroups: &mut Cgroups,
) {
    let Some(mark) = &state.update else { return };
    let lag_ns = (load.started - state.since).as_nanos() as u64;
    event.reload_lag_ns = Some(lag_ns);
    event.update = Some(mark.span);

    let workload = cgroups.workload_of(Some(cgroup));
    workload.counters.reload_lags.get_or_insert_default().observe(lag_ns);
    workload.mark(mark);
}
