//! Tests of how a pod's spec and its agent's findings become one state.

use model::{
    config_map::ConfigMap,
    resource::{ConfigStatus, content_version, file_digest, file_version},
};
use serde_json::{Value, json};

use super::{
    edit::{Edit, Past, Removal},
    history::Data,
    progress::View,
    target::Kind,
    *,
};

const CREATED: &str = "2025-12-31T00:00:00Z";
const BEFORE: &str = "2026-01-01T00:01:00Z";
const EDITED: &str = "2026-01-01T00:02:00Z";
const DELIVERED: &str = "2026-01-01T00:02:40Z";
const NOW: &str = "2026-01-01T00:03:10Z";
const AFTER: &str = "2026-01-01T00:03:00Z";

fn time(text: &str) -> std::time::SystemTime {
    humantime::parse_rfc3339(text).unwrap()
}

fn version(edited: &str, [a, b]: [&str; 2]) -> ConfigMap {
    let managers = json!([{"time": edited, "fieldsV1": {"f:data": {}}}]);
    let metadata = json!({"name": "settings", "resourceVersion": "50", "managedFields": managers});
    serde_json::from_value(json!({"metadata": metadata, "data": {"a": a, "b": b}})).unwrap()
}

/// One pod, its agent's report and its Deployment, just after an edit whose history is unknown.
struct Scene {
    target: Target,
    source: Target,
    object: ConfigMap,
    past: Past,
    pod: Value,
    status: Value,
    deployment: Value,
    requirement: Requirement,
}

impl Scene {
    fn new(pod: &Value, status: &Value) -> Self {
        let target = Target::new(Kind::ConfigMap, "settings");
        let counts = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        Self {
            source: target.clone(),
            target,
            object: version(EDITED, ["1", "2"]),
            past: Past::default(),
            pod: pod.clone(),
            status: status.clone(),
            deployment: json!({"metadata": {"generation": 1}, "spec": {"replicas": 1, "template": {"spec": pod["spec"]}}, "status": counts}),
            requirement: Requirement::Read,
        }
    }

    /// Makes it known that the edit has changed only the key `a`.
    fn with_history(mut self) -> Self {
        self.past.earlier = vec![version(CREATED, ["0", "2"])];
        self
    }

    fn summary(&self) -> Summary<'_> {
        fn one<T: serde::de::DeserializeOwned>(name: &str, object: &Value) -> BTreeMap<String, T> {
            [(name.to_owned(), T::deserialize(object).unwrap())].into()
        }
        let deployments = one("web", &self.deployment);
        let view = View {
            target: &self.target,
            edits: &[Edit::of(&self.source, &self.object, &self.past)],
            pods: &one("web", &self.pod),
            statuses: &one("web", &json!({"metadata": {}, "status": self.status})),
            owners: [(Kind::Deployment, &deployments)].into(),
            replica_sets: &one("web-5d4f", &json!({})),
            now: time(NOW),
        };
        let progress = Progress::of(&view, self.requirement, &mut BTreeSet::new());
        let stage = Soak::new(Duration::ZERO).look(&progress, view.now);
        Summary {
            leaks: Vec::new(),
            target: &self.target,
            namespace: "shop",
            stage,
            progress,
            change: Change::of(&view),
            logs: BTreeMap::new(),
        }
    }

    fn state(&self) -> &'static str {
        self.summary().progress.pods[0].judgement.state.name()
    }
}

fn pod(container: &Value, started: &str) -> Value {
    let mut container = container.clone();
    container["name"] = "app".into();
    let owners = json!([{"apiVersion": "", "uid": "", "kind": "ReplicaSet", "name": "web-5d4f", "controller": true}]);
    let running =
        json!({"name": "app", "ready": true, "state": {"running": {"startedAt": started}}});
    json!({
        "metadata": {"uid": "uid", "resourceVersion": "60", "creationTimestamp": started, "ownerReferences": owners, "labels": {"pod-template-hash": "5d4f"}},
        "spec": {"nodeName": "one", "containers": [container], "volumes": [{"name": "conf", "configMap": {"name": "settings"}}]},
        "status": {"containerStatuses": [running]},
    })
}

