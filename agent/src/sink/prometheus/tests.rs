//! Tests of the encoding, and of the reference pages that list metrics and losses.

use std::fmt::Write;

use model::{Counters, Exemplar, LoadCounts, Loss, Snapshot, TraceId};
use serde_json::json;

use super::*;
use crate::reference;

fn workload(cgroup: &str, counters: &Counters) -> WorkloadSnapshot {
    WorkloadSnapshot {
        search: None,
        workload: Workload { cgroup: cgroup.into(), ..Workload::unknown() }.into(),
        counters: counters.clone(),
        is_warned: false,
        diagnosis: None,
        latest_verdict: None,
        memory: None,
        cpu: None,
        go_processes: Vec::new(),
        runtimes: Vec::new(),
        stale_files: Vec::new(),
        uncertain_files: Vec::new(),
        rejected_files: Vec::new(),
        certificates: [].into(),
        config_state: None,
        storms: Vec::new(),
        inotify: None,
    }
}

fn encode_all(workloads: Vec<WorkloadSnapshot>, set: MetricSet, format: Format) -> String {
    let snapshot = Snapshot { workloads, ..Snapshot::default() };
    let status = Status { snapshot: snapshot.into(), ..Status::default() };
    encode(&status, &Losses::default(), set, format)
}

fn scrape(workloads: &[(&str, Counters)], format: Format) -> String {
    let workloads = workloads.iter().map(|(cgroup, counters)| workload(cgroup, counters));
    encode_all(workloads.collect(), MetricSet::Full, format)
}

/// The names of one workload's series in a lean scrape.
fn lean_series(workload: WorkloadSnapshot) -> Vec<String> {
    let body = encode_all(vec![workload], MetricSet::Lean, Format::Prometheus);
    let lines = body.lines().filter(|line| line.contains("cgroup=\"/app\""));
    lines.map(|line| line.split('{').next().unwrap().to_owned()).collect()
}

#[test]
fn a_lean_workload_in_every_kind_of_trouble_has_twelve_series_and_all_that_the_alerts_read() {
    let rejected = |config| json!({"path": "/a", "config": config, "reason": "invalid"});
    let troubled = json!({
        "cgroup": "/app", "owner": {"kind": "Job", "name": "a"}, "oom_warning": true,
        "oom_kills": 1, "memory_deaths": {"runtime": 1}, "inotify_refusals": 1,
        "diagnosis": {"verdict": "growth", "evidence": []},
        "latest_death": {"at": 1, "life_seconds": 1, "level_bytes": 1},
        "loads": {"ok": 5, "parse_failed": 1}, "stale_files": ["/a"], "storms": ["/a"],
        "rejected_files": [rejected("a"), rejected("b")],
        "cpu": {"periods": 9, "throttled_periods": 5},
        "memory": {"seconds_to_oom": 0.0, "state": "thrashing", "limit": 9, "peak_bytes": 9},
    });
    let latest_verdict = Some((model::event::Verdict::Growth, 1.0));
    let mut series = lean_series(WorkloadSnapshot {
        latest_verdict,
        ..serde_json::from_value(troubled).unwrap()
    });
    assert_eq!(series.len(), lean::MAX_SERIES, "{series:?}");
    // Only a workload that has all those troubles at once has no room for these.
    let validity = json!({"from": "2027-01-01T00:00:00Z", "until": "2027-02-01T00:00:00Z"});
    let serving = json!({"cgroup": "/app", "oom_warning": false, "oom_kills": 0, "certificates": {"/tls.crt": validity},
        "memory": {"state": "throttled", "settled_bytes": 9}});
    series.extend(lean_series(serde_json::from_value(serving).unwrap()));

    let alerts = include_str!("../../../../deploy/chart/files/alerts.yaml");
    let words = alerts.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for name in words.filter(|word| word.starts_with("nodescope_")) {
        let is_agents = |metric: &&Metric| {
            matches!(metric.source, Source::Agent(_)) && name.contains(metric.name)
        };
        assert!(
            series.iter().any(|listed| listed == name) || lean::metrics().iter().any(is_agents),
            "{name}"
        );
    }
}

