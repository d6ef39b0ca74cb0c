//! Reports the workloads that run on an old version as stale, and later as fresh.
//!
//! A file is reviewed only when it or its readers have changed, or when a reader's time to reload
//! runs out. So a reader that stays behind for ever costs nothing more.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    CgroupId, Event, FairMap, Moment,
    change::Place,
    event::{Body, ConfigFresh, ConfigStale, LoadError, StaleReason, UpdateSpan},
};

use super::versions::{File, Reader, ReaderStatus};
use crate::{
    cgroups::Cgroups,
    context::Context,
    events::{event_in, seconds},
};

/// A cgroup, and the path by which that cgroup opens the file.
type Subject = (CgroupId, String);

#[derive(Default)]
pub struct Staleness {
    /// When each file is to be reviewed next.
    deadlines: BTreeMap<Place, Moment>,
    /// The same deadlines, in order of time.
    queue: BTreeSet<(Moment, Place)>,
    /// What is reported as stale. A cgroup and path has one entry, however many processes share it.
    reported: BTreeMap<Place, BTreeMap<Subject, Reported>>,
    #[cfg(test)]
    pub reviews: usize,
}

struct Reported {
    at: Moment,
    stale: ConfigStale,
}

#[derive(Default)]
struct Findings {
    stale: BTreeMap<Subject, ConfigStale>,
    /// When the next reader that is behind will become stale.
    next_deadline: Option<Moment>,
}

impl Staleness {
    pub fn review_soon(&mut self, place: Place) {
        self.schedule(place, Some(Moment(0)));
    }

    pub fn cgroup_removed(&mut self, id: CgroupId) {
        let has_cgroup = |subjects: &BTreeMap<Subject, Reported>| {
            subjects.range((id, String::new())..).next().is_some_and(|((own, _), _)| *own == id)
        };
        let places = self.reported.iter().filter(|(_, subjects)| has_cgroup(subjects));
        let places: Vec<Place> = places.map(|(place, _)| *place).collect();
        for place in places {
            self.review_soon(place);
        }
    }

    /// Forgets a file that a cap evicted. Its readers are not known to be fresh, so there is no
    /// event.
    pub fn forget(&mut self, place: Place) {
        self.schedule(place, None);
        self.reported.remove(&place);
    }

    /// Forgets a reader that a cap evicted, also without an event.
    pub fn forget_reader(&mut self, place: Place, reader: &Reader) {
        if let Some(reported) = self.reported.get_mut(&place) {
            reported.remove(&(reader.cgroup, reader.path.clone()));
            self.review_soon(place);
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Subject> {
        self.reported.values().flat_map(BTreeMap::keys)
    }

    pub fn review(
        &mut self,
        files: &mut FairMap<Place, File>,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        while let Some(&(due, place)) = self.queue.first()
            && due <= context.now
        {
            let findings = files
                .get_mut(&place)
                .map(|file| check_readers(file, cgroups, context))
                .unwrap_or_default();
            self.schedule(place, findings.next_deadline.filter(|due| *due > context.now));
            self.report_changes(place, files.get(&place), findings.stale, cgroups, context);
            #[cfg(test)]
            {
                self.reviews += 1;
            }
        }
    }

    fn schedule(&mut self, place: Place, due: Option<Moment>) {
        if let Some(former) = self.deadlines.remove(&place) {
            self.queue.remove(&(former, place));
        }
        if let Some(due) = due {
            self.deadlines.insert(place, due);
            self.queue.insert((due, place));
        }
    }

    /// Emits events for the differences between `stale` and what was reported before.
    fn report_changes(
        &mut self,
        place: Place,
        file: Option<&File>,
        stale: BTreeMap<Subject, ConfigStale>,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        let now = context.now;
        let trace_id = file.and_then(latest_update).map(|update| update.trace_id);
        let mut emit = |cgroup, body| {
            let event = event_in(Some(cgroup), now, body, cgroups, context);
            context.effects.events.push(Event { trace_id, ..event });
        };

        let reported = self.reported.entry(place).or_default();
        for ((cgroup, path), was) in reported.extract_if(.., |key, _| !stale.contains_key(key)) {
            let stale_seconds = seconds(now - was.at);
            emit(cgroup, Body::ConfigFresh(ConfigFresh { path, stale_seconds }));
        }
        for (subject, stale) in stale {
            let before = reported.get(&subject);
            let is_unchanged = before.is_some_and(|before| {
                before.stale.reason == stale.reason && before.stale.error == stale.error
            });
            if is_unchanged {
                continue;
            }
            let (cgroup, _) = subject;
            emit(cgroup, Body::ConfigStale(stale.clone()));
            let at = before.map_or(now, |before| before.at);
            reported.insert(subject, Reported { at, stale });
        }
        if reported.is_empty() {
            self.reported.remove(&place);
        }
    }
}

/// The update that reported the file's latest version.
fn latest_update(file: &File) -> Option<UpdateSpan> {
    let mark = file.states.back()?.update.as_ref()?;
    Some(mark.span)
}

/// Updates which of a file's readers are behind, and finds those that are stale.
fn check_readers(file: &mut File, cgroups: &Cgroups, context: &Context) -> Findings {
    let statuses: Vec<_> = file.readers.values().map(|reader| file.status_of(reader)).collect();
    let update = latest_update(file);

    let mut findings = Findings::default();
    for (((pid, _), reader), status) in file.readers.iter_mut().zip(statuses) {
        reader.is_behind = false;
        let (reason, since) = match status {
            ReaderStatus::Behind(since) => (StaleReason::NotReloaded, Some(since)),
            ReaderStatus::CannotReload(since) => (StaleReason::Subpath, since),
            ReaderStatus::Current => {
                reader.behind_since = None;
                continue;
            }
        };
        if reader.gone.is_some() || !cgroups.tree.is_alive(reader.cgroup) {
            continue;
        }
        reader.is_behind = true;
        reader.behind_since = since;

        // A reader that is able to reload gets some time to do so.
        if let ReaderStatus::Behind(since) = status {
            let Some(allowed) = context.policy.stale_after else { continue };
            let deadline = since + allowed;
            if deadline > context.now {
                let earliest = findings.next_deadline.map_or(deadline, |next| next.min(deadline));
                findings.next_deadline = Some(earliest);
                continue;
            }
        }

        let has_failed_reload = reader.tried != reader.identity.version;
        let error = if has_failed_reload { Some(LoadError::ParseFailed) } else { None };
        // The event describes the first stale process, and counts the others.
        let first = || ConfigStale {
            pid: *pid,
            comm: reader.comm.clone(),
            executable: reader.executable.clone(),
            path: reader.path.clone(),
            reason,
            error,
            processes: 0,
            behind_seconds: since.map(|since| seconds(context.now - since)),
            update,
        };
        let subject = (reader.cgroup, reader.path.clone());
        findings.stale.entry(subject).or_insert_with(first).processes += 1;
    }
    findings
}