fn crashed(mut pod: Value, [started, ended]: [&str; 2], exit_code: i32) -> Value {
    let container = &mut pod["status"]["containerStatuses"][0];
    container["lastState"] =
        json!({"terminated": {"exitCode": exit_code, "startedAt": started, "finishedAt": ended}});
    container["state"] = json!({"waiting": {}});
    container["ready"] = false.into();
    pod
}

fn mount(sub_path: &str) -> Value {
    json!({"volumeMounts": [{"name": "conf", "mountPath": "/etc/app", "subPath": sub_path}]})
}

fn environment() -> Value {
    json!({"envFrom": [{"configMapRef": {"name": "settings"}}]})
}

/// An agent's report of the present version, with a finding for each of these states.
fn report(states: &[&str]) -> Value {
    let findings: Value =
        states.iter().map(|state| json!({"container": "app", "state": state})).collect();
    let version = content_version([("a", file_digest(b"1")), ("b", file_digest(b"2"))]);
    json!({"node": "one", "podUid": "uid", "volumes": [{"name": "conf", "version": version, "written": DELIVERED, "findings": findings}]})
}

fn state(pod: &Value, status: &Value) -> &'static str {
    Scene::new(pod, status).state()
}

#[test]
fn only_evidence_of_the_present_version_is_a_success() {
    let old = pod(&mount(""), BEFORE);
    for found in ["parsed", "read", "unused", "pending", "stale", "rejected"] {
        assert_eq!(state(&old, &report(&[found])), found);
        let mut earlier = report(&[found]);
        earlier["volumes"][0]["version"] = "earlier".into();
        assert_eq!(state(&old, &earlier), "pending");
    }

    let mut of_namesake = report(&["parsed"]);
    of_namesake["podUid"] = "other".into();
    let mut of_other_node = report(&["parsed"]);
    of_other_node["node"] = "other".into();
    let mut unwatched = report(&["parsed"]);
    unwatched["volumes"][0]["findings"][0]["container"] = "sidecar".into();
    assert_eq!(state(&old, &unwatched), "parsed");
    unwatched["unwatchedContainers"] = json!(["app"]);
    for status in [
        json!({}),
        report(&[]),
        report(&["from_a_newer_agent"]),
        of_namesake,
        of_other_node,
        unwatched,
    ] {
        assert_eq!(state(&old, &status), "unknown", "{status}");
    }
    assert_eq!(state(&pod(&mount(""), AFTER), &json!({})), "unknown");
    let strict = Scene { requirement: Requirement::Parsed, ..Scene::new(&old, &report(&["read"])) };
    assert_eq!(strict.summary().stage, Stage::Waiting);
}

#[test]
fn the_environment_and_a_sub_path_need_a_restart() {
    for container in [environment(), mount("a")] {
        for started in [BEFORE, EDITED] {
            let stuck = Scene::new(&pod(&container, started), &report(&[]));
            assert_eq!(stuck.state(), "needs_restart");
            assert!(
                stuck.summary().text().contains("kubectl -n shop rollout restart deployment/web\n")
            );
        }
        assert_eq!(state(&pod(&container, AFTER), &report(&[])), "restarted");
    }
    assert_eq!(state(&pod(&mount("a"), BEFORE), &report(&["unused"])), "unused");
    assert_eq!(state(&pod(&mount("a"), AFTER), &report(&["rejected"])), "rejected");
}

#[test]
fn a_restart_counts_only_if_it_is_well_and_surely_after_the_edit() {
    let restarted = pod(&environment(), AFTER);
    for (pointer, value, expected) in [
        ("/status/containerStatuses/0/ready", json!(false), "pending"),
        ("/status/containerStatuses/0/state", json!({"waiting": {}}), "pending"),
        ("/metadata/resourceVersion", json!("40"), "restarted"),
    ] {
        let mut changed = restarted.clone();
        *changed.pointer_mut(pointer).unwrap() = value;
        assert_eq!(state(&changed, &json!({})), expected, "{pointer}");
    }
    let mut crashing = restarted;
    crashing["status"]["containerStatuses"][0]["lastState"] =
        json!({"terminated": {"exitCode": 1}});
    assert_eq!(state(&crashing, &json!({})), "pending");
}

