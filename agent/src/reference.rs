//! Keeping the reference pages in step with the code.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::PathBuf,
};

use crate::model::{Breakdown, Bytes, Names, TraceId, WallTime, event::*, inotify::Resource};

fn path(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name)
}

pub fn page(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// Checks the text between a page's `<!-- MARK -->` and `<!-- /MARK -->`, or rewrites it when
/// `UPDATE_DOCS` is set.
pub fn assert_generated(name: &str, mark: &str, expected: &str) {
    let page = page(name);
    let (open, close) = (format!("<!-- {mark} -->\n"), format!("<!-- /{mark} -->"));
    let (before, rest) = page.split_once(&open).unwrap();
    let (current, after) = rest.split_once(&close).unwrap();
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path(name), [before, &open, expected, &close, after].concat()).unwrap();
    } else {
        assert_eq!(current, expected, "docs/{name} is out of date: run `UPDATE_DOCS=1 cargo test`");
    }
}

/// The names in backquotes on a line.
pub fn quoted(line: &str) -> Vec<&str> {
    line.split('`').skip(1).step_by(2).collect()
}

/// One event of each type, with every field present.
pub fn examples() -> Vec<Event> {
    let load = ConfigLoad {
        pid: Some(7),
        comm: "app".into(),
        executable: Some("python3.13".into()),
        path: "/etc/app.yaml".into(),
        path_cut: true,
        bytes: Some(Bytes(1)),
        duration_ns: Some(2),
        open_ns: 1,
        error: None,
        still_open: true,
        misses: 1,
        missed_paths: vec!["/app.yaml".into()],
        source: None,
        parse: None,
        reload: None,
        steps: Vec::new(),
        reload_lag_ns: Some(1),
        torn: true,
        update: None,
    };
    let parse = Parse {
        parser: "libyaml".into(),
        duration_ns: 1,
        cpu_ns: Some(1),
        failed: Some(true),
        line: Some(1),
        column: Some(1),
    };
    let steps =
        [(false, parse.clone()), (true, Parse { line: None, column: None, ..parse.clone() })];
    let parsed = ConfigLoad {
        source: Some("consul://localhost:8500".into()),
        parse: Some(parse),
        reload: Some(Reload { function: "main.apply".into(), duration_ns: 1, failed: Some(true) }),
        steps: steps.map(|(is_reload, parse)| TimedStep { is_reload, offset_ns: 0, parse }).into(),
        ..load.clone()
    };
    let span = UpdateSpan { time: WallTime(1), trace_id: TraceId(1) };
    let config_update = Some(EarlierUpdate {
        span,
        path: "/conf".into(),
        volume: Some("settings".into()),
        configmap: Some("settings".into()),
        updates: 2,
        seconds_before: 1.0,
        growth_before_bytes_per_second: Some(0),
        growth_after_bytes_per_second: Some(1),
    });
    let process = ProcessSize {
        pid: Some(7),
        comm: "app".into(),
        executable: Some("python3.13".into()),
        rss_bytes: Bytes(1),
    };
    let known = Some(Bytes(1));
    let breakdown = Breakdown {
        kernel: known,
        socket: known,
        reclaimable_slab: known,
        swap: known,
        hugetlb: known,
        zswap: known,
        unaccounted: known,
        ..Breakdown::default()
    };
    let kill = OomKill {
        victims: vec![process.clone()],
        more_victims: 1,
        trigger: Trigger {
            pid: Some(7),
            comm: "app".into(),
            cgroup: Some("/app".into()),
            names: None,
        },
        scope: Scope::Cgroup,
        limit_cgroup: Some("/app".into()),
        limit_bytes: Some(Bytes(1)),
        pod_limit_bytes: known,
        cause: Some(Cause::Anon),
        memory: Some(AgedBreakdown { breakdown, age_seconds: 0.2 }),
        largest: vec![process],
        history: vec![HistoryPoint { seconds_before: 1.0, unreclaimable_bytes: Bytes(1) }],
        growth_bytes_per_second: Some(1),
        growing_seconds: Some(1),
        warned_seconds: Some(1.0),
        config_update: config_update.clone(),
    };
    let bodies = [
        Body::ConfigLoad(ConfigLoad { error: Some("not_found".into()), ..load.clone() }.into()),
        Body::ConfigLoad(
            ConfigLoad { error: Some("remote_failed".into()), parse: None, ..parsed.clone() }
                .into(),
        ),
        Body::ConfigLoad(parsed.into()),
        Body::RuntimeAdvice(RuntimeAdvice {
            pid: 7,
            comm: "app".into(),
            go_version: "go1.24.1".into(),
            rule: Rule::GomemlimitUnset,
            suggestion: "set it".into(),
        }),
        Body::HeapProfile(HeapProfile { path: "/heap.pb.gz".into(), bytes: Bytes(1) }),
        Body::ProbeDetached(ProbeDetached {
            path: "/app".into(),
            function: "main.load".into(),
            hits_per_second: 1,
        }),
        Body::ConfigLoad(load.into()),
        Body::ConfigUpdate(
            ConfigUpdate {
                path: "/conf".into(),
                volume: Some("conf".into()),
                configmap: Some("settings".into()),
                keys: vec!["a".into()],
                content_unknown: true,
                edited: Some(WallTime(1)),
            }
            .into(),
        ),
        Body::ConfigStale(ConfigStale {
            pid: 7,
            comm: "app".into(),
            executable: Some("python3.13".into()),
            path: "/app.yaml".into(),
            reason: StaleReason::NotReloaded,
            error: Some("parse_failed".into()),
            processes: 1,
            behind_seconds: Some(1.0),
            update: None,
        }),
        Body::ConfigFresh(ConfigFresh { path: "/app.yaml".into(), stale_seconds: 1.0 }),
        Body::ConfigStorm(ConfigStorm {
            path: "/app.yaml".into(),
            loads_per_second: 3.0,
            loads: 16,
        }),
        Body::InotifyExhausted(InotifyExhausted {
            pid: Some(7),
            comm: "app".into(),
            uid: 0,
            limit: Resource::Watches,
            limit_value: Some(1),
            holders: vec![InotifyHolder {
                pid: 7,
                comm: "app".into(),
                cgroup: None,
                names: None,
                count: 1,
            }],
        }),
        Body::OomKill(kill.into()),
        Body::OomWarning(
            OomWarning {
                seconds_to_oom: 1.0,
                cause: Some(Cause::Anon),
                scope: Scope::Cgroup,
                limit_cgroup: Some("/app".into()),
                limit_bytes: Bytes(1),
                unreclaimable_bytes: Bytes(1),
                growth_bytes_per_second: 1,
                growing_seconds: 1,
                config_update,
            }
            .into(),
        ),
        Body::OomCleared(OomCleared { reason: ClearReason::MoreRoom, warned_seconds: 1.0 }),
        Body::MemoryThrashing(MemoryThrashing {
            stalled_ratio: 0.5,
            refaults_per_second: 1,
            limit_bytes: known,
            unreclaimable_bytes: Bytes(1),
        }),
        Body::MemoryThrottled(MemoryThrottled {
            stalled_ratio: 0.5,
            high_cgroup: "/app".into(),
            high_bytes: Bytes(1),
            usage_bytes: Bytes(1),
        }),
    ];
    let event = |body| Event {
        body,
        time: WallTime(1),
        cgroup: Some("/app".into()),
        trace_id: Some(TraceId(1)),
        workload: None,
        cgroup_id: None,
        names: Some(Names {
            namespace: "shop".into(),
            pod: "web".into(),
            container: Some("app".into()),
        }),
    };
    bodies.map(event).into()
}

#[test]
fn the_reference_lists_every_event_and_field() {
    let page = page("events.md");
    let mut listed = BTreeMap::new();
    for section in page.split("\n## ").skip(1) {
        let rows = section.lines().filter(|line| line.starts_with("| `"));
        let fields: BTreeSet<_> = rows.map(|row| quoted(row)[0].to_owned()).collect();
        listed.insert(section.lines().next().unwrap().trim_matches('`'), fields);
    }
    let common = listed.remove("Every event").unwrap();
    listed.remove("Spans");

    let mut actual = BTreeMap::<_, BTreeSet<_>>::new();
    for event in examples() {
        let json = serde_json::to_value(&event).unwrap();
        assert_eq!(json["type"], event.body.name());
        assert_eq!(event.body.is_rare(), Body::RARE.contains(&event.body.name()));
        assert_eq!(serde_json::json!(serde_json::from_value::<Event>(json.clone()).unwrap()), json);
        let fields = json.as_object().unwrap().keys().filter(|field| !common.contains(*field));
        actual.entry(event.body.name()).or_default().extend(fields.cloned());
    }
    assert_eq!(listed, actual);
}
