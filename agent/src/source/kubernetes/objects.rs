//! The few fields of a pod that the agent reads. The rest, with its arguments and environment,
//! is skipped as it is parsed.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use model::{
    ConfigMapVolume, Fact, Names, Owner, PodDetails, PodOptions, WallTime,
    cgroup_name::container_id, change::Edit,
};
use serde::Deserialize;

/// As long as a Kubernetes name can be. An annotation can be a thousand times that.
const MAX_SERVICE_NAME: usize = 253;
/// A CronJob's run can start late, wait in a queue and retry, but hardly for longer than this.
const MAX_JOB_AGE: Duration = Duration::from_secs(31 * 86_400);
/// The controller's clock may be ahead of the API server's.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// Declares structs for the API's JSON, where any field may be missing.
macro_rules! objects {
    ($($visibility:vis struct $name:ident { $($body:tt)* })*) => {$(
        #[derive(Clone, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $visibility struct $name { $($body)* }
    )*};
}

objects! {
    pub struct Pod { pub metadata: Metadata, spec: Spec, status: Status }
    pub struct Metadata {
        name: String,
        namespace: String,
        uid: String,
        pub resource_version: String,
        creation_timestamp: Option<WallTime>,
        labels: BTreeMap<String, String>,
        annotations: Annotations,
        owner_references: Vec<Reference>,
        managed_fields: Vec<Manager>,
    }
    struct Manager { time: Option<WallTime> }
    struct Annotations {
        #[serde(rename = "kubernetes.io/config.mirror")]
        static_uid: Option<String>,
        #[serde(rename = "nodescope/ignore")]
        ignore: String,
        #[serde(rename = "nodescope/include")]
        include: String,
        #[serde(rename = "nodescope/heap-profile-port")]
        heap_profile_port: Option<String>,
        #[serde(rename = "resource.opentelemetry.io/service.name")]
        service_name: String,
    }
    struct Reference { kind: String, name: String, controller: bool }
    struct Spec { volumes: Vec<Volume>, resources: Resources }
    struct Resources { limits: Limits }
    struct Limits { memory: Option<String> }
    struct Volume { name: String, config_map: Option<Source> }
    struct Source { name: String, items: Vec<Item> }
    struct Item { key: String, path: String }
    struct Status {
        container_statuses: Vec<Container>,
        init_container_statuses: Vec<Container>,
        ephemeral_container_statuses: Vec<Container>,
    }
    struct Container {
        name: String,
        #[serde(rename = "containerID")]
        id: String,
    }
}

impl Pod {
    pub fn facts(self) -> Vec<Fact> {
        let Self { metadata, spec, status } = self;
        let config_maps = spec.volumes.into_iter().filter_map(|volume| {
            let Source { name, items } = volume.config_map?;
            Some((
                volume.name,
                ConfigMapVolume {
                    name,
                    items: items.into_iter().map(|item| (item.path, item.key)).collect(),
                },
            ))
        });
        let annotations = &metadata.annotations;
        let details = PodDetails {
            owner: metadata.owner(),
            service_name: Some(annotations.service_name.trim())
                .filter(|name| !name.is_empty())
                .map(|name| name[..name.floor_char_boundary(MAX_SERVICE_NAME)].into()),
            has_pod_limit: spec.resources.limits.memory.is_some(),
            config_maps: config_maps.collect(),
            options: PodOptions {
                ignore: annotations.ignore.eq_ignore_ascii_case("true"),
                include: globs(&annotations.include),
            },
            heap_profile_port: annotations.heap_profile_port.as_ref().and_then(|port| {
                let number = port.trim().parse().ok().filter(|port| *port > 0);
                if number.is_none() {
                    tracing::warn!(
                        "nodescope/heap-profile-port on {}/{} is not a port number",
                        metadata.namespace,
                        metadata.name
                    );
                }
                number
            }),
        };

        let uid = metadata.annotations.static_uid.unwrap_or(metadata.uid);
        let names = Names { namespace: metadata.namespace, pod: metadata.name, container: None };
        let containers = [
            status.container_statuses,
            status.init_container_statuses,
            status.ephemeral_container_statuses,
        ];
        let containers = containers.into_iter().flatten().filter_map(|Container { name, id }| {
            let id = container_id(id.rsplit('/').next()?)?;
            Some(Fact::ContainerNamed(id.into(), Names { container: Some(name), ..names.clone() }))
        });
        let pod =
            [Fact::PodNamed(uid.clone(), names.clone()), Fact::PodDetails(uid, details.into())];
        pod.into_iter().chain(containers).collect()
    }
}

impl Metadata {
    pub fn latest_edit(self) -> Edit {
        let time = self.managed_fields.iter().filter_map(|manager| manager.time).max();
        Edit { uid: self.uid, resource_version: self.resource_version, time }
    }

