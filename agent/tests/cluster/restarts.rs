//! Tests that restart or reinstall the agent's own pod.

use crate::harness::*;

/// Returns the names of the probes that report a problem.
fn problems(cluster: &Cluster) -> Vec<Value> {
    let status = cluster.status();
    let probes = status["probes"].as_array().unwrap();
    probes
        .iter()
        .filter(|probe| !probe["problem"].is_null())
        .map(|probe| probe["probe"].clone())
        .collect()
}

/// Starts a pod that runs out of memory at once, and returns the event for its kill.
fn kill(cluster: &Cluster, name: &str) -> Value {
    let mut pod = pod(
        name,
        &[container("app", "16Mi", "exec busybox dd if=/dev/zero of=/dev/null bs=200M count=1")],
    );
    pod["spec"]["restartPolicy"] = "Never".into();
    apply(&pod);
    cluster.wait_for_event("oom.kill", name)
}

#[test]
fn the_journal_outlives_the_pod_and_the_fewest_privileges_and_no_api_still_name_a_kill() {
    let cluster = cluster();
    assert_eq!(problems(cluster), Vec::<Value>::new());
    kill(cluster, "before");

    // The new pod's only capabilities are BPF and PERFMON, and its API server never answers.
    cluster.install(r#"--set parserProbes=false --set-json 'env=[{"name":"KUBERNETES_SERVICE_PORT","value":"1"}]'"#);
    assert!(cluster.nodescope("explain shop/before").contains("shop/before/app"));
    assert_eq!(pick(&kill(cluster, "after"), &["namespace", "container"]), json!(["shop", "app"]));
    assert_eq!(problems(cluster), ["kubernetes_api"]);
}

#[test]
fn the_plain_manifest_rolls_out_where_a_critical_pod_needs_a_quota() {
    let cluster = cluster();
    let critical = r#"--overrides '{"spec": {"priorityClassName": "system-node-critical"}}'"#;
    let refusal = kubectl(&format!("run critical --image none {critical} 2>&1 || true"));
    assert!(refusal.contains("insufficient quota"), "{refusal}");

    shell("helm uninstall nodescope -n nodescope --wait --cascade foreground");
    shell(&format!("kubectl apply -f {CHART}/../nodescope.yaml"));
    cluster.reconnect();
    assert_eq!(problems(cluster), Vec::<Value>::new());
}

#[test]
fn the_optional_objects_are_accepted() {
    cluster();
    let policy = format!(
        "helm template other {CHART} -n nodescope --set networkPolicy.enabled=true,dashboard.enabled=true \
         --api-versions security.openshift.io/v1"
    );
    shell(&format!("{policy} | kubectl apply --dry-run=server -f -"));
}
