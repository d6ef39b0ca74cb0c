//! Sums up how far each pod has taken the latest version of its `ConfigMap` volumes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use model::{
    CgroupId, Moment,
    change::{Identity, Place, VolumePath},
    delivery::{Evidence, PodDelivery, Use, VolumeDelivery},
};

use super::{
    behind,
    programs::ProgramKey,
    propagation::Propagation,
    reader::Reader,
    versions::{Comparison, File},
};
use crate::cgroups::Cgroups;

/// A load with no known outcome counts as read only once its process has survived it for this long.
const SURVIVAL_TIME: Duration = Duration::from_secs(2);
/// After a load or a change, a volume's evidence can go on changing for this long with no other cause.
const ACTIVE_TIME: Duration = Duration::from_secs(20);

/// Which pods to report on.
#[derive(Clone, Copy, PartialEq)]
pub enum Pods {
    All,
    /// Those whose evidence may be changing.
    Active,
}

/// The worst evidence so far for each container.
struct Collected<'a> {
    by_container: BTreeMap<Option<String>, Evidence>,
    pod_uid: &'a str,
    cgroups: &'a Cgroups,
}

impl Collected<'_> {
    fn is_alive(&self, reader: &Reader) -> bool {
        reader.gone.is_none() && self.cgroups.tree.is_alive(reader.cgroup)
    }

    /// Leaves out the processes of other pods and of the node, which can read any volume.
    fn add(&mut self, cgroup: CgroupId, evidence: Evidence) {
        let workload = self.cgroups.tree.workload(Some(cgroup));
        if workload.is_some_and(|workload| workload.pod_uid.as_deref() != Some(self.pod_uid)) {
            return;
        }
        let container = workload.and_then(|workload| workload.names.as_ref()?.container.clone());
        if self.by_container.get(&container).is_none_or(|known| known.state() < evidence.state()) {
            self.by_container.insert(container, evidence);
        }
    }
}

impl Propagation {
    pub fn deliveries(&self, pods: Pods, cgroups: &Cgroups, now: Moment) -> Vec<PodDelivery> {
        let volumes = || {
            self.files.iter().filter_map(|(place, file)| {
                let path = VolumePath::parse(file.volume_path.as_ref()?)?;
                Some((path.pod_uid?, path.name, place, file))
            })
        };
        let active: BTreeSet<&str> =
            volumes().filter(|(.., file)| self.is_active(file, now)).map(|(uid, ..)| uid).collect();
        if pods == Pods::Active && active.is_empty() {
            return Vec::new();
        }

        let mut unwatched_by_pod = BTreeMap::<&str, Vec<String>>::new();
        for (cgroup, workload) in cgroups.living_workloads() {
            let Some(uid) = workload.pod_uid.as_deref() else { continue };
            if pods == Pods::All || active.contains(uid) {
                let unwatched = unwatched_by_pod.entry(uid).or_default();
                if cgroup.predates_agent {
                    unwatched.extend(workload.names.as_ref().and_then(|own| own.container.clone()));
                }
            }
        }

        // If kubelet has made a volume anew, the newer one counts.
        let mut own: Vec<_> =
            volumes().filter(|(uid, ..)| unwatched_by_pod.contains_key(uid)).collect();
        own.sort_by_key(|(.., file)| file.touched);
        let places = own.into_iter().map(|(uid, name, place, _)| ((uid, name), place)).collect();

        let deliveries = unwatched_by_pod.into_iter().filter_map(|(uid, unwatched_containers)| {
            let delivery = self.pod_delivery(uid, &places, cgroups, now)?;
            Some(PodDelivery { unwatched_containers, ..delivery })
        });
        deliveries.collect()
    }

    fn is_active(&self, file: &File, now: Moment) -> bool {
        let has_moved = |file: &File| now - file.touched.max(file.reviewed) < ACTIVE_TIME;
        has_moved(file) || file.derived().filter_map(|place| self.files.get(place)).any(has_moved)
    }

    fn pod_delivery(
        &self,
        uid: &str,
        places: &BTreeMap<(&str, &str), Place>,
        cgroups: &Cgroups,
        now: Moment,
    ) -> Option<PodDelivery> {
        let pod = cgroups.names.pod(uid).filter(|pod| !pod.is_ignored)?;
        let config_maps = &cgroups.names.details(&pod)?.config_maps;
        if config_maps.is_empty() {
            return None;
        }

        let mut delivery = PodDelivery::default();
        for (name, config_map) in config_maps {
            let mut collected = Collected { by_container: BTreeMap::new(), pod_uid: uid, cgroups };
            let mut latest = None;
            if let Some(&place) = places.get(&(uid, name.as_str()))
                && let Some(file) = self.files.get(place)
            {
                latest = file.latest_version().map(|version| (place, version));
                delivery.is_changing |= file.is_restored || self.is_changing(place, file);
                self.collect(place, file, &mut collected, now);
                self.collect_renderings(place, file, &mut collected, now);
                self.collect_listers(file, &mut collected);
                self.collect_consumers(place, file, &mut collected);
            }
            delivery.volumes.push(VolumeDelivery {
                name: name.clone(),
                config_map: config_map.name.clone(),
                latest,
                evidence: collected.by_container.into_iter().collect(),
            });
        }
        Some(PodDelivery { pod, ..delivery })
    }

    fn is_changing(&self, place: Place, file: &File) -> bool {
        file.derived().chain([place]).any(|place| self.pending_of(place).next().is_some())
    }