#[test]
fn one_unchanged_sub_path_does_not_vouch_for_another() {
    let mounts = ["a", "b"].map(|key| mount(key)["volumeMounts"][0].take());
    let both = json!({"volumeMounts": mounts});
    assert_eq!(state(&pod(&both, BEFORE), &report(&["unused"])), "needs_restart");
    assert_eq!(state(&pod(&both, AFTER), &report(&["read"])), "restarted");
}

#[test]
fn a_start_that_may_precede_the_removal_of_a_key_is_undecided() {
    let states = [EDITED, AFTER].map(|seen| {
        [environment(), mount("a"), mount("")].map(|container| {
            let findings: &[_] = if container == mount("") { &["read"] } else { &[] };
            let mut scene = Scene::new(&pod(&container, AFTER), &report(findings));
            scene.past.removal = Some(Removal::By(time(seen)));
            scene.state()
        })
    });
    assert_eq!(states, [["restarted"; 3], ["unknown", "unknown", "read"]]);
}

#[test]
fn a_write_that_is_too_old_to_look_into_and_follows_a_pods_last_leaves_it_undecided() {
    let states = [50, 70].map(|revision| {
        let mut scene = Scene::new(&pod(&environment(), AFTER), &json!({}));
        scene.past.removal = Some(Removal::PerhapsAt(revision));
        scene.state()
    });
    assert_eq!(states, ["restarted", "unknown"]);
}

#[test]
fn a_restart_does_not_vouch_for_an_immutable_config_map_whose_name_may_be_reused() {
    let mut older = report(&["read"]);
    older["volumes"][0]["version"] = "older".into();
    let immutable = |container: &Value, status: &Value| {
        let mut scene = Scene::new(&pod(container, AFTER), status);
        scene.object.immutable = true;
        scene
    };
    for scene in [immutable(&environment(), &json!({})), immutable(&mount(""), &older)] {
        assert_eq!(scene.state(), "unknown");
        assert!(scene.summary().text().contains("give it a name"));
    }
    let Scene { object, past, .. } = &immutable(&mount(""), &report(&["read"]));
    assert_eq!(immutable(&mount(""), &report(&["read"])).state(), "restarted");
    assert!(
        !Edit::of(&Target::new(Kind::ConfigMap, "settings-7gd8k2tm6h"), object, past)
            .may_be_cached()
    );
}

#[test]
fn a_duplicate_key_in_yaml_gets_a_note() {
    let mut scene = Scene::new(&pod(&mount(""), BEFORE), &json!({}));
    let twice = "port: 1\nlog:\n  level: info\n  level: debug\n";
    let files =
        [("a.yaml", twice), ("b.yml", "a: 1\n---\na: 2\n"), ("c.txt", twice), ("d.yaml", "{")];
    scene.object.data = files.map(|(key, text)| (key.into(), text.into())).into();
    let [note] = scene.summary().change.notes.try_into().unwrap();
    assert!(note.starts_with("a.yaml repeats a key on line 4."), "{note}");
}

#[test]
fn no_pod_is_no_success() {
    let scene = Scene::new(&pod(&json!({}), BEFORE), &json!({}));
    assert_eq!(scene.summary().stage, Stage::NoPods);
    assert_eq!(scene.summary().json()["outcome"], "undecided");
}

