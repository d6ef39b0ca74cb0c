//! Tests a long outage of the collector. This runs in a guest that skips idle time.

use std::{thread::sleep, time::Duration};

use crate::harness::{servers::*, *};

#[test]
fn after_five_minutes_without_a_collector_every_incident_arrives() {
    let agent = Agent::start(&["--otlp-endpoint", Jaeger::GRPC, "--parser-probes", "false"]);
    let cgroup = Cgroup::new("outage").limited(8);
    let path = app_yaml("a");
    for _ in 0..10 {
        cgroup.die(&format!("repeat 20 read {path} allocate 16"));
        sleep(Duration::from_secs(30));
    }
    let jaeger = Jaeger::start();
    let kills = agent.all_events("oom.kill", &cgroup.path);
    assert_eq!(kills.len(), 10);

    for kill in kills {
        assert_eq!(jaeger.trace(&kill["trace_id"], 1)[0]["operationName"], "oom.incident");
    }
    assert_eq!(agent.dropped("otlp", "export_failed") + agent.dropped("otlp", "queue_full"), 0.0);
}
