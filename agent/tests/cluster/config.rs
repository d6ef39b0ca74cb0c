//! Tests that follow an edit of a `ConfigMap` from `kubectl` to every reader.

use std::{fs, time::Duration};

use crate::harness::*;

/// Describes a pod that mounts the `ConfigMap`. Each container is a name, a `subPath` and a script.
fn pod_with_config(name: &str, containers: &[(&str, &str, String)]) -> Value {
    let containers = containers.iter().map(|(name, sub_path, script)| {
        let mut container = container(name, "128Mi", script);
        let mount_path = format!("/etc/app/{sub_path}");
        container["volumeMounts"] =
            json!([{"name": "conf", "mountPath": mount_path, "subPath": sub_path}]);
        container
    });
    let mut pod = pod(name, &containers.collect::<Vec<_>>());
    pod["spec"]["volumes"] = json!([{"name": "conf", "configMap": {"name": "settings"}}]);
    pod
}

fn edit(content: &str) {
    kubectl(&format!("patch configmap settings -p '{}'", json!({"data": {"app.yaml": content}})));
    // A change to a pod makes kubelet sync its volumes now, instead of up to a minute later.
    kubectl(&format!("annotate pods --all --overwrite edit={}", unique("edit")));
}

fn find_span<'a>(spans: &'a [Value], name: &'a str, container: &str) -> Option<&'a Value> {
    all_named(spans, name).find(|span| tag(span, "k8s.container.name") == container)
}

