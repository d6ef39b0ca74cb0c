//! Schedules the inspections of the paths that readers have used.
//!
//! The probes see what happens to a file. They do not see that a path has come to lead elsewhere,
//! or that a directory has gained a name. So the agent looks each path up again from time to time.
//! An inspection also reads the file, which shows whether a change has changed the content.

use std::{collections::BTreeMap, time::Duration};

use model::{
    Bucket, Cap, CgroupId, FairMap, Loss, Moment, PathQuery, Request,
    change::{Place, Route, Version},
};

use super::files::Files;
use crate::{cgroups::Cgroups, context::Context};

const MAX_ROUTES: Cap = Cap(16_384, Loss::TooManyFiles);
/// The interval for a path with a symlink, a directory, and a file that has just been deleted.
const SHORT_INTERVAL: Duration = Duration::from_secs(3);
/// Any other path leads elsewhere only if one of its directories is replaced, which is rare.
const LONG_INTERVAL: Duration = Duration::from_mins(1);
/// The most periodic inspections in one second, for the whole node.
const MAX_EACH_SECOND: usize = 20;
/// This many of a cgroup's new paths are inspected at once, and the others in the periodic rounds. A
/// program that reads more is likely to be reading data, and often ends before their turn comes.
const NEW_PATH_BURST: u32 = 64;
const NEW_PATH_INTERVAL: Duration = Duration::from_millis(250);
/// A load can take this long to become a reader, and a crashed reader may be back by then.
const UNUSED_TIMEOUT: Duration = Duration::from_secs(40);
const MAX_PIDS: usize = 2;

pub struct Watch {
    pub is_directory: bool,
    /// When the route was first used.
    pub since: Moment,
    /// The version that the latest inspection found.
    pub found: Option<Version>,
    /// An inspection has arrived at the same place as the probes. Until then, a different place may
    /// only mean that the file system numbers its inodes differently for the two.
    pub is_confirmed: bool,
    pub has_symlink: bool,
    pub missing_since: Option<Moment>,
    /// The version of the latest load.
    loaded: Option<Version>,
    last_used: Moment,
    last_asked: Moment,
}

impl Watch {
    /// Makes the next round inspect the route in full.
    pub fn look_again(&mut self) {
        self.found = None;
        self.last_asked = Moment(0);
    }
}

#[derive(Default)]
pub struct Routes {
    watches: FairMap<Route, Watch>,
    new_paths: BTreeMap<CgroupId, Bucket>,
    last_round: Moment,
}

impl Routes {
    pub fn get_mut(&mut self, route: &Route) -> Option<&mut Watch> {
        self.watches.get_mut(route)
    }

    pub fn remove(&mut self, route: &Route) {
        self.watches.remove(route);
    }

    /// Returns a route's watch, and creates it if needed.
    pub fn watch(
        &mut self,
        route: &Route,
        is_directory: bool,
        time: Moment,
        cgroups: &Cgroups,
        context: &mut Context,
    ) -> Option<&mut Watch> {
        if !self.watches.contains_key(route) {
            let watch = Watch {
                is_directory,
                since: time,
                found: None,
                is_confirmed: false,
                has_symlink: false,
                missing_since: None,
                loaded: None,
                last_used: context.now,
                last_asked: Moment(0),
            };
            self.watches.insert_within(
                MAX_ROUTES,
                cgroups.tree.holder(Some(route.cgroup)),
                route.clone(),
                watch,
                context,
            );
        }
        self.watches.get_mut(route)
    }

    /// The other places that this path has led to in this cgroup.
    pub fn alternatives(&self, route: &Route) -> Vec<Route> {
        let first = Route { place: Place(0), ..route.clone() };
        let last = Route { place: Place(u64::MAX), ..route.clone() };
        let routes = self.watches.range(first..=last).map(|(other, _)| other);
        routes.filter(|other| other.place != route.place).cloned().collect()
    }

