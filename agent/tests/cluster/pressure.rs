//! Tests of a node that runs low on memory, on which kubelet evicts a pod.

use crate::harness::*;

fn leaking_pod(name: &str) -> Value {
    let mut container = container("app", "", &service(&["leak"]));
    container["resources"]["limits"] = json!({});
    pod(name, &[container])
}

#[test]
fn an_eviction_is_foretold_and_reported_and_a_deletion_is_not() {
    let cluster = cluster();
    let wait_for_size = |pod: &str, mib: u64| {
        let query = format!(
            r#"max_over_time(nodescope_memory_usage_bytes{{pod="{pod}"}}[1h]) > {}"#,
            mib * MIB
        );
        cluster.prometheus.wait_for_value(&query);
    };
    apply(&leaking_pod("deleted"));
    wait_for_size("deleted", 60);
    kubectl("delete pod deleted");

    apply(&leaking_pod("evicted"));
    kubectl("wait pod evicted --for jsonpath={.status.reason}=Evicted --timeout 15m");
    let death = cluster.wait_for_event("memory.death", "evicted");
    let warning = cluster.wait_for_event("oom.warning", "evicted");
    assert_eq!(pick(&death, &["by", "container", "scope"]), json!(["eviction", "app", "node"]));
    assert_eq!(pick(&warning, &["by", "trace_id"]), pick(&death, &["by", "trace_id"]));
    let diagnosis = &death["diagnosis"];
    assert_eq!(
        json!([diagnosis["verdict"], diagnosis["culprit"]["comm"]]),
        json!(["growth", "service"])
    );

    let lead = death["warned_seconds"].as_f64().unwrap();
    let forecast = warning["seconds_to_oom"].as_f64().unwrap();
    println!("warned {lead} s ahead, with a forecast of {forecast} s");
    println!("{}", cluster.nodescope("explain evicted"));
    let page = cluster.nodescope("explain evicted --html");
    std::fs::write(program("TEST_CLUSTER").join("evicted.html"), &page).unwrap();
    assert!(page.contains(">Evicted<") && page.contains("Eviction level"), "{page}");
    assert!((forecast / lead - 1.0).abs() <= 0.25);

    cluster.wait_for_alert("NodescopeMemoryDeath", "evicted");
    let spans = trace_with(&death["trace_id"], |spans| !spans.is_empty());
    assert_eq!(["oom.by", "oom.verdict"].map(|key| tag(&spans[0], key)), ["eviction", "growth"]);
    poll_slowly("the pod's Event", || kubectl("describe pod evicted").find("Warning  MemoryDeath"));
    assert_eq!(cluster.events("memory.death", ""), [death]);
    kubectl("delete pod evicted --wait=false");
}
