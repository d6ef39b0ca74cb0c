//! Tests of what another pod can get from the agent's port.

use std::process::{Command, Stdio};

use crate::{harness::*, user::hurry_kubelet};

/// A release whose `/metrics` needed no token.
const RELEASE: &str = "603faeb";

fn agent_address() -> String {
    let selector = "-l app.kubernetes.io/name=nodescope --field-selector status.phase=Running";
    shell(&format!(
        "kubectl -n nodescope get pod {selector} -o jsonpath={{.items[0].status.podIP}}"
    ))
}

/// Returns the status line and the body that the neighbour gets.
fn ask(path: &str, token: &str) -> String {
    let request = format!("GET {path} HTTP/1.0\\r\\nAuthorization: Bearer {token}\\r\\n\\r\\n");
    let script =
        format!("(printf '{request}'; busybox sleep 2) | busybox nc {} 9464", agent_address());
    shell(&format!("kubectl -n other exec neighbour -- busybox sh -c \"{script}\""))
}

#[track_caller]
fn assert_refused(answer: &str, code: &str) {
    assert_eq!(answer.split(' ').nth(1), Some(code), "{answer}");
    assert!(!answer.contains("nodescope_") && !answer.contains("shop"), "{answer}");
}

fn secret_value(name: &str, key: &str) -> String {
    shell(&format!(
        "kubectl -n nodescope get secret {name} -o jsonpath={{.data.{key}}} | base64 -d"
    ))
}

/// Starts a Prometheus whose requests come from the neighbour's address, as the chart's `PodMonitor`
/// would set it up. Returns `up` for that job, and for one without credentials.
fn scrape_as_pod_monitor() -> [f64; 2] {
    let rendered = shell(&format!(
        "helm template nodescope {CHART} -n nodescope --set podMonitor.enabled=true -s templates/monitoring.yaml"
    ));
    let monitor: Value = serde_saphyr::from_str(&rendered).unwrap();
    let secret = &monitor["spec"]["podMetricsEndpoints"][0]["authorization"]["credentials"];
    let [name, key] = ["name", "key"].map(|field| secret[field].as_str().unwrap());
    let token = secret_value(name, key);
    assert_refused(&ask("/status", &token), "403");

    let relay =
        format!("exec neighbour -- busybox nc -ll -p 9465 -e busybox nc {} 9464", agent_address());
    let _tunnel = [&*relay, "port-forward neighbour 9465"].map(|arguments| {
        Running::start(
            Command::new("kubectl")
                .args(["-n", "other"])
                .args(arguments.split(' '))
                .stderr(Stdio::inherit()),
        )
    });
    let targets = json!([{"targets": ["127.0.0.1:9465"]}]);
    let jobs = [
        json!({"job_name": "monitor", "static_configs": targets, "scrape_interval": "10s", "authorization": {"credentials": token}}),
        json!({"job_name": "plain", "static_configs": targets, "scrape_interval": "10s"}),
    ];
    let prometheus = Prometheus::start(9091, &jobs, &[]);
    prometheus.wait_for_value(r#"nodescope_memory_usage_bytes{job="monitor",pod="neighbour"}"#);
    ["monitor", "plain"]
        .map(|job| prometheus.wait_for_value(&format!(r#"max_over_time(up{{job="{job}"}}[1h])"#)))
}

#[test]
fn after_an_upgrade_only_the_pod_monitors_token_gets_metrics_and_no_pod_gets_the_status() {
    let cluster = cluster();
    let released = directory(&[]);
    shell(&format!(
        "git -C {CHART} archive {RELEASE} . | tar -x -C {released}
         helm upgrade nodescope {released} -n nodescope --set resources.requests.cpu=500m
         kubectl create namespace other"
    ));
    let mut neighbour = pod("neighbour", &[container("app", "32Mi", "exec busybox sleep 1d")]);
    neighbour["metadata"]["namespace"] = "other".into();
    let file = directory(&[("pod.json", &neighbour.to_string())]);
    poll_slowly("the pod", || {
        shell(&format!("kubectl apply -f {file}/pod.json || true")).find("pod/")
    });
    shell("kubectl -n other wait --for condition=Ready pod/neighbour --timeout 5m");
    cluster.reconnect();
    assert!(ask("/metrics", "none").contains("nodescope_"));

    let upgrade = |flags: &str| {
        shell(&format!("helm upgrade nodescope {CHART} -n nodescope --reuse-values {flags}"));
        cluster.reconnect();
    };
    upgrade("");
    assert_refused(&ask("/metrics", "none"), "401");
    assert_refused(&ask("/status", "none"), "403");
    assert_eq!(scrape_as_pod_monitor(), [1.0, 0.0]);
    assert!(cluster.nodescope("top").contains("neighbour"));
    let report: Value = serde_json::from_str(&cluster.nodescope("doctor --json")).unwrap();
    for name in ["agent", "resources"] {
        let check = report["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
        assert_eq!(check.unwrap()["verdict"], "ok", "{report}");
    }

    let token = || {
        let read = || secret_value("nodescope-scraper", "token");
        poll_slowly("the token", || Some(read()).filter(|token| !token.is_empty()))
    };
    let old_token = token();
    shell("kubectl -n nodescope delete secret,serviceaccount nodescope-scraper");
    upgrade("");
    let new_token = token();
    assert_ne!(new_token, old_token);
    poll_slowly("the agent to take the new token", || {
        hurry_kubelet("-n nodescope --all");
        ask("/metrics", &new_token).find("nodescope_")
    });
    assert_refused(&ask("/metrics", &old_token), "401");

    upgrade("--set publicMetrics=true");
    assert!(ask("/metrics", "none").contains("nodescope_"));
    assert_refused(&ask("/status", "none"), "403");
    shell("kubectl delete namespace other --wait=false");
    cluster.install("");
}
