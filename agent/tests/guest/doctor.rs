//! `nodescope doctor`.

use std::{collections::BTreeMap, os::unix::process::CommandExt, process::Command};

use crate::harness::{servers::Jaeger, *};

/// Its exit status, and each check's verdict.
fn doctor(command: &mut Command, flags: &str) -> (Option<i32>, BTreeMap<String, Value>) {
    let output = command.args(["doctor", "--json"]).args(flags.split(' ')).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let verdicts = report["checks"].as_array().unwrap().iter().map(|check| {
        assert_eq!(
            check["fix"].is_string(),
            check["verdict"] == "warn" || check["verdict"] == "fail",
            "{check}"
        );
        (check["name"].as_str().unwrap().into(), check["verdict"].clone())
    });
    (output.status.code(), verdicts.collect())
}

#[test]
fn all_is_well_on_a_node_with_pods_and_a_collector_and_each_fault_has_a_fix() {
    let pod = Pod::new();
    let node = Cgroup::new("kubepods");
    let _jaeger = Jaeger::start();
    let _cgroup = node.child(&format!("pod{}", pod.uid));
    pod.link("app", &Pod::new_container_id());
    let (status, verdicts) = doctor(&mut Agent::command(), "--otlp-endpoint 127.0.0.1");
    let others: Vec<_> = verdicts
        .iter()
        .filter(|(_, verdict)| *verdict != "ok")
        .map(|(name, _)| name.as_str())
        .collect();
    assert_eq!((status, others), (Some(0), vec!["agent", "kubernetes_api"]));
    assert!(verdicts.contains_key("hooks.oom"));

    let wrong = "--otlp-endpoint 127.0.0.1:4318/elsewhere --otlp-protocol http/protobuf --kubelet-logs /missing --kube-api";
    let (status, verdicts) = doctor(Agent::command().uid(65534), wrong);
    let names = [
        "psi",
        "cgroups",
        "capabilities",
        "hooks",
        "pod_names",
        "kubernetes_api",
        "collector",
        "journal",
    ];
    assert_eq!(
        names.map(|name| verdicts[name].as_str().unwrap()),
        ["ok", "ok", "fail", "skip", "fail", "fail", "fail", "warn"]
    );
    assert_eq!(status, Some(1));
}
