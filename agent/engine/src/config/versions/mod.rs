//! Holds what is known of the followed files, and takes each change from pending to reported.
//!
//! [`files`] stores each [`file`] with its readers, and their recent forks and exits in a [`family`].
//! A change becomes an [`update`], which [`owners`] names and [`edits`] counts. [`routes`] schedules
//! the [`inspection`]s that find what no probe sees, and [`rendering`] finds a file's sources.

mod edits;
pub mod family;
pub mod file;
pub mod files;
mod inspection;
pub mod owners;
mod rendering;
mod routes;
mod update;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use model::{
    Cap, FairMap, Holder, Loss, Moment, ProjectedVolume, Request,
    change::{Change, ChangeKind, Edit, Place, Volume, VolumePath},
    observation::Load,
};

use self::{
    edits::Edits,
    file::{File, Kind, VersionState},
    files::Files,
    owners::VolumeOwners,
    rendering::Renderings,
    routes::Routes,
    update::{Cause, PendingUpdate},
};
use super::loads::steps::LoadWithSteps;
use crate::{cgroups::Cgroups, context::Context};

const MAX_PENDING: Cap = Cap(1024, Loss::TooManyFiles);
const MAX_PARKED: usize = 256;
/// A file beyond these is only followed for longer, within the cap on files.
const MAX_EARLY_DELETIONS: usize = 8192;
/// Nearly every load has been reported by then.
const MAX_LOAD_DELAY: Duration = Duration::from_secs(5);
const RECONCILE_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Versions {
    pub files: Files,
    pub routes: Routes,
    pub renderings: Renderings,
    pub edits: Edits,
    /// The changes that are not yet reported, by serial number.
    pending: FairMap<u64, PendingUpdate>,
    /// The loads whose update the cap has evicted. They are reported at the next tick.
    pub unparked: Vec<LoadWithSteps>,
    /// The deletions of files whose first load had not been reported yet.
    early_deletions: BTreeMap<Place, Moment>,
    serial: u64,
    reconciled: Moment,
}

/// A change that has become the latest version of its file.
pub struct Finished {
    pub place: Place,
    /// A later change to the same file is pending already.
    pub is_superseded: bool,
    /// The loads that were waiting for it.
    pub parked: Vec<LoadWithSteps>,
}

impl Versions {
    /// Takes in a change that the probes have seen.
    pub fn changed(&mut self, mut change: Change, cgroups: &Cgroups, context: &mut Context) {
        self.early_deletions.remove(&change.place);
        if change.how == ChangeKind::Populated {
            // The first write to a new volume is not an update. The volume's directory may have the
            // inode of an earlier volume, so the earlier one is forgotten.
            self.files.forget(change.place);
            if let Some(file) = self.files.follow_mut(change.place, Holder::NODE, context) {
                file.push(VersionState::new(change.version, change.time, None));
            }
            return;
        }
        if let Some(file) = self.files.get_mut(change.place) {
            file.baseline = None;
            file.is_restored = false;
            // A file that is written after a deletion is another file.
            if file.deleted.take().is_some() && change.how == ChangeKind::Written {
                change.how = ChangeKind::Replaced;
            }
        }

        let mut pending = PendingUpdate::new(change, context.now);
        if change.how != ChangeKind::Swapped {
            pending.causes = self.renderings.possible_sources(&change);
            if self.routes.inspect_now(change.place, &self.files, context) {
                pending.await_inspection();
            }
        }
        self.queue(pending, cgroups, context);
    }

    fn queue(&mut self, pending: PendingUpdate, cgroups: &Cgroups, context: &mut Context) {
        self.serial += 1;
        let evicted = self.pending.insert_within(
            MAX_PENDING,
            self.holder_of(&pending.change, cgroups),
            self.serial,
            pending,
            context,
        );
        if let Some((_, mut evicted)) = evicted {
            self.unparked.append(&mut evicted.parked);
        }
    }

    fn holder_of(&self, change: &Change, cgroups: &Cgroups) -> Holder {
        self.files.holder(change.place).unwrap_or_else(|| cgroups.tree.holder(change.cgroup))
    }

    pub fn pending_of(&self, place: Place) -> impl Iterator<Item = &PendingUpdate> {
        self.pending.values().filter(move |pending| pending.change.place == place)
    }

    pub fn deleted(&mut self, place: Place, now: Moment) {
        if let Some(file) = self.files.get_mut(place) {
            file.deleted = Some(now);
            // The probes do not see a successor that is made with `link` or `symlink`.
            if file.volume_path().is_none() {
                file.baseline = file.latest_version();
            }
        } else if self.early_deletions.len() < MAX_EARLY_DELETIONS {
            self.early_deletions.insert(place, now);
        }
    }

    pub fn volume_scanned(&mut self, volume: &Volume, cgroups: &Cgroups, context: &mut Context) {
        self.find_missed_swap(volume, cgroups, context);
        let mut is_pending = false;
        for pending in self.pending.values_mut() {
            if pending.change.place == volume.place {
                is_pending |= pending.volume_scanned(volume, cgroups, context);
            }
        }

        let pod_uid = VolumePath::parse(&volume.path).and_then(|path| path.pod_uid);
        let holder = pod_uid.map_or(Holder::NODE, Holder::of_pod);
        let Some(file) = self.files.follow_mut(volume.place, holder, context) else { return };
        file.kind = Kind::Volume { path: volume.path.clone() };
        // A pending update adds its version to the file itself, when it is reported.
        if !is_pending && let Some(version) = volume.version {
            file.find_or_insert(version, context.now, true).set_keys(volume);
        }
        self.open_if_projected(volume.place, cgroups, context);
    }