#[test]
fn a_healthy_lean_workload_has_only_its_kills_and_its_size() {
    let healthy = json!({
        "cgroup": "/app", "owner": {"kind": "Job", "name": "a"}, "oom_warning": false,
        "oom_kills": 0, "loads": {"ok": 5}, "memory": {"limit": 9, "peak_bytes": 9},
    });
    let expected = [
        "oom_kills_total",
        "workload_info",
        "memory_unreclaimable_peak_bytes",
        "memory_limit_bytes",
    ];
    let expected = expected.map(|name| format!("{PREFIX}_{name}"));
    assert_eq!(lean_series(serde_json::from_value(healthy).unwrap()), expected);
}

#[test]
fn the_accept_header_chooses_the_format() {
    let prometheus =
        "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.3,*/*;q=0.2";
    assert_eq!(Format::negotiate(prometheus), Format::OpenMetrics);
    for accept in [
        "",
        "*/*",
        "application/openmetrics-text; q=0.2, text/plain",
        "application/openmetrics-text;q=0",
    ] {
        assert_eq!(Format::negotiate(accept), Format::Prometheus, "{accept}");
    }
}

#[test]
fn a_hostile_name_stays_inside_its_label() {
    for format in [Format::Prometheus, Format::OpenMetrics] {
        let body = scrape(&[("/a\"}\\\n", Counters::default())], format);
        assert!(body.contains(r#"nodescope_oom_kills_total{cgroup="/a\"}\\\n"} 0"#), "{body}");
    }
}

#[test]
fn an_exemplar_lands_on_its_own_workloads_bucket() {
    let loads = Counters { loads: Some(LoadCounts::default()), ..Counters::default() };
    let exemplars = vec![Exemplar { trace_id: TraceId(0xab), duration_ns: 1_000_000 }];
    let workloads = [
        ("/a", Counters::default()),
        ("/b", loads.clone()),
        ("/c", Counters { exemplars, ..loads }),
    ];
    let body = scrape(&workloads, Format::OpenMetrics);
    let marked: Vec<_> = body.lines().filter(|line| line.contains("trace_id=")).collect();
    let expected = r#"nodescope_config_load_duration_seconds_bucket{le="0.001",cgroup="/c"} 0 # {trace_id="000000000000000000000000000000ab"} 0.001"#;
    assert_eq!(marked, [expected]);
    assert!(body.ends_with("# EOF\n"));
}

#[test]
fn the_reference_lists_every_metric() {
    let mut table =
        "| Metric | Type | Labels | Lean | Meaning |\n|---|---|---|---|---|\n".to_owned();
    for Metric { name, kind, labels, has_owner, help, source } in catalog::METRICS {
        assert!(!help.contains(['\\', '\n', '"']), "the help of {name} would need escaping");
        let suffix = if *kind == Kind::Counter { "_total" } else { "" };
        let mut all_labels = match source {
            Source::Size(_) => vec!["*workload* without `pod`".into()],
            Source::Agent(_) => Vec::new(),
            Source::Pod(_) => vec!["`namespace`, `pod`".to_owned()],
            Source::Workload(_) | Source::Memory(_) => vec!["*workload*".to_owned()],
        };
        let of_owner = if *has_owner { &OWNER_LABELS[..] } else { &[] };
        all_labels.extend(of_owner.iter().chain(*labels).map(|label| format!("`{label}`")));
        let kind = kind.name();
        let labels = all_labels.join(", ");
        let lean =
            if lean::metrics().iter().any(|metric| metric.name == *name) { "yes" } else { "" };
        writeln!(table, "| `{PREFIX}_{name}{suffix}` | {kind} | {labels} | {lean} | {help} |")
            .unwrap();
    }
    reference::assert_generated("reference/metrics.md", "metrics", &table);
}

#[test]
fn the_reference_explains_every_loss() {
    let page = reference::page("reference/limits.md");
    for (stage, reason) in Loss::ALL.iter().map(|loss| loss.stage_and_reason()) {
        assert!(
            page.contains(&format!("`{stage}` `{reason}`")),
            "docs/reference/limits.md lacks `{stage}` `{reason}`"
        );
    }
}
