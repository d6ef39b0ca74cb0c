//! Tests of OOM warnings and kills in real pods.

use std::collections::BTreeMap;

use crate::harness::*;

/// A command that allocates 200 MB at once.
const HOG: &str = "busybox dd if=/dev/zero of=/dev/null bs=200M count=1";

#[test]
fn a_leaking_pod_is_warned_of_and_its_kill_reaches_the_pod_jaeger_and_an_alert() {
    let cluster = cluster();
    let mut template =
        pod("leaky", &[container("app", "128Mi", &service(&["serve 127.0.0.1:6060 /", "leak"]))]);
    template["metadata"]["annotations"] = json!({"nodescope/heap-profile-port": "6060"});
    template["spec"]["restartPolicy"] = "Never".into();
    apply(&json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "leaky"},
        "spec": {"backoffLimit": 0, "template": {"metadata": {"annotations": template["metadata"]["annotations"]}, "spec": template["spec"]}},
    }));

    cluster.wait_for_alert("NodescopeOOMKill", "leaky");
    cluster.wait_for_alert("NodescopeOOMComing", "leaky");
    let warning = cluster.wait_for_event("oom.warning", "leaky");
    let kill = cluster.wait_for_event("oom.kill", "leaky");
    assert_eq!(cluster.events("oom.kill", "leaky").len(), 1);

    let names = ["namespace", "pod", "container", "trace_id"];
    assert_eq!(pick(&warning, &names), pick(&kill, &names));
    assert_eq!(
        pick(&kill, &["namespace", "container", "cause", "limit_bytes"]),
        json!(["shop", "app", "anon", 128 * MIB])
    );

    let spans = trace_with(&kill["trace_id"], |spans| !spans.is_empty());
    let resource =
        ["k8s.pod.name", "k8s.container.name", "k8s.job.name"].map(|key| tag(&spans[0], key));
    assert_eq!(
        json!([spans[0]["operationName"], spans[0]["service"], resource]),
        json!(["oom.incident", "leaky", [kill["pod"], "app", "leaky"]])
    );

    let described = kubectl(&format!("describe pod {}", kill["pod"].as_str().unwrap()));
    println!("{}", described.split_once("Events:").unwrap().1);
    assert!(described.contains("Warning  OOMWarning"));
    assert!(described.contains("Warning  OOMKill"));

    let story = cluster.nodescope("explain leaky");
    println!("{story}");
    assert!(story.contains("resources.limits.memory"));
    assert!(story.contains("go tool pprof"));
}

#[test]
fn every_kind_of_kill_is_counted_and_named() {
    let cluster = cluster();
    // The container is killed `times` times and then sleeps. It counts its starts in a volume.
    let dying = |name: &str, times: u32, how: &str| {
        let script = format!(
            "echo >> /data/lives; [ $(busybox wc -l < /data/lives) -gt {times} ] && exec busybox sleep 1d; {how}"
        );
        let mut container = container("app", "32Mi", &script);
        container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        let mut pod = pod(name, &[container]);
        pod["spec"]["volumes"] =
            json!([{"name": "data", "emptyDir": {"medium": "Memory", "sizeLimit": "32Mi"}}]);
        pod
    };
    let mut pods = [
        dying("loop", 4, &format!("busybox sleep 3; exec {HOG}")),
        dying("family", 2, &format!("busybox sleep 1d & busybox sleep 1d & {HOG}; wait")),
        dying(
            "tmpfs",
            3,
            "busybox dd if=/dev/zero of=/data/file bs=1M count=22 conv=notrunc; busybox sleep 2; exec busybox dd if=/dev/zero of=/dev/null bs=12M count=1",
        ),
        pod(
            "instant",
            &[
                container("app", "16Mi", &format!("exec {HOG}")),
                container("twin", "16Mi", "exec busybox sleep 1d"),
            ],
        ),
    ];
    // Otherwise the shell is PID 1, and its death ends its children before the OOM killer does.
    pods[1]["spec"]["shareProcessNamespace"] = true.into();
    pods[3]["spec"]["restartPolicy"] = "Never".into();
    for pod in &pods {
        apply(pod);
    }

    let expected = BTreeMap::from([
        ("family", (2, 8)),
        ("instant", (1, 1)),
        ("loop", (4, 4)),
        ("tmpfs", (3, 3)),
    ]);
    for (name, (kills, victims)) in expected {
        // kubelet's own record is the reference.
        let field = if name == "instant" { "state.terminated.reason" } else { "restartCount" };
        let seen = || {
            kubectl(&format!("get pod {name} -o jsonpath={{.status.containerStatuses[0].{field}}}"))
        };
        wait_until(name, || [kills.to_string(), "OOMKilled".into()].contains(&seen()));

        let series = format!(
            r#"nodescope_oom_kills_total{{namespace="shop",pod="{name}",container="app"}}"#
        );
        assert_eq!(
            cluster.prometheus.wait_for_value(&format!("{series} >= {victims}")),
            f64::from(victims)
        );

        let events = poll_slowly(name, || {
            let events = cluster.events("oom.kill", name);
            if events.len() >= kills { Some(events) } else { None }
        });
        assert_eq!(
            events.iter().map(|kill| &kill["container"]).collect::<Vec<_>>(),
            vec!["app"; kills]
        );

        if name == "tmpfs" {
            assert_eq!(events[2]["cause"], "shmem", "{}", events[2]);
        }
    }
    cluster
        .prometheus
        .wait_for_value(r#"nodescope_oom_kills_total{pod="instant",container="twin"} == 0"#);
    cluster.prometheus.wait_for_value(r#"nodescope_pod_memory_unowned_bytes{pod="tmpfs"} > 20e6"#);
    let sandboxes = cluster
        .prometheus
        .call("query", r#"nodescope_memory_usage_bytes{container="",cgroup=~"|.*/pod.*"}"#);
    assert_eq!(sandboxes.unwrap()["result"], json!([]));

    print_kubelets_oom_count();
    kubectl("delete pod loop family tmpfs instant --wait=false");
}

/// Prints how many of the kills cAdvisor counted, for comparison.
fn print_kubelets_oom_count() {
    let metrics = kubectl("get --raw /api/v1/nodes/node/proxy/metrics/cadvisor");
    let counts = metrics.lines().filter(|line| {
        line.starts_with("container_oom_events_total{") && line.contains(r#"namespace="shop""#)
    });
    let counts: Vec<f64> =
        counts.map(|line| line.rsplit(' ').nth(1).unwrap().parse().unwrap()).collect();
    println!(
        "kubelet's {} series of container_oom_events_total add up to {}",
        counts.len(),
        counts.iter().sum::<f64>()
    );
}