    /// Only the pod's spec tells which files of a projected volume are no secret, and it may come late.
    fn open_if_projected(&mut self, place: Place, cgroups: &Cgroups, context: &mut Context) {
        let unopened = self.files.get(place).filter(|file| !file.is_opened);
        let Some(path) = unopened.and_then(File::volume_path).map(String::from) else { return };
        if let Some(ProjectedVolume { public, .. }) = VolumeOwners::of(&path, cgroups).projected
            && let Some(file) = self.files.get_mut(place)
        {
            file.is_opened = true;
            context.effects.requests.push(Request::OpenVolume { place, path, public });
        }
    }

    /// Takes in that the API server has described a pod that has projected volumes.
    pub fn pod_described(&mut self, uid: &str, cgroups: &Cgroups, context: &mut Context) {
        let of_pod = self.files.iter().filter(|(_, file)| {
            file.volume_path()
                .and_then(VolumePath::parse)
                .is_some_and(|path| path.pod_uid == Some(uid))
        });
        for place in of_pod.map(|(place, _)| place).collect::<Vec<_>>() {
            self.open_if_projected(place, cgroups, context);
        }
    }

    /// Queues the swap of a restored volume that happened while no agent was running.
    fn find_missed_swap(&mut self, volume: &Volume, cgroups: &Cgroups, context: &mut Context) {
        let Some(version) = volume.version else { return };
        let Some(file) = self.files.get_mut(volume.place) else { return };
        file.is_restored = false;
        if file.baseline.take().is_none_or(|baseline| baseline == version) {
            return;
        }
        let change = Change {
            time: volume.swapped.unwrap_or(volume.prompted).min(volume.prompted),
            place: volume.place,
            version: Some(version),
            how: ChangeKind::Swapped,
            pid: None,
            cgroup: None,
            size: None,
        };
        let mut pending = PendingUpdate::new(change, context.now);
        pending.is_from_downtime = true;
        self.queue(pending, cgroups, context);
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

    /// Reports the next update that is due.
    pub fn next_update(
        &mut self,
        time: Moment,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) -> Option<Finished> {
        let serial = self.first_due(time)?;
        let mut pending = self.pending.remove(&serial)?;
        let place = pending.change.place;
        let is_superseded = self.pending_of(place).next().is_some();
        self.files.follow(place, self.holder_of(&pending.change, cgroups), context);

        let cause = self.cause_of(&pending);
        if let Some(file) = self.files.get_mut(place) {
            pending.finish(file, cause, &mut self.edits, cgroups, context);
            // A file that was broken only between two quick writes is not worth a report.
            if is_superseded && let Some(latest) = file.states.back_mut() {
                latest.forget_syntax();
            }
        }
        Some(Finished { place, is_superseded, parked: pending.parked })
    }

    fn cause_of(&mut self, pending: &PendingUpdate) -> Option<Cause> {
        if pending.change.how == ChangeKind::Swapped {
            return None;
        }
        if !self.files.get(pending.change.place)?.is_directory() {
            return self.renderings.written(&pending.change, &mut self.files);
        }
        let volume = self.files.get(*pending.causes.first()?)?;
        Some(Cause { trace_id: Some(volume.latest_update()?.trace_id), rendered_from: None })
    }

    /// The serial number of the first update that is due. The updates of one place keep their
    /// order, and an update comes after those that may have caused it.
    fn first_due(&self, time: Moment) -> Option<u64> {
        let mut seen_places = BTreeSet::new();
        for (serial, pending) in self.pending.iter() {
            let awaits_cause = pending.causes.iter().any(|cause| seen_places.contains(cause));
            let is_first_of_place = seen_places.insert(pending.change.place);
            if is_first_of_place && !awaits_cause && pending.is_due(time) {
                return Some(*serial);
            }
        }
        None
    }

    /// Forgets what is no longer in use. A file for which `is_broken` holds is kept.
    pub fn sweep(&mut self, is_broken: impl Fn(Place) -> bool, cgroups: &Cgroups, now: Moment) {
        // A temporary file would otherwise be followed for as long as its reader lives.
        let is_due = |_: &Place, at: &mut Moment| now - *at >= MAX_LOAD_DELAY;
        for (place, at) in self.early_deletions.extract_if(.., is_due) {
            if let Some(file) = self.files.get_mut(place)
                && file.volume_path().is_none()
                && file.readers.values().all(|reader| reader.loaded <= at)
            {
                file.deleted.get_or_insert(at);
            }
        }
        self.renderings.expire(&mut self.files, cgroups, now);
        self.files.sweep(is_broken, cgroups, now);
        self.routes.sweep(&self.files, now);
        self.edits.forget_old(now);
    }

    /// Asks the sources for the inspections that are due, and tells them what to keep watching.
    pub fn tick(&mut self, context: &mut Context) {
        self.routes.tick(&self.files, context);
        if context.now - self.reconciled >= RECONCILE_INTERVAL {
            self.reconciled = context.now;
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