    /// A ReplicaSet's or a Job's name tells what made it, which saves asking.
    fn owner(&self) -> Option<Owner> {
        let Reference { kind, name, .. } =
            self.owner_references.iter().find(|owner| owner.controller)?;
        let has_label = |key: &str, hash: &str| self.labels.get(key).is_some_and(|own| own == hash);
        let (kind, name) = match (kind.as_str(), name.rsplit_once('-')) {
            ("Node", _) => return None,
            ("ReplicaSet", Some((stem, end))) if has_label("rollouts-pod-template-hash", end) => {
                ("Rollout", stem)
            }
            ("ReplicaSet", Some((stem, end))) if has_label("pod-template-hash", end) => {
                ("Deployment", stem)
            }
            ("Job", Some((stem, end))) if self.is_scheduled_time(end) => ("CronJob", stem),
            (kind, _) => (kind, name.as_str()),
        };
        Some(Owner { kind: kind.into(), name: name.into() })
    }

    /// A CronJob ends each Job's name with the time of that run, in minutes since 1970.
    fn is_scheduled_time(&self, suffix: &str) -> bool {
        let (Ok(minutes), Some(created)) = (suffix.parse::<u32>(), self.creation_timestamp) else {
            return false;
        };
        let scheduled = SystemTime::UNIX_EPOCH + Duration::from_secs(60 * u64::from(minutes));
        let age = (SystemTime::from(created) + CLOCK_SKEW).duration_since(scheduled);
        age.is_ok_and(|age| age < MAX_JOB_AGE)
    }
}

/// Split at line ends, and at the commas that are not inside braces.
fn globs(list: &str) -> Vec<String> {
    let mut depth = 0;
    let globs = list.split(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        c == '\n' || (c == ',' && depth == 0)
    });
    globs.map(str::trim).filter(|glob| !glob.is_empty()).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn details(metadata: Value) -> (String, PodDetails) {
        let pod: Pod = serde_json::from_value(json!({"metadata": metadata})).unwrap();
        let Fact::PodDetails(uid, details) = pod.facts().remove(1) else { panic!() };
        (uid, *details)
    }

    #[test]
    fn the_owner_is_what_a_person_deployed() {
        for (kind, name, expected) in [
            ("ReplicaSet", "web-api-5d4f", Some(("Deployment", "web-api"))),
            ("ReplicaSet", "canary-77b9", Some(("Rollout", "canary"))),
            ("ReplicaSet", "web-api", Some(("ReplicaSet", "web-api"))),
            ("Job", "sync-29457120", Some(("CronJob", "sync"))),
            ("Job", "backup-20251225", Some(("Job", "backup-20251225"))),
            ("Job", "build-31000000", Some(("Job", "build-31000000"))),
            ("Job", "sync-2", Some(("Job", "sync-2"))),
            ("Node", "one", None),
        ] {
            let owners = json!([{"kind": kind, "name": name, "controller": true}]);
            let (_, pod) = details(json!({
                "ownerReferences": owners,
                "creationTimestamp": "2026-01-03T08:00:02Z",
                "labels": {"pod-template-hash": "5d4f", "rollouts-pod-template-hash": "77b9"},
            }));
            assert_eq!(pod.owner.as_ref().map(|owner| (&*owner.kind, &*owner.name)), expected);
        }
    }

    #[test]
    fn annotations_are_read_and_a_mirror_pod_goes_by_its_static_pods_uid() {
        let (uid, pod) = details(json!({"uid": "mirror", "annotations": {
            "kubernetes.io/config.mirror": "static",
            "nodescope/ignore": "true",
            "nodescope/include": "*.{xml,lua}, /etc/shop/\n*.rules\n",
            "nodescope/heap-profile-port": "6060",
            "resource.opentelemetry.io/service.name": "checkout",
        }}));
        assert_eq!(
            (&*uid, pod.options.ignore, pod.heap_profile_port),
            ("static", true, Some(6060))
        );
        assert_eq!(pod.options.include, ["*.{xml,lua}", "/etc/shop/", "*.rules"]);
        assert_eq!(pod.service_name.as_deref(), Some("checkout"));
    }

    #[test]
    fn only_a_memory_limit_on_the_pod_itself_is_a_pod_limit() {
        let limits = json!({"resources": {"limits": {"memory": "1Gi"}}});
        let of_cpu = json!({"resources": {"limits": {"cpu": "1"}}});
        for (spec, expected) in
            [(limits.clone(), true), (json!({"containers": [limits]}), false), (of_cpu, false)]
        {
            let pod: Pod = serde_json::from_value(json!({"spec": spec})).unwrap();
            let Fact::PodDetails(_, details) = pod.facts().remove(1) else { panic!() };
            assert_eq!(details.has_pod_limit, expected);
        }
    }
}
