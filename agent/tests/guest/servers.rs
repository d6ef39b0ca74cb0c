//! Tests of what arrives in a real Jaeger and a real Prometheus.

use std::{
    io::Write,
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use crate::harness::{servers::*, *};

fn start_of(span: &Value) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(span["startTime"].as_u64().unwrap())
}

fn named<'a>(spans: &'a [Value], name: &str) -> &'a Value {
    all_named(spans, name).next().unwrap()
}

/// Returns the time of the kill according to the kernel log. It writes a line to that log, to
/// relate the log's clock to the wall clock.
fn logged_kill(pid: u32) -> SystemTime {
    std::fs::write("/dev/kmsg", "now\n").unwrap();
    let now = SystemTime::now();
    let log = shell("dmesg");
    let stamp = |words: &str| {
        let line = log.lines().rfind(|line| line.contains(words)).unwrap();
        Duration::from_secs_f64(line[1..].split_once(']').unwrap().0.trim().parse().unwrap())
    };
    let age = stamp("] now").checked_sub(stamp(&format!("Killed process {pid} "))).unwrap();
    now - age
}

#[track_caller]
fn assert_close(a: SystemTime, b: SystemTime) {
    let apart = a.duration_since(b).unwrap_or_else(|early| early.duration());
    println!("{apart:?} from the workload's or the kernel's own clock");
    assert!(apart < Duration::from_millis(100));
}

#[test]
fn jaeger_has_loads_and_kills_under_the_workloads_own_name() {
    let jaeger = Jaeger::start();
    for (endpoint, protocol) in [(Jaeger::GRPC, "grpc"), (Jaeger::HTTP, "http/protobuf")] {
        let mut command = Agent::command();
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
        let agent = Agent::start_with(command, &["--otlp-protocol", protocol]);
        let service = unique("shop") + ".service";
        let cgroup = Cgroup::at(format!("/{service}")).limited(32);
        let path = app_yaml("level: debug\n");

        // bash reads the file and its clock without starting anything in between.
        let script = format!("a=$EPOCHREALTIME; mapfile < {path}; echo $a $EPOCHREALTIME");
        let clock = Running::start(cgroup.command("bash").args(["-c", &script])).line();
        let (before, after) = clock.split_once(' ').unwrap();
        let parse =
            |time: &str| SystemTime::UNIX_EPOCH + Duration::from_secs_f64(time.parse().unwrap());
        let pid = cgroup.die("allocate 64");
        let died_at = logged_kill(pid);

        let spans = jaeger.spans(&service, "config.load", 3);
        let load = named(&spans, "config.load");
        assert_eq!(load["traceID"], agent.wait_for_event("config.load", &cgroup.path)["trace_id"]);
        assert_eq!(
            ["file.path", "config.bytes"].map(|key| tag(load, key)),
            [json!(path), json!(13)]
        );

        for child in ["config.open", "config.read"] {
            assert_eq!(named(&spans, child)["references"][0]["spanID"], load["spanID"]);
        }
        assert_close(start_of(load), parse(before));
        assert!(start_of(load) < parse(after) + Duration::from_millis(1));

        let spans = jaeger.spans(&service, "oom.incident", 1);
        let incident = named(&spans, "oom.incident");
        let tags =
            ["process.pid", "oom.limit_bytes", "oom.cause", "error"].map(|key| tag(incident, key));
        assert_eq!(tags, [json!(pid), json!(32 * MIB), json!("anon"), json!(true)]);
        assert_close(start_of(incident), died_at);
    }
}

#[test]
fn prometheus_has_the_kill_and_rising_pressure_and_promtool_finds_no_fault() {
    let agent = Agent::shared();
    let prometheus = Prometheus::scraping(&agent.address, &[]);
    let victim = Cgroup::new("victim").limited(32);
    let thrasher = Cgroup::new("thrasher").limited(24);
    let top = directory(&[("app.yaml", "a")]);
    victim.die(&format!("read {top}/app.yaml allocate 64"));
    let of_victim = |name| format!("nodescope_{name}{{cgroup=\"{}\"}}", victim.path);
    assert_eq!(prometheus.wait_for_value(&of_victim("oom_kills_total")), 1.0);

    let exemplars = prometheus
        .call("query_exemplars", &of_victim("config_load_duration_seconds_bucket"))
        .unwrap();
    assert_eq!(
        exemplars[0]["exemplars"][0]["labels"]["trace_id"],
        agent.wait_for_event("config.load", &victim.path)["trace_id"]
    );

    cold_file(&format!("{top}/data"), 48);
    let actor = thrasher.start(&format!("thrash {top}/data"));
    let pressure = format!(
        "nodescope_memory_pressure_seconds_total{{cgroup=\"{}\",kind=\"some\"}}",
        thrasher.path
    );
    let first = prometheus.wait_for_value(&format!("{pressure} > 0"));
    prometheus.wait_for_value(&format!("{pressure} > {first}"));
    drop(actor);

    let mut promtool = Command::new(program("PROMTOOL"));
    let mut check = Running::start(promtool.args(["check", "metrics"]).stderr(Stdio::inherit()));
    check.stdin.take().unwrap().write_all(agent.metrics().0.as_bytes()).unwrap();
    assert!(check.ended().success());
}

#[test]
fn jaeger_shows_a_stripped_viper_services_hot_reload_and_its_failure() {
    let jaeger = Jaeger::start();
    let agent = Agent::start(&["--otlp-endpoint", Jaeger::GRPC]);
    let name = unique("shop") + ".service";
    let cgroup = Cgroup::at(format!("/{name}"));
    let mut service = Parser::start(&agent, &cgroup, &workload("service"));
    let top = directory(&[("app.yaml", GOOD), ("bad", BAD)]);
    service.request(&format!("read {top}/app.yaml"));
    service.request("watch");
    shell(&format!("mv {top}/bad {top}/app.yaml"));

    let failed = wait_for("the reload", || {
        agent
            .events("config.load", &cgroup.path)
            .into_iter()
            .find(|load| load["error"] == "parse_failed")
    });
    let spans = jaeger.trace(&failed["trace_id"], 4);
    let load = named(&spans, "config.load");
    let parse = named(&spans, "config.parse");
    for child in ["config.open", "config.read", "config.parse"] {
        assert_eq!(named(&spans, child)["references"][0]["spanID"], load["spanID"]);
    }
    assert_eq!(
        ["config.parser", "config.parse.failed"].map(|key| tag(parse, key)),
        [json!("viper"), json!(true)]
    );
    assert_eq!(tag(load, "error.type"), json!("parse_failed"));
    assert_eq!(tag(named(&spans, "config.open"), "error"), json!(null));
}