    /// Collects what the readers of one file or volume have done with its latest version.
    fn collect(&self, place: Place, file: &File, collected: &mut Collected, now: Moment) {
        let Some(latest) = file.latest_version() else { return };
        let rejections = &self.outcomes.rejections;
        for (_, rejection) in rejections.refused().filter(|(_, own)| own.standing.place == place) {
            let standing = &rejection.standing;
            let evidence = if file.is_same(rejection.version, latest, standing.key) {
                Evidence::Rejected(standing.event.clone())
            } else {
                // The file has changed again, and the program has yet to show that it accepts that.
                let event = &standing.event;
                Evidence::Behind(Use { comm: event.comm.clone(), path: event.path.clone() })
            };
            collected.add(standing.cgroup, evidence);
        }
        for invalid in rejections.invalid().filter(|own| own.place == place) {
            // A key that nobody reads is known only by its path on the node.
            let mut event = invalid.event.clone();
            let volume = file.volume_path.as_ref().map(|path| format!("{path}/"));
            if let Some(key) = volume.and_then(|volume| invalid.event.path.strip_prefix(&volume)) {
                event.path = key.into();
            }
            collected.add(invalid.cgroup, Evidence::Invalid(event));
        }

        for ProgramKey { path, comm, cgroup } in self.outcomes.failing(place, &self.files) {
            collected.add(cgroup, Evidence::JustRead(Use { comm, path }));
        }
        for ((pid, _), reader) in &file.readers {
            if !collected.is_alive(reader) {
                continue;
            }
            let evidence = if let Some(stale) = self.files.staleness.report_on(place, reader) {
                Evidence::Stale(stale.clone())
            } else if !file.is_same(reader.identity.version, latest, reader.identity.key) {
                Evidence::Behind(use_of(reader))
            } else if reader.identity.version != latest {
                Evidence::Unchanged(use_of(reader))
            } else if reader.is_mount {
                continue;
            } else if reader.is_parsed {
                Evidence::Parsed(use_of(reader))
            } else if self.is_on_trial(*pid, reader, now) {
                Evidence::JustRead(use_of(reader))
            } else {
                Evidence::Read(use_of(reader))
            };
            collected.add(reader.cgroup, evidence);
        }
    }

    /// A process that reads the same version again and again is on trial only the first time.
    fn is_on_trial(&self, pid: u32, reader: &Reader, now: Moment) -> bool {
        let began = reader.parent.unwrap_or(pid);
        now - reader.loaded < SURVIVAL_TIME
            && self.outcomes.trials_since(began, &reader.path).any(|at| now - at < SURVIVAL_TIME)
    }

    /// A rendered file has the latest version only if it was rendered from that, and then loaded.
    fn collect_renderings(
        &self,
        place: Place,
        file: &File,
        collected: &mut Collected,
        now: Moment,
    ) {
        for ((rendered_place, _), rendering) in &file.renderings {
            if behind::check(file, None, rendering).is_some() {
                let evidence = if collected.cgroups.tree.is_alive(rendering.cgroup) {
                    Evidence::Behind(use_of(rendering))
                } else {
                    Evidence::RenderedOnce(use_of(rendering))
                };
                collected.add(rendering.cgroup, evidence);
            }
            if *rendered_place != place
                && let Some(rendered) = self.files.get(*rendered_place)
            {
                self.collect(*rendered_place, rendered, collected, now);
            }
        }
    }

    /// A start script passes what it has read to the program that it becomes. So a key is in use
    /// although no reader of it is left.
    fn collect_consumers(&self, place: Place, file: &File, collected: &mut Collected) {
        let Some(latest) = file.states.back().filter(|_| file.states.len() > 1) else { return };
        let has_changed = |Identity { version, key, .. }: Identity| {
            file.state(version).is_some_and(|own| own.compare(latest, key) == Comparison::Different)
        };
        let (outdated, current): (Vec<_>, Vec<_>) = (self.outcomes.programs.of_place(place))
            .filter(|(name, _)| collected.cgroups.tree.is_alive(name.cgroup))
            .partition(|(_, program)| has_changed(program.identity));

        let living = file.readers.values().filter(|reader| collected.is_alive(reader));
        let accounted_for: BTreeSet<_> = living
            .map(|reader| (reader.cgroup, reader.identity.key))
            .chain(current.iter().map(|(name, program)| (name.cgroup, program.identity.key)))
            .collect();
        for (ProgramKey { path, comm, cgroup }, program) in outdated {
            let key = program.identity.key;
            let is_rendered = file.renderings.keys().any(|(_, own)| *own == key);
            if !is_rendered && !accounted_for.contains(&(*cgroup, key)) {
                let used = Use { comm: comm.clone(), path: path.clone() };
                collected.add(*cgroup, Evidence::Consumed(used));
            }
        }
    }

    /// A process that has listed a volume as its `conf.d` is behind once a key is added or removed.
    fn collect_listers(&self, volume: &File, collected: &mut Collected) {
        let Some(place) = volume.directory else { return };
        let Some((directory, latest)) = self.files.get(place).zip(volume.states.back()) else {
            return;
        };
        for lister in directory.readers.values() {
            let listed = volume.states.iter().rfind(|state| state.since <= lister.loaded);
            let listed = listed.or(volume.states.front());
            if collected.is_alive(lister) && listed.is_some_and(|own| !own.has_same_keys(latest)) {
                let evidence = match self.files.staleness.report_on(place, lister) {
                    Some(stale) => Evidence::Stale(stale.clone()),
                    None => Evidence::Behind(use_of(lister)),
                };
                collected.add(lister.cgroup, evidence);
            }
        }
    }
}

fn use_of(reader: &Reader) -> Use {
    Use { comm: reader.comm.clone(), path: reader.path.clone() }
}