#[test]
fn one_edit_is_one_trace_on_every_agent_with_each_reload_and_whoever_is_stale() {
    let cluster = cluster();
    // The second agent shares only the API server with the first, like an agent on another node.
    shell(&format!(
        "helm install second {CHART} -n nodescope --set host.stateDir=/var/lib/nodescope/second,parserProbes=false,api.events=false,resources.requests.cpu=500m \
        --set 'extraCapabilities={{SYS_PTRACE}}'"
    ));
    kubectl(
        "create configmap settings --from-literal 'app.yaml=level: info' --from-literal other=1",
    );
    let read = "read /etc/app/app.yaml";
    let once = "read line < /etc/app/app.yaml; busybox sleep 1d; exit";
    apply(&pod_with_config(
        "web",
        &[("viper", "", service(&[read, "watch"])), ("late", "", service(&[read, "reload-late"]))],
    ));
    apply(&pod_with_config(
        "legacy",
        &[("once", "", once.into()), ("pinned", "app.yaml", once.into())],
    ));
    shell("kubectl -n nodescope rollout status ds/second-nodescope --timeout 5m");
    kubectl("wait --for=condition=Ready pod/web pod/legacy --timeout 5m");
    wait_until("viper to watch", || kubectl("logs web viper").lines().count() == 2);
    poll_slowly("the probes", || {
        shell("kubectl -n nodescope logs ds/nodescope").find("/usr/bin/service")
    });

    let start_up =
        trace_with(&cluster.jaeger.spans("web", "config.load", 3)[0]["traceID"], |_| true);
    let names = ["k8s.namespace.name", "k8s.pod.name", "file.path"]
        .map(|key| tag(all_named(&start_up, "config.load").next().unwrap(), key));
    assert_eq!(json!(names), json!(["shop", "web", "/etc/app/app.yaml"]));
    assert!(["viper", "late"].contains(&tag(&start_up[0], "k8s.container.name").as_str().unwrap()));

    edit("level: debug");
    let update = cluster.wait_for_event("config.update", "web");
    assert_eq!(
        pick(&update, &["volume", "configmap", "keys"]),
        json!(["conf", "settings", ["app.yaml"]])
    );

    let wanted = [
        ("config.parse", "viper"),
        ("config.parse", "late"),
        ("config.stale", "once"),
        ("config.stale", "pinned"),
    ];
    let spans = trace_with(&update["trace_id"], |spans| {
        wanted.iter().all(|(name, container)| find_span(spans, name, container).is_some())
    });

    let updates: Vec<_> = all_named(&spans, "config.update").collect();
    let of_web = updates.iter().find(|span| span["service"] == "web").unwrap();
    assert_eq!(updates.len(), 2);

    let viper_load = find_span(&spans, "config.load", "viper").unwrap();
    assert_eq!(viper_load["references"][0]["spanID"], of_web["spanID"]);

    // The guest's clock can be a second behind the API server's.
    let edited = time_of(&json!({"time": update["edited"]})).min(time_of(&update));
    let edited = edited.duration_since(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(of_web["startTime"], edited.as_micros() as u64);

    let reasons = ["once", "pinned"]
        .map(|container| tag(find_span(&spans, "config.stale", container).unwrap(), "error.type"));
    assert_eq!(json!(reasons), json!(["not_reloaded", "subpath"]));

    let own_ns = kubectl("logs web late").rsplit(' ').next().unwrap().trim().parse().unwrap();
    let own = Duration::from_nanos(own_ns);
    let late_load = find_span(&spans, "config.load", "late").unwrap();
    let lag = Duration::from_nanos(tag(late_load, "config.reload_lag_ns").as_u64().unwrap());
    println!("the pod measured a lag of {own:?}, and the agent {lag:?}");
    assert!(own.abs_diff(lag) < Duration::from_millis(100));

    let second_agents_updates = shell(
        "kubectl -n nodescope exec ds/second-nodescope -- nodescope events --json --type config.update",
    );
    let trace_id = update["trace_id"].as_str().unwrap();
    assert_eq!(second_agents_updates.matches(trace_id).count(), 2, "{second_agents_updates}");

    shell("helm uninstall second -n nodescope");
    assert_eq!(
        cluster
            .prometheus
            .wait_for_value(r#"nodescope_config_updates_total{namespace="shop"} > 0"#),
        1.0
    );

    edit("level: [");
    cluster
        .prometheus
        .wait_for_value(r#"ALERTS{alertname="NodescopeConfigRejected",config="settings"}"#);
    wait_until("an Event", || kubectl("describe pod web").contains("ConfigParseFailed"));
    assert!(kubectl("describe pod legacy").contains("ConfigStale"));

    let services = get_json("http://127.0.0.1:16686/api/services").unwrap();
    kubectl("delete pod web legacy --wait=false");
    assert_only_app_yaml_was_loaded(&services);
}

/// kubelet reads every volume on each sync, and the container runtime reads a file for each
/// container. None of those reads may be reported as a load.
fn assert_only_app_yaml_was_loaded(services: &Value) {
    for service in services["data"].as_array().unwrap() {
        let url = format!(
            "http://127.0.0.1:16686/api/traces?service={}&operation=config.load",
            service.as_str().unwrap()
        );
        for trace in get_json(&url).unwrap()["data"].as_array().into_iter().flatten() {
            for load in all_named(trace["spans"].as_array().unwrap(), "config.load") {
                assert_eq!(tag(load, "file.path"), "/etc/app/app.yaml", "{load}");
            }
        }
    }
}

#[test]
fn pod_annotations_add_globs_for_one_pod_and_opt_another_out_and_a_static_pod_is_named() {
    let cluster = cluster();
    let script = "while :; do i=$((i + 1)); echo $i > /app.rules; read line < /app.rules; echo $i > /app.ini; read line < /app.ini; busybox sleep 2; done";
    let mut pods =
        ["globs", "shy", "static"].map(|name| pod(name, &[container("app", "32Mi", script)]));
    pods[0]["metadata"]["annotations"] = json!({"nodescope/include": "*.rules"});
    pods[1]["metadata"]["annotations"] = json!({"nodescope/ignore": "true"});
    apply(&pods[0]);
    apply(&pods[1]);
    let manifest = program("TEST_CLUSTER").join("static/pod.json");
    fs::write(&manifest, pods[2].to_string()).unwrap();
    kubectl("wait --for=condition=Ready pod/shy --timeout 5m");

    let paths = |service: &str| {
        let traces = get_json(&format!(
            "http://127.0.0.1:16686/api/traces?service={service}&operation=config.load"
        ))?;
        let paths =
            traces["data"].as_array()?.iter().map(|trace| tag(&trace["spans"][0], "file.path"));
        let paths: Vec<_> = paths.collect();
        // The shell has written what it loads, so only its first three loads of a file get spans.
        if paths.len() >= 3 { Some(paths) } else { None }
    };
    wait_for("the pod's own glob", || {
        paths("globs").filter(|paths| paths.contains(&json!("/app.rules")))
    });
    let static_paths = wait_for("the static pod", || paths("static-node"));
    assert!(static_paths.iter().all(|path| path == "/app.ini"));
    assert!(!cluster.status().to_string().contains("shy"));
    assert!(!get_json("http://127.0.0.1:16686/api/services").unwrap().to_string().contains("shy"));
    fs::remove_file(manifest).unwrap();
    kubectl("delete pod globs shy --wait=false");
}
