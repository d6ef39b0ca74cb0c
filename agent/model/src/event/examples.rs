//! Sample events, for the tests of every crate that handles events.

use super::{
    AgedBreakdown, AgedRuntime, Basis, Body, Cause, ClearReason, Confidence, ConfigCleared,
    ConfigFresh, ConfigInvalid, ConfigLoad, ConfigRejected, ConfigStale, ConfigStorm, ConfigUpdate,
    Countable, Culprit, Death, DeathBy, Diagnosis, EarlierUpdate, Event, Frame, HeapProfile,
    HistoryPoint, InotifyExhausted, InotifyHolder, LoadError, MemoryRecovered, MemorySites,
    MemoryThrashing, MemoryThrottled, Multiplied, Names, OomCleared, OomWarning, Parse,
    ProbeDetached, ProcessSize, RejectionReason, Reload, Rule, RuntimeAdvice, Scope, Sender, Site,
    SiteKind, Sites, StaleReason, Stall, TimedStep, Timeline, TraceId, Trigger, UpdateSpan,
    Verdict, WallTime,
};
use crate::{
    Breakdown, Bytes, Runtime, RuntimeFigures,
    change::{FileFormat, SyntaxError},
    inotify::Resource,
    setting::Setting,
};

/// Returns at least one event of each type. Together they have every field.
pub fn examples() -> Vec<Event> {
    let mut bodies = Vec::new();
    bodies.extend(failed_loads());
    bodies.extend(runtime_events());
    bodies.extend(config_events());
    bodies.extend(memory_events());
    bodies.into_iter().map(event).collect()
}

fn event(body: Body) -> Event {
    Event {
        cgroup: Some("/app".into()),
        trace_id: Some(TraceId(1)),
        node: Some("one".into()),
        pod_uid: Some("uid".into()),
        container_id: Some("id".into()),
        owner: Some(crate::Owner { kind: "Deployment".into(), name: "web".into() }),
        image: Some("shop/web:7".into()),
        revision: Some("5d4f8b6c7".into()),
        names: Some(Names {
            namespace: "shop".into(),
            pod: "web".into(),
            container: Some("app".into()),
        }),
        ..Event::new(body, WallTime(1))
    }
}

/// A load that failed to open, one that failed to fetch, and one whose parse failed.
fn failed_loads() -> Vec<Body> {
    let not_found = ConfigLoad { error: Some(LoadError::NotFound), ..load() };
    let not_fetched =
        ConfigLoad { error: Some(LoadError::RemoteFailed), parse: None, ..parsed_load() };
    vec![
        Body::ConfigLoad(not_found.into()),
        Body::ConfigLoad(not_fetched.into()),
        Body::ConfigLoad(parsed_load().into()),
    ]
}

fn sites() -> Sites {
    let frame = Frame { function: "main.keep".into(), file: "/src/main.go".into(), line: 8 };
    let site = Site {
        name: frame.function.clone(),
        kind: SiteKind::Function,
        count_per_second: Some(1.0),
        type_name: Some("Map".into()),
        holds: Some("Session".into()),
        caller: Some(Frame::new("a", "b", 1)),
        file: Some(frame.file.clone()),
        line: Some(frame.line),
        growth_bytes: Bytes(1),
        count: 1,
        stack: vec![frame],
        basis: Basis::Allocated,
    };
    Sites {
        sites: vec![site],
        sites_explain_ratio: 0.9,
        sites_seconds: 10.0,
        sites_note: Some("A note.".into()),
    }
}

fn runtime_events() -> Vec<Body> {
    vec![
        Body::RuntimeAdvice(RuntimeAdvice {
            pid: 7,
            comm: "app".into(),
            go_version: Some("go1.24.1".into()),
            rule: Rule::GomemlimitUnset,
            suggestion: "set it".into(),
        }),
        Body::MemorySites(MemorySites { pid: 7, comm: "app".into(), found: sites() }.into()),
        Body::HeapProfile(HeapProfile { path: "/heap.pb.gz".into(), bytes: Bytes(1) }),
        Body::ProbeDetached(ProbeDetached {
            path: "/app".into(),
            function: "main.load".into(),
            hits_per_second: 1,
        }),
    ]
}

