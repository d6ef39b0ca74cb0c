//! The state of every pod and owner that a change must reach, at one moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::Pod;
use model::resource::{ConfigStatus, PodState};

use super::{
    containers,
    edit::Edit,
    judge::{Case, Judgement, Requirement, worst},
    owners::{Owner, controller_of, workload_of},
    target::{Kind, Target},
    times::Times,
    uses::uses_in,
};
use crate::cluster::Object;

/// What the cluster holds at one moment. Each map is by name.
pub struct View<'a> {
    pub target: &'a Target,
    /// The target itself or, for a workload, each object that its template uses.
    pub edits: &'a [Edit<'a>],
    pub pods: &'a BTreeMap<String, Pod>,
    pub statuses: &'a BTreeMap<String, Object<ConfigStatus>>,
    pub owners: BTreeMap<Kind, &'a BTreeMap<String, Owner>>,
    pub replica_sets: &'a BTreeMap<String, Owner>,
    pub now: SystemTime,
}

pub struct Progress {
    pub pods: Vec<PodProgress>,
    /// What each owner has yet to do before it has replaced its pods.
    pub unreplaced: Vec<String>,
    /// The owners that have fewer pods available than they want.
    pub unavailable: Vec<String>,
    pub requirement: Requirement,
}

pub struct PodProgress {
    pub name: String,
    /// The hash of its template.
    pub revision: Option<String>,
    pub judgement: Judgement,
    /// Its log may then quote one: a program that refuses a value often prints it.
    pub uses_secret: bool,
    pub times: Option<Times>,
    /// The arguments with which kubectl restarts the pod.
    pub restart: String,
    /// This differs after any restart, and for another pod of the same name.
    pub run: (String, i32),
    /// When the pod last started, became ready or loaded the change, by its node's clock.
    pub last_moved: Option<SystemTime>,
}

impl Progress {
    /// `failing` has the uids of the pods that were seen in a crash loop before the change, and gains more.
    pub fn of(view: &View, requirement: Requirement, failing: &mut BTreeSet<String>) -> Self {
        let mut owners = BTreeSet::new();
        for (kind, of_kind) in &view.owners {
            let is_concerned = |name: &str, owner: &Owner| {
                view.target.is(*kind, name)
                    || uses_in(owner.template()).iter().any(|usage| usage.is_of(view.target))
            };
            let concerned = of_kind.iter().filter(|(name, owner)| is_concerned(name, owner));
            owners.extend(concerned.map(|(name, _)| Target::new(*kind, name)));
        }
        let describe = |todo: fn(&Owner) -> Option<String>| {
            owners
                .iter()
                .filter_map(|target| Some(format!("{target} {}", todo(view.owner(target)?)?)))
                .collect()
        };

        let pods = view.pods.iter().filter(|(_, pod)| !has_ended(pod));
        Self {
            pods: pods
                .filter_map(|(name, pod)| view.judge(name, pod, requirement, failing))
                .collect(),
            unreplaced: describe(Owner::unreplaced),
            unavailable: describe(Owner::unavailable),
            requirement,
        }
    }

    pub fn count(&self, state: PodState) -> usize {
        self.pods.iter().filter(|pod| pod.judgement.state == state).count()
    }

    pub fn has_passed(&self, pod: &PodProgress) -> bool {
        self.requirement.is_met_by(pod.judgement.state)
    }

    pub fn unfinished(&self) -> impl Iterator<Item = &PodProgress> {
        self.pods.iter().filter(|pod| !self.has_passed(pod))
    }
}

impl<'a> View<'a> {
    fn owner(&self, target: &Target) -> Option<&'a Owner> {
        self.owners.get(&target.kind)?.get(&target.name)
    }

    /// Returns `None` if the change is not for this pod.
    fn judge(
        &self,
        name: &str,
        pod: &'a Pod,
        requirement: Requirement,
        failing: &mut BTreeSet<String>,
    ) -> Option<PodProgress> {
        let (spec, uid) = pod.spec.as_ref().zip(pod.metadata.uid.as_ref())?;
        let workload = workload_of(pod);
        let owner = workload.as_ref().and_then(|workload| self.owner(workload));
        let uses = uses_in(spec);
        let is_concerned = if self.target.kind.is_workload() {
            let is_updated = |owner: &Owner| {
                owner.has_updated(self.target.kind, pod, |name| self.replica_sets.get(name))
            };
            workload.as_ref() == Some(self.target) && owner.is_some_and(is_updated)
        } else {
            uses.iter().any(|usage| usage.is_of(self.target))
        };
        if !is_concerned {
            return None;
        }

        let edited = self.edits.iter().filter_map(Edit::time).max();
        let created = containers::time(pod.metadata.creation_timestamp.as_ref());
        if let Some(edited) = edited
            && containers::containers(pod)
                .any(|container| containers::was_failing_at(container, edited))
        {
            failing.insert(uid.clone());
        }
        // Only the agent on the pod's own node can know anything of it.
        let status = self.statuses.get(name).map(|object| &object.status);
        let status = status.filter(|status| {
            status.pod_uid == *uid && Some(&status.node) == spec.node_name.as_ref()
        });
        let case =
            Case { pod, status, requirement, was_failing: failing.contains(uid), now: self.now };

        let mut judgements = Vec::new();
        let mut loads = Vec::new();
        for edit in self.edits {
            let uses: Vec<_> = uses.iter().filter(|usage| usage.is_of(edit.target)).collect();
            judgements.extend(case.judge(edit, &uses));
            loads.extend(edit.time().zip(case.times(edit, &uses)));
        }
        if self.target.kind.is_workload() && created >= edited {
            judgements.push(case.judge_new_pod());
        }
        let mut judgement = worst(judgements).unwrap_or_else(|| {
            Judgement::new(PodState::Unused, "it uses nothing that has changed")
        });
        if judgement.state <= PodState::Pending
            && let Some(unready) = case.unreadiness()
        {
            judgement = unready;
        } else if judgement.state == PodState::NeedsRestart
            && owner.is_some_and(|owner| owner.unreplaced().is_some())
        {
            judgement = Judgement::new(PodState::Pending, "its owner is replacing its pods");
        }

        let latest_load = loads.into_iter().max_by_key(|(edited, _)| *edited);
        let loaded = latest_load.and_then(|(edited, times)| {
            Some(edited + Duration::try_from_secs_f64(times.total_seconds).ok()?)
        });
        let written =
            status.iter().flat_map(|status| &status.volumes).filter_map(|volume| volume.written);
        let moves = containers::containers(pod)
            .filter_map(containers::running_since)
            .chain(containers::readiness(pod).map(|(_, since)| since));
        Some(PodProgress {
            name: name.into(),
            revision: pod.metadata.labels.as_ref().and_then(model::revision_in),
            judgement,
            uses_secret: uses.iter().any(|usage| usage.kind == Kind::Secret),
            times: latest_load.map(|(_, times)| times),
            restart: restart_of(name, pod),
            run: (
                uid.clone(),
                containers::containers(pod).map(|container| container.restart_count).sum(),
            ),
            last_moved: moves.chain(loaded).chain(edited).chain(written.map(Into::into)).max(),
        })
    }
}

fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed")) || pod.metadata.deletion_timestamp.is_some()
}

fn restart_of(name: &str, pod: &Pod) -> String {
    match workload_of(pod) {
        Some(Target { kind, name }) => format!("rollout restart {}/{name}", kind.singular()),
        None if controller_of(pod).is_some() => format!("delete pod {name}"),
        // Nothing would create the pod again after a deletion.
        None => format!("get pod {name} -o yaml | kubectl replace --force -f -"),
    }
}