#[test]
fn a_key_that_has_not_changed_needs_no_restart_and_nor_does_a_rollback() {
    let variable = |key: &str| json!({"env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "settings", "key": key}}}]});
    let states = [variable("a"), variable("b"), environment(), mount("a"), mount("b")]
        .map(|container| Scene::new(&pod(&container, BEFORE), &json!({})).with_history().state());
    assert_eq!(states, ["needs_restart", "unused", "needs_restart", "needs_restart", "unused"]);

    let states = [BEFORE, "2026-01-01T00:01:30Z", "2026-01-01T00:01:40Z"].map(|started| {
        let mut scene = Scene::new(&pod(&environment(), started), &json!({}));
        scene.past.earlier =
            vec![version("2026-01-01T00:01:30Z", ["broken", "2"]), version(CREATED, ["1", "2"])];
        scene.state()
    });
    assert_eq!(states, ["unused", "needs_restart", "needs_restart"]);
}

#[test]
fn the_gate_waits_for_an_owner_that_is_replacing_its_pods() {
    for (field, value) in [
        ("observedGeneration", 0),
        ("updatedReplicas", 0),
        ("replicas", 2),
        ("availableReplicas", 0),
    ] {
        let mut scene = Scene::new(&pod(&environment(), AFTER), &json!({}));
        assert_eq!(scene.summary().stage, Stage::Complete);
        scene.deployment["status"][field] = value.into();
        assert_eq!(scene.summary().stage, Stage::Waiting, "{field}");
    }
    let mut old = Scene::new(&pod(&environment(), BEFORE), &json!({}));
    old.deployment["status"]["replicas"] = 2.into();
    assert_eq!(old.state(), "pending");
}

#[test]
fn only_a_crash_of_a_run_that_had_the_change_is_a_rejection() {
    const LATER: &str = "2026-01-01T00:03:05Z";
    for (container, created, run, exit_code, expected) in [
        (environment(), AFTER, [AFTER, LATER], 1, "rejected"),
        (environment(), BEFORE, [AFTER, LATER], 137, "rejected"),
        (mount(""), BEFORE, [BEFORE, LATER], 1, "rejected"),
        (environment(), AFTER, [AFTER, LATER], 143, "pending"),
        (environment(), BEFORE, [BEFORE, LATER], 1, "pending"),
        (mount("a"), BEFORE, [BEFORE, LATER], 1, "pending"),
        // These runs had the version that this edit repairs.
        (mount(""), BEFORE, ["2026-01-01T00:02:38Z", "2026-01-01T00:02:42Z"], 1, "pending"),
        (mount(""), BEFORE, [BEFORE, BEFORE], 1, "pending"),
    ] {
        let pod = crashed(pod(&container, created), run, exit_code);
        assert_eq!(state(&pod, &report(&[])), expected, "{container} {run:?}");
    }

    let mut unready_before = crashed(pod(&environment(), BEFORE), [AFTER, LATER], 1);
    unready_before["status"]["conditions"] =
        json!([{"type": "Ready", "status": "False", "lastTransitionTime": BEFORE}]);
    assert_eq!(state(&unready_before, &json!({})), "pending");
}

#[test]
fn a_workload_is_judged_by_the_pods_of_its_present_template() {
    let mut scene = Scene::new(&crashed(pod(&json!({}), AFTER), [AFTER, AFTER], 2), &json!({}));
    scene.target = Target::new(Kind::Deployment, "web");
    assert_eq!(scene.summary().stage, Stage::Rejected);
    scene.deployment["metadata"]["annotations"] = json!({"deployment.kubernetes.io/revision": "2"});
    assert!(scene.summary().progress.pods.is_empty());
}

#[test]
fn a_secret_is_delivered_by_its_time_and_a_certificate_by_its_digest() {
    let secret = json!({"metadata": {"managedFields": [{"time": EDITED, "fieldsV1": {"f:data": {}}}]}, "type": "Opaque", "data": {"a": "MQ==", "b": "Mg=="}});
    let mut scene = Scene::new(&pod(&mount(""), BEFORE), &json!({})).with_history();
    scene.object = (*serde_json::from_value::<Data>(secret).unwrap().0).clone();
    scene.target = Target::new(Kind::Secret, "settings");
    scene.source = scene.target.clone();
    scene.pod["spec"]["volumes"] = json!([{"name": "conf", "secret": {"secretName": "settings"}}]);

    // The agent cannot compare `b`, and so takes its reader to be behind.
    let findings = json!([{"container": "app", "file": "a", "state": "read"}, {"container": "app", "file": "b", "state": "pending"}]);
    let digest = |content: &[u8]| json!({"a": file_version(file_digest(content))});
    for (written, files, expected) in [
        (DELIVERED, json!({}), "read"),
        (BEFORE, json!({}), "pending"),
        (DELIVERED, digest(b"0"), "pending"),
        (BEFORE, digest(b"1"), "read"),
    ] {
        let volume =
            json!({"name": "conf", "written": written, "files": files, "findings": findings});
        scene.status = json!({"node": "one", "podUid": "uid", "volumes": [volume]});
        assert_eq!(scene.state(), expected, "{written} {files}");
    }
    let json = scene.summary().json();
    assert_eq!((&json["changed_keys"], &json["version"]), (&json!(["a"]), &Value::Null));
}

#[test]
fn a_log_that_may_quote_a_secret_is_known() {
    let may_quote = |pod: &Value, status: &Value| {
        let scene = Scene::new(pod, status);
        let pod = &scene.summary().progress.pods[0];
        assert!(pod.judgement.log.is_some());
        pod.uses_secret
    };
    let mut complaint = report(&["rejected"]);
    complaint["volumes"][0]["findings"][0]["logged"] = AFTER.into();
    let plain = pod(&mount(""), BEFORE);
    let mut with_variable = plain.clone();
    with_variable["spec"]["containers"][0]["envFrom"] = json!([{"secretRef": {"name": "keys"}}]);
    let mut with_file = plain.clone();
    let sources = json!([{"configMap": {"name": "settings"}}, {"secret": {"name": "keys"}}]);
    with_file["spec"]["volumes"] = json!([{"name": "conf", "projected": {"sources": sources}}]);

    for (pod, expected) in
        [(plain, [false, false]), (with_variable, [true, true]), (with_file, [true, true])]
    {
        let of_complaint = may_quote(&pod, &complaint);
        let of_crash = may_quote(&crashed(pod, [AFTER, AFTER], 1), &report(&[]));
        assert_eq!([of_complaint, of_crash], expected);
    }
}

#[test]
fn the_parts_of_a_pods_time_add_up() {
    let mut status = report(&["parsed"]);
    status["volumes"][0]["findings"][0] = json!({"container": "app", "state": "parsed", "reactionSeconds": 2.5, "loadSeconds": 0.001, "parseSeconds": 0.25});
    let scene = Scene::new(&pod(&mount(""), BEFORE), &status).with_history();
    let json = scene.summary().json();
    assert_eq!(
        json["slowest"],
        json!({"delivery_seconds": 40.0, "reaction_seconds": 2.5, "load_seconds": 0.001, "parse_seconds": 0.25, "total_seconds": 42.751})
    );
    assert_eq!(json["pods"][0]["total_seconds"], json["median"]["total_seconds"]);
    assert!(
        scene.summary().text().ends_with("web   40.0s     2.5s       1.0ms   250.0ms   42.8s\n")
    );
}

#[test]
fn a_soak_starts_again_after_a_restart_or_any_trouble() {
    let good = Scene::new(&pod(&environment(), AFTER), &json!({}));
    let mut restarted = Scene::new(&good.pod, &json!({}));
    restarted.pod["status"]["containerStatuses"][0]["restartCount"] = 1.into();
    let mut unready = Scene::new(&restarted.pod, &json!({}));
    unready.pod["status"]["containerStatuses"][0]["ready"] = false.into();

    let mut soak = Soak::new(Duration::from_secs(15));
    let looks = [
        (&good, 10),
        (&restarted, 14),
        (&restarted, 28),
        (&unready, 29),
        (&restarted, 30),
        (&restarted, 45),
    ];
    let stages = looks.map(|(scene, second)| {
        soak.look(&scene.summary().progress, time(AFTER) + Duration::from_secs(second))
    });
    let (soaking, waiting) = (Stage::Soaking, Stage::Waiting);
    assert_eq!(stages, [soaking, soaking, soaking, waiting, soaking, Stage::Complete]);
    let late = time(AFTER) + Duration::from_secs(15);
    assert_eq!(
        Soak::new(Duration::from_secs(15)).look(&good.summary().progress, late),
        Stage::Complete
    );
}

#[test]
fn a_volume_with_items_has_the_version_of_those_files_alone() {
    let mut selective = pod(&mount(""), BEFORE);
    selective["spec"]["volumes"][0]["configMap"]["items"] = json!([{"key": "b", "path": "sub/c"}]);
    let mut status = report(&["read"]);
    assert_eq!(state(&selective, &status), "pending");
    let files = [("sub/c", file_digest(b"2"))];
    status["volumes"][0]["version"] = content_version(files).into();
    assert_eq!(state(&selective, &status), "read");
}

#[test]
fn a_version_1_status_is_read_completely() {
    let stored: Value =
        serde_json::from_str(include_str!("../../tests/formats/configstatus-v1.json")).unwrap();
    let status: ConfigStatus = serde_json::from_value(stored["status"].clone()).unwrap();
    assert_eq!(json!(status), stored["status"]);
}