    /// Has a route inspected if a process has just loaded a new version through it.
    pub fn used(&mut self, route: &Route, version: Version, pid: u32, context: &mut Context) {
        let Some(watch) = self.watches.get_mut(route) else { return };
        watch.last_used = context.now;
        let earlier = watch.loaded.replace(version);
        if earlier == Some(version) {
            return;
        }
        let mut may_ask = || {
            let bucket = self.new_paths.entry(route.cgroup).or_default();
            earlier.is_some() || bucket.admit(NEW_PATH_INTERVAL, NEW_PATH_BURST, context.now)
        };
        if watch.found != Some(version) && may_ask() {
            ask(route, watch, vec![pid], None, context);
        }
        // If the path led elsewhere before, a symlink has been pointed here.
        for earlier in self.alternatives(route) {
            if let Some(watch) = self.watches.get_mut(&earlier) {
                ask(&earlier, watch, vec![pid], None, context);
            }
        }
    }

    /// Has a file inspected through one of its readers. Returns whether an answer will come.
    pub fn inspect_now(&mut self, place: Place, files: &Files, context: &mut Context) -> bool {
        let Some(file) = files.get(place) else { return false };
        // A mount of the file alone may still show the old file, so any other route is better.
        let best = file
            .readers
            .values()
            .min_by_key(|reader| (reader.identity.pinned, reader.gone.is_some()));
        let Some(reader) = best else { return false };
        let route = Route { cgroup: reader.cgroup, path: reader.path.clone(), place };
        let Some(watch) = self.watches.get_mut(&route) else { return false };
        ask(&route, watch, living_pids(&route, files), None, context);
        context.policy.inspects_files
    }

    /// Asks for the inspections that are due. The workloads take turns.
    pub fn tick(&mut self, files: &Files, context: &mut Context) {
        let now = context.now;
        if now - self.last_round < Duration::from_secs(1) {
            return;
        }
        self.last_round = now;
        self.new_paths.retain(|_, bucket| !bucket.is_full(now));

        let mut due = BTreeMap::<CgroupId, Vec<(Moment, &Route)>>::new();
        for (route, watch) in self.watches.iter() {
            let is_urgent = watch.has_symlink
                || watch.missing_since.is_some()
                || watch.is_directory
                || files.get(route.place).is_some_and(|file| file.deleted.is_some());
            let interval = if is_urgent { SHORT_INTERVAL } else { LONG_INTERVAL };
            if watch.last_asked == Moment(0) || now - watch.last_asked >= interval {
                due.entry(route.cgroup).or_default().push((watch.last_asked, route));
            }
        }
        let mut turns = Vec::new();
        for mut routes in due.into_values() {
            routes.sort_by_key(|(asked, _)| *asked);
            turns.extend(routes.into_iter().take(MAX_EACH_SECOND).enumerate());
        }
        turns.sort_by_key(|(turn, (asked, _))| (*turn, *asked));
        turns.truncate(MAX_EACH_SECOND);

        let chosen: Vec<Route> = turns.into_iter().map(|(_, (_, route))| route.clone()).collect();
        for route in chosen {
            let pids = living_pids(&route, files);
            let Some(watch) = self.watches.get_mut(&route) else { continue };
            watch.last_asked = now;
            if !pids.is_empty() {
                ask(&route, watch, pids, watch.found, context);
            }
        }
    }

    /// Forgets the routes that have had no reader for a while.
    pub fn sweep(&mut self, files: &Files, now: Moment) {
        self.watches.retain(|route, watch| {
            if files.readers_by(route).next().is_some() {
                watch.last_used = now;
            }
            now - watch.last_used < UNUSED_TIMEOUT
        });
    }
}

fn living_pids(route: &Route, files: &Files) -> Vec<u32> {
    let living = files.readers_by(route).filter(|(_, reader)| reader.gone.is_none());
    living.map(|(pid, _)| pid).take(MAX_PIDS).collect()
}

fn ask(
    route: &Route,
    watch: &mut Watch,
    pids: Vec<u32>,
    unless_version: Option<Version>,
    context: &mut Context,
) {
    watch.last_asked = context.now;
    if context.policy.inspects_files {
        let is_directory = watch.is_directory;
        let query = PathQuery { route: route.clone(), pids, is_directory, unless_version };
        context.effects.requests.push(Request::Inspect(query.into()));
    }
}
