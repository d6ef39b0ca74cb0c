//! The dashboard, against what the other tests have left in Prometheus.

use std::{fs, time::SystemTime};

use crate::harness::*;

#[test]
fn every_query_of_the_dashboard_returns_data() {
    let cluster = cluster();
    let mut busy = container(
        "app",
        "32Mi",
        "echo > /a.ini; while :; do read line < /a.ini; busybox usleep 50000; done",
    );
    busy["resources"]["limits"]["cpu"] = "100m".into();
    apply(&pod("busy", &[busy]));
    cluster.wait_for_alert("NodescopeConfigStorm", "busy");

    let dashboard: Value =
        serde_json::from_str(&fs::read_to_string(format!("{CHART}/files/dashboard.json")).unwrap())
            .unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().into_iter().flatten());
    let variables =
        dashboard["templating"]["list"].as_array().unwrap().iter().filter_map(|variable| {
            Some(variable["query"].as_str()?.strip_prefix("label_values(")?.rsplit_once(',')?.0)
        });
    let queries: Vec<_> =
        targets.map(|target| target["expr"].as_str().unwrap()).chain(variables).collect();
    assert!(queries.len() > 15);
    for query in queries {
        let query = query
            .replace("$namespace", ".*")
            .replace("$pod", ".*")
            .replace("$__rate_interval", "1m");
        wait_until(&query, || {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
            let answer = cluster
                .prometheus
                .ask(&format!("query_range?start={}&end={now}&step=2", now - 1800), &query)?;
            let series = answer["result"].as_array()?;
            series
                .iter()
                .flat_map(|series| series["values"].as_array().unwrap())
                .any(|point| point[1] != "NaN")
        });
    }
    kubectl("delete pod --all --wait=false");
}