fn config_events() -> Vec<Body> {
    vec![
        Body::ConfigLoad(load().into()),
        Body::ConfigUpdate(
            ConfigUpdate {
                path: "/conf".into(),
                volume: Some("conf".into()),
                configmap: Some("settings".into()),
                keys: vec!["a".into()],
                content_unknown: true,
                edited: Some(WallTime(1)),
                rendered_from: Some("/templates/conf".into()),
            }
            .into(),
        ),
        Body::ConfigStale(stale()),
        Body::ConfigStale(ConfigStale {
            reason: StaleReason::NotRendered,
            error: None,
            uncertain: true,
            rendered_from: Some("/templates/app.yaml".into()),
            ..stale()
        }),
        Body::ConfigRejected(ConfigRejected {
            pid: 7,
            comm: "app".into(),
            executable: Some("python3.13".into()),
            path: "/app.yaml".into(),
            reason: RejectionReason::ParseFailed,
            error: Some(LoadError::PermissionDenied),
            line: Some(1),
            column: Some(1),
            logged: Some(WallTime(1)),
            confidence: Some(Confidence::Likely),
            update: None,
        }),
        Body::ConfigInvalid(ConfigInvalid {
            path: "/app.yaml".into(),
            error: SyntaxError { format: FileFormat::Yaml, line: 1, column: 1 },
            update: None,
        }),
        Body::ConfigCleared(ConfigCleared { path: "/app.yaml".into(), rejected_seconds: 1.0 }),
        Body::ConfigFresh(ConfigFresh {
            path: "/app.yaml".into(),
            stale_seconds: 1.0,
            verified: true,
        }),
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
    ]
}

fn stale() -> ConfigStale {
    ConfigStale {
        pid: 7,
        comm: "app".into(),
        executable: Some("python3.13".into()),
        path: "/app.yaml".into(),
        reason: StaleReason::NotReloaded,
        error: Some(LoadError::ParseFailed),
        processes: 1,
        behind_seconds: Some(1.0),
        uncertain: false,
        rendered_from: None,
        update: None,
    }
}

fn memory_events() -> Vec<Body> {
    vec![
        Body::OomKill(kill().into()),
        Body::MemoryDeath(death().into()),
        Body::OomWarning(warning().into()),
        Body::OomRevised(warning().into()),
        Body::OomCleared(OomCleared { reason: ClearReason::MoreRoom, warned_seconds: 1.0 }),
        Body::MemoryThrashing(MemoryThrashing {
            stalled_ratio: 0.5,
            refaults_per_second: 1,
            limit_bytes: Some(Bytes(1)),
            unreclaimable_bytes: Bytes(1),
            limit_cgroup: Some("/app".into()),
            stall: stall(),
        }),
        Body::MemoryThrottled(MemoryThrottled {
            stalled_ratio: 0.5,
            high_cgroup: "/app".into(),
            high_bytes: Bytes(1),
            usage_bytes: Bytes(1),
            stall: stall(),
        }),
        Body::MemoryRecovered(MemoryRecovered { stalled_seconds: 1.0 }),
    ]
}

fn timeline() -> Timeline {
    Timeline {
        levels: vec![(60.0, Bytes(1)), (0.0, Bytes(9))],
        kinds: vec![(60.0, [Bytes(1); 5])],
        live_heap: vec![(30.0, Bytes(1)), (1.0, Bytes(5))],
        request_bytes: Some(Bytes(4)),
    }
}

fn warning() -> OomWarning {
    OomWarning {
        timeline: Some(timeline().into()),
        seconds_to_oom: 1.0,
        by: Some(DeathBy::Eviction),
        diagnosis: Some(diagnosis()),
        cause: Some(Cause::Anon),
        scope: Scope::Cgroup,
        limit_cgroup: Some("/app".into()),
        limit_bytes: Bytes(1),
        pod_limit_bytes: Some(Bytes(1)),
        unreclaimable_bytes: Bytes(1),
        growth_bytes_per_second: 1,
        growing_seconds: 1,
        earlier_lives: Some(2),
        runtime: Some(runtime()),
        sites: Some(sites()),
        config_update: Some(earlier_update()),
    }
}

fn stall() -> Stall {
    Stall {
        timeline: Some(timeline().into()),
        diagnosis: Some(diagnosis().into()),
        pod_limit_bytes: Some(Bytes(1)),
        runtime: Some(runtime().into()),
    }
}

fn load() -> ConfigLoad {
    ConfigLoad {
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
        unchanged: true,
        update: None,
    }
}

