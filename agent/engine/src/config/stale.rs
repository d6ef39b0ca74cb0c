//! Announcing the workloads that run on an old version, and when they no longer do.
//!
//! A file is judged only when it has news, or when a reader's time to reload it runs out. So a
//! reader that stays behind for ever costs nothing more.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    CgroupId, Event, FairMap, Moment,
    change::Place,
    event::{Body, ConfigFresh, ConfigStale, LoadError, StaleReason},
};

use super::versions::{File, Reader, Standing};
use crate::{cgroups::Cgroups, context::Context, events::event_in, seconds};

/// A cgroup, and the path that it knows a file by.
type Subject = (CgroupId, String);

#[derive(Default)]
pub struct Staleness {
    /// When each file is to be judged next, and the same in order of time.
    deadlines: BTreeMap<Place, Moment>,
    queue: BTreeSet<(Moment, Place)>,
    /// One for each cgroup and path, however many processes share it.
    announced: BTreeMap<Place, BTreeMap<Subject, Announced>>,
    #[cfg(test)]
    pub reviews: usize,
}

struct Announced {
    at: Moment,
    stale: ConfigStale,
}

#[derive(Default)]
struct Judgement {
    stale: BTreeMap<Subject, ConfigStale>,
    /// When the next reader that is behind will have been so for too long.
    next_deadline: Option<Moment>,
}

impl Staleness {
    pub fn review_soon(&mut self, place: Place) {
        self.schedule(place, Some(Moment(0)));
    }

    pub fn cgroup_removed(&mut self, id: CgroupId) {
        let has_it = |subjects: &BTreeMap<Subject, Announced>| {
            subjects.range((id, String::new())..).next().is_some_and(|((own, _), _)| *own == id)
        };
        let places = self.announced.iter().filter(|(_, subjects)| has_it(subjects));
        for place in places.map(|(place, _)| *place).collect::<Vec<_>>() {
            self.review_soon(place);
        }
    }

    /// For a file that lost its place under a cap. Nothing is known to be fresh, so nothing is said.
    pub fn forget(&mut self, place: Place) {
        self.schedule(place, None);
        self.announced.remove(&place);
    }

    /// The same for one reader.
    pub fn forget_reader(&mut self, place: Place, reader: &Reader) {
        if let Some(announced) = self.announced.get_mut(&place) {
            announced.remove(&(reader.cgroup, reader.path.clone()));
            self.review_soon(place);
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Subject> {
        self.announced.values().flat_map(BTreeMap::keys)
    }

    pub fn review(
        &mut self,
        files: &mut FairMap<Place, File>,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        while let Some(&(_, place)) = self.queue.first().filter(|(due, _)| *due <= context.now) {
            let judgement =
                files.get_mut(&place).map(|file| judge(file, cgroups, context)).unwrap_or_default();
            self.schedule(place, judgement.next_deadline.filter(|due| *due > context.now));
            self.announce(place, files.get(&place), judgement.stale, cgroups, context);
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

    fn announce(
        &mut self,
        place: Place,
        file: Option<&File>,
        stale: BTreeMap<Subject, ConfigStale>,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        let now = context.now;
        let trace_id =
            file.and_then(|file| Some(file.states.back()?.update.as_ref()?.span.trace_id));
        let mut tell = |cgroup, body| {
            let event = event_in(Some(cgroup), now, body, cgroups, context);
            context.effects.events.push(Event { trace_id, ..event });
        };

        let announced = self.announced.entry(place).or_default();
        for ((cgroup, path), was) in announced.extract_if(.., |key, _| !stale.contains_key(key)) {
            let stale_seconds = seconds(now - was.at);
            tell(cgroup, Body::ConfigFresh(ConfigFresh { path, stale_seconds }));
        }
        for (key, stale) in stale {
            let before = announced.get(&key);
            if before.is_none_or(|before| {
                (before.stale.reason, &before.stale.error) != (stale.reason, &stale.error)
            }) {
                tell(key.0, Body::ConfigStale(stale.clone()));
                let at = before.map_or(now, |before| before.at);
                announced.insert(key, Announced { at, stale });
            }
        }
        if announced.is_empty() {
            self.announced.remove(&place);
        }
    }
}

fn judge(file: &mut File, cgroups: &Cgroups, context: &Context) -> Judgement {
    let standings: Vec<_> = file.readers.values().map(|reader| file.standing(reader)).collect();
    let update = file.states.back().and_then(|latest| Some(latest.update.as_ref()?.span));
    let mut judgement = Judgement::default();
    for (((pid, _), reader), standing) in file.readers.iter_mut().zip(standings) {
        reader.is_behind = false;
        let (reason, since) = match standing {
            Standing::Behind(since) => (StaleReason::NotReloaded, Some(since)),
            Standing::Stranded(since) => (StaleReason::Subpath, since),
            Standing::Current => {
                reader.behind_since = None;
                continue;
            }
        };
        if reader.gone.is_some() || !cgroups.tree.is_alive(reader.cgroup) {
            continue;
        }
        reader.is_behind = true;
        reader.behind_since = since;
        let deadline =
            since.zip(context.policy.stale_after).map(|(since, allowed)| since + allowed);
        if reason == StaleReason::NotReloaded && deadline.is_none_or(|due| due > context.now) {
            judgement.next_deadline = judgement.next_deadline.into_iter().chain(deadline).min();
            continue;
        }
        let first = || ConfigStale {
            pid: *pid,
            comm: reader.comm.clone(),
            executable: reader.executable.clone(),
            path: reader.path.clone(),
            reason,
            error: (reader.tried != reader.identity.version).then_some(LoadError::ParseFailed),
            processes: 0,
            behind_seconds: since.map(|since| seconds(context.now - since)),
            update,
        };
        let subject = (reader.cgroup, reader.path.clone());
        judgement.stale.entry(subject).or_insert_with(first).processes += 1;
    }
    judgement
}
