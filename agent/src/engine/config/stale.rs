//! Announcing the workloads that run on an old version, and when they no longer do.

use std::collections::{BTreeMap, BTreeSet};

use super::versions::{File, Standing};
use crate::{
    engine::{cgroups::Cgroups, context::Context, seconds},
    model::{
        CgroupId, Event, Moment,
        change::Place,
        event::{Body, ConfigFresh, ConfigStale, StaleReason},
    },
};

#[derive(Default)]
pub struct Staleness {
    /// The files that have had news, or have a reader behind.
    unsettled: BTreeSet<Place>,
    /// One for each cgroup and path, however many processes share it.
    announced: BTreeMap<Place, BTreeMap<(CgroupId, String), Announced>>,
}

struct Announced {
    at: Moment,
    stale: ConfigStale,
}

impl Staleness {
    pub fn review_soon(&mut self, place: Place) {
        self.unsettled.insert(place);
    }

    pub fn paths(&self) -> impl Iterator<Item = &(CgroupId, String)> {
        self.announced.values().flat_map(BTreeMap::keys)
    }

    pub fn review(
        &mut self,
        files: &mut BTreeMap<Place, File>,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        self.unsettled.retain(|place| {
            let (is_behind, mut stale) =
                files.get_mut(place).map(|file| judge(file, cgroups, context)).unwrap_or_default();
            let (now, latest) = (
                context.now,
                files.get(place).and_then(|file| file.states.back()?.update.as_ref()),
            );
            let mut tell = |cgroup, body| {
                let event = cgroups.event(Some(cgroup), now, body, context);
                context
                    .effects
                    .events
                    .push(Event { trace_id: latest.map(|update| update.span.trace_id), ..event });
            };

            let announced = self.announced.entry(*place).or_default();
            for ((cgroup, path), was) in announced.extract_if(.., |key, _| !stale.contains_key(key))
            {
                tell(
                    cgroup,
                    Body::ConfigFresh(ConfigFresh { path, stale_seconds: seconds(now - was.at) }),
                );
            }
            while let Some((key, stale)) = stale.pop_first() {
                let before = announced.get(&key);
                if before.is_none_or(|before| {
                    (before.stale.reason, &before.stale.error) != (stale.reason, &stale.error)
                }) {
                    tell(key.0, Body::ConfigStale(stale.clone()));
                    announced.insert(
                        key,
                        Announced { at: before.map_or(now, |before| before.at), stale },
                    );
                }
            }
            if announced.is_empty() {
                self.announced.remove(place);
            }
            is_behind
        });
    }
}

/// Whether any reader is behind, and those that have been for too long.
fn judge(
    file: &mut File,
    cgroups: &Cgroups,
    context: &Context,
) -> (bool, BTreeMap<(CgroupId, String), ConfigStale>) {
    let standings: Vec<_> = file.readers.values().map(|reader| file.standing(reader)).collect();
    let update = file.states.back().and_then(|latest| Some(latest.update.as_ref()?.span));
    let (mut is_behind, mut stale) = (false, BTreeMap::new());
    for (((pid, _), reader), standing) in file.readers.iter_mut().zip(standings) {
        let (reason, since) = match standing {
            Standing::Behind(since) => (StaleReason::NotReloaded, Some(since)),
            Standing::Stranded(since) => (StaleReason::Subpath, since),
            Standing::Current => {
                reader.behind_since = None;
                continue;
            }
        };
        if reader.gone.is_some() || !cgroups.is_alive(reader.cgroup) {
            continue;
        }
        (is_behind, reader.behind_since) = (true, since);
        let behind = since.map(|since| context.now - since);
        let is_overdue = behind
            .zip(context.policy.stale_after)
            .is_some_and(|(behind, allowed)| behind >= allowed);
        if is_overdue || reason == StaleReason::Subpath {
            let first = || ConfigStale {
                pid: *pid,
                comm: reader.comm.clone(),
                path: reader.path.clone(),
                reason,
                error: (reader.tried != reader.identity.version).then(|| "parse_failed".into()),
                processes: 0,
                behind_seconds: behind.map(seconds),
                update,
            };
            stale.entry((reader.cgroup, reader.path.clone())).or_insert_with(first).processes += 1;
        }
    }
    (is_behind, stale)
}