fn parsed_load() -> ConfigLoad {
    let parse = Parse {
        parser: "libyaml".into(),
        duration_ns: 1,
        cpu_ns: Some(1),
        failed: Some(true),
        line: Some(1),
        column: Some(1),
    };
    let steps = vec![
        TimedStep { is_reload: false, offset_ns: 0, parse: parse.clone() },
        TimedStep {
            is_reload: true,
            offset_ns: 0,
            parse: Parse { line: None, column: None, ..parse.clone() },
        },
    ];
    ConfigLoad {
        source: Some("consul://localhost:8500".into()),
        parse: Some(parse),
        reload: Some(Reload { function: "main.apply".into(), duration_ns: 1, failed: Some(true) }),
        steps,
        ..load()
    }
}

fn earlier_update() -> EarlierUpdate {
    EarlierUpdate {
        span: UpdateSpan { time: WallTime(1), trace_id: TraceId(1) },
        path: "/conf".into(),
        volume: Some("settings".into()),
        configmap: Some("settings".into()),
        updates: 2,
        seconds_before: 1.0,
        growth_before_bytes_per_second: Some(0),
        growth_after_bytes_per_second: Some(1),
        began_growth: true,
    }
}

fn runtime() -> AgedRuntime {
    let figures = RuntimeFigures {
        heap_live_bytes: Some(Bytes(1)),
        heap_committed_bytes: Some(Bytes(2)),
        heap_limit_bytes: Some(Bytes(3)),
        off_heap_bytes: Some(Bytes(1)),
        gc_cycles: Some(1),
        goroutines: Some(1),
        threads: Some(1),
        gogc: Some(100),
        gomaxprocs: Some(1),
        ..RuntimeFigures::empty(Runtime::GO)
    };
    AgedRuntime { pid: 7, comm: "app".into(), figures, age_seconds: 0.5 }
}

fn diagnosis() -> Diagnosis {
    let culprit = Culprit {
        pid: Some(7),
        comm: Some("app".into()),
        cgroup: Some("/app".into()),
        names: None,
        processes: Some(1),
    };
    Diagnosis {
        verdict: Verdict::Growth,
        culprit: Some(culprit),
        evidence: vec!["It grew.".into()],
        advised_bytes: Some(Bytes(1)),
        advised_processes: Some(1),
        confidence: Some(Confidence::Likely),
        alternatives: vec![Verdict::TooSmall],
        multiplied: Some(Multiplied { what: Countable::Threads, from: 1, to: 2 }),
        has_backlog: true,
        arenas: Some(1),
        space: Some(crate::Space::Metaspace),
        settings: vec![Setting {
            name: "-Xmx".into(),
            value: "1g".into(),
            variable: Some("JAVA_TOOL_OPTIONS".into()),
        }],
    }
}

fn death() -> Death {
    Death {
        by: Some(DeathBy::Killer),
        sender: Some(Sender { pid: Some(8), comm: "earlyoom".into() }),
        signal: Some(15),
        exit_code: Some(1),
        survived: true,
        trigger: None,
        ..kill()
    }
}

fn kill() -> Death {
    let process = ProcessSize {
        pid: Some(7),
        comm: "app".into(),
        executable: Some("python3.13".into()),
        rss_bytes: Bytes(1),
        unreclaimable_bytes: Some(Bytes(1)),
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
    Death {
        by: None,
        sites: Some(sites()),
        sender: None,
        signal: None,
        exit_code: None,
        survived: false,
        diagnosis: Some(diagnosis()),
        victims: vec![process.clone()],
        more_victims: 1,
        trigger: Some(Trigger {
            pid: Some(7),
            comm: "app".into(),
            cgroup: Some("/app".into()),
            names: None,
        }),
        scope: Scope::Cgroup,
        limit_cgroup: Some("/app".into()),
        limit_bytes: Some(Bytes(1)),
        pod_limit_bytes: known,
        cause: Some(Cause::Anon),
        memory: Some(AgedBreakdown { breakdown, age_seconds: 0.2 }),
        largest: vec![process],
        timeline: Some(timeline().into()),
        history: vec![HistoryPoint { seconds_before: 1.0, unreclaimable_bytes: Bytes(1) }],
        growth_bytes_per_second: Some(1),
        growing_seconds: Some(1),
        warned_seconds: Some(1.0),
        runtime: Some(runtime()),
        config_update: Some(earlier_update()),
    }
}
