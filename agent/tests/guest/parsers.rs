//! Tests of the probes on real parser libraries.

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

const SYSTEM_LIBYAML: &str = "-linux-gnu/libyaml";
const DOCUMENTS: &str = "a: 1\n---\nb: 2\n---\nc: 3\n";

#[test]
fn each_go_library_gives_one_parse_and_tells_failure() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("libraries");
    let mut program = Parser::start(agent, &cgroup, &workload("parsers"));
    let yaml = [
        "gopkg.in/yaml.v2",
        "gopkg.in/yaml.v3",
        "go.yaml.in/yaml/v2",
        "go.yaml.in/yaml/v3",
        "go.yaml.in/yaml/v4",
        "goccy/go-yaml",
    ];
    for parser in yaml.into_iter().chain(["sigs.k8s.io/yaml", "koanf"]) {
        program.assert_parse_results(parser, parser, GOOD, BAD);
    }
    for parser in yaml {
        program.assert_parse_results(
            &format!("stream:{parser}"),
            parser,
            DOCUMENTS,
            &format!("{DOCUMENTS}---\n{BAD}"),
        );
    }
    for parser in ["pelletier/go-toml", "BurntSushi/toml"] {
        program.assert_parse_results(
            parser,
            parser,
            "[server]\nport = 8080\n",
            "[server\nport = 8080\n",
        );
    }
    assert_eq!(program.load("encoding/json", "{}").1["parse"], json!(null));

    let counted = |result| agent.load_count(&cgroup.path, result);
    wait_until("the counts", || {
        counted("ok") == Some(17.0) && counted("parse_failed") == Some(16.0)
    });

    let (_, load) = program.load("with-requests", GOOD);
    assert_eq!(json!([load["error"], load["parse"]["failed"]]), json!([null, false]));
    assert_eq!(agent.all_events("config.load", &cgroup.path).len(), 34);
}

#[test]
fn old_and_new_go_are_probed_stripped_as_pie_and_with_cgo() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("builds");
    for build in
        ["old", "old-pie", "old-cgo", "old-cgo-pie", "new", "new-pie", "new-cgo", "new-cgo-pie"]
    {
        Parser::start(agent, &cgroup, &workload(build)).assert_parse_results(
            "",
            "gopkg.in/yaml.v3",
            GOOD,
            BAD,
        );
    }
}

#[test]
fn viper_has_its_parses_timed_its_lock_bound_callback_seen_and_its_remote_reads_as_loads() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("viper");
    let mut service = Parser::start(agent, &cgroup, &workload("service"));
    service.assert_parse_results("read", "viper", GOOD, BAD);
    service.assert_times_agree("read");

    let top = directory(&[("app.yaml", GOOD), ("next", GOOD), ("good", GOOD), ("bad", BAD)]);
    service.request(&format!("read {top}/app.yaml"));
    service.next_load("app.yaml");
    service.request("watch");
    service.request("lock");
    shell(&format!("mv {top}/next {top}/app.yaml; sleep 2"));
    service.request("unlock");
    let reload = &service.next_load("app.yaml")["reload"];
    assert_eq!(reload["function"], "main.applySettings", "{reload}");
    assert!(reload["duration_ns"].as_u64() > Some(1_000_000_000), "{reload}");

    service.request(&format!("serve 127.0.0.1:8500 {top}"));
    wait_for("the store", || get("http://127.0.0.1:8500/keys/good", "*/*"));
    for (port, key, error) in [
        (8500, "good", None),
        (8500, "bad", Some("parse_failed")),
        (1, "good", Some("remote_failed")),
    ] {
        service.request(&format!("remote user:password@127.0.0.1:{port} /keys/{key}"));
        let load = service.next_load(&format!("/keys/{key}"));
        assert_eq!(
            pick(&load, &["source", "error"]),
            json!([format!("consul://127.0.0.1:{port}"), error])
        );
    }
}

#[test]
fn a_parser_that_recurses_until_its_stack_moves_gives_one_parse_for_each_call() {
    let agent = Agent::start(&["--probe-max-rate", "1000000"]);
    let cgroup = Cgroup::new("recursing");
    let mut program = Parser::start(&agent, &cgroup, &workload("parsers"));
    assert_eq!(program.load("recurse", "go").0, "ok");

    let metrics =
        agent.wait_for_metric("config_parse_duration_seconds_count", &cgroup.path, |parses| {
            parses >= 64.0
        });
    let loads = agent.all_events("config.load", &cgroup.path);
    assert_eq!(loads.len(), 64);
    assert_eq!(metrics.of("config_parse_duration_seconds_count", &cgroup.path), Some(64.0));
    assert!(loads.iter().all(|load| load["parse"]["failed"] == false));
}

#[test]
fn a_hundred_thousand_parses_are_unharmed_by_probes_that_come_and_go() {
    let agent = Agent::start(&["--probe-max-rate", "100", "--probe-keep", "1s"]);
    let cgroup = Cgroup::new("hammer");
    let path = workload("parsers");
    let mut program = Parser::start(&agent, &cgroup, &path);
    let count = |text: &str| {
        agent.log().matches(text).count() + agent.read_journal(&["events"]).matches(text).count()
    };
    // A fast machine needs more than one round to see two cycles.
    while count("probe.detached") < 2 {
        assert_eq!(program.request(&format!("hammer {}", app_yaml("42"))), "ok");
    }
    println!(
        "attached {} times, and detached {}",
        count(&format!("probing \"{path}")),
        count("probe.detached")
    );
    assert!(agent.read_journal(&["events"]).contains("gopkg.in/yaml%2ev3.unmarshal in"));
    assert!(agent.metrics().get("dropped_total", &[("reason", "too_frequent")]) >= Some(2.0));
}

#[test]
fn a_c_program_under_a_strict_seccomp_filter_has_its_error_placed_and_its_own_function_timed() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("confined");
    let path = workload("yaml_reader");
    let mut program = Parser::probed_in(agent, &cgroup, &mut cgroup.command(&path), SYSTEM_LIBYAML);
    let parse = program.assert_parse_results("", "libyaml", DOCUMENTS, BAD);
    assert_eq!(pick(&parse, &["line", "column"]), json!([3, 3]));

    let agent = Agent::start(&["--probe", "parse:load_settings:fails=negative", "--parse-json"]);
    agent.wait_for_probes(SYSTEM_LIBYAML, program.process.id());
    let mut program = Parser::start(&agent, &cgroup, &path);
    assert_eq!(program.assert_parse_results("", "load_settings", GOOD, BAD)["line"], 3);
    drop(program.process.stdin.take());
    assert!(program.process.ended().success());

    Parser::start(&agent, &cgroup, &workload("parsers")).assert_parse_results(
        "encoding/json",
        "encoding/json",
        "{}",
        "{",
    );
    let mut newer = Parser::start(&agent, &cgroup, &workload("json-1.27"));
    newer.assert_parse_results("", "encoding/json", "{}", "{");
}

#[test]
fn pyyamls_c_loader_is_timed_and_its_error_placed() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("python");
    let mut command = cgroup.command("python3");
    let mut python =
        Parser::probed_in(agent, &cgroup, command.arg(workload("yaml_reader.py")), SYSTEM_LIBYAML);
    assert_eq!(python.assert_parse_results("", "libyaml", DOCUMENTS, BAD)["line"], 3);
    assert!(python.assert_times_agree("")["cpu_ns"].as_u64() > Some(0));
}

#[test]
fn ruby_has_its_parses_end_though_it_keeps_its_parser() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("ruby");
    let script = "GC.disable; $stdout.sync = true; STDIN.each_line { |path| puts((YAML.load(File.read(path.chomp)) && 'ok' rescue 'failed')) }";
    let mut command = cgroup.command("ruby");
    let mut ruby = Parser::probed_in(
        agent,
        &cgroup,
        command.args(["--disable-gems", "-ryaml", "-e", script]),
        "libyaml for Ruby",
    );
    assert_eq!(ruby.assert_parse_results("", "libyaml", GOOD, BAD)["line"], 3);
}

#[test]
fn debians_prometheus_has_its_reloads_parsed_and_timed() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("prometheus");
    let top = directory(&[("prometheus.yml", "")]);
    let mut command = cgroup.command(program("PROMETHEUS"));
    command.args(["--config.file=prometheus.yml", "--web.listen-address=127.0.0.1:9091"]);
    command.current_dir(&top).stderr(fs::File::create(format!("{top}/log")).unwrap());
    let prometheus = Parser::probed_in(agent, &cgroup, &mut command, "bin/prometheus");
    wait_for("Prometheus", || {
        get("http://127.0.0.1:9091/-/ready", "*/*").filter(|(status, _)| *status == 200)
    });
    let reload = |text: &str| {
        fs::write(format!("{top}/prometheus.yml"), text).unwrap();
        prometheus.process.signal(Signal::HUP);
        wait_for("the reload", || {
            agent
                .events("config.load", &cgroup.path)
                .into_iter()
                .find(|load| load["bytes"] == text.len())
        })
    };
    let good = reload("global:\n  scrape_interval: 1m\n");
    assert_eq!(json!([good["error"], good["parse"]["parser"]]), json!([null, "gopkg.in/yaml.v2"]));

    // When a reload fails, nothing but the parse lies between its two log lines.
    let bad = reload(&(large(30_000) + BAD));
    assert_eq!(bad["error"], "parse_failed");

    let logged = |message: &str| {
        let log = fs::read_to_string(format!("{top}/log")).unwrap();
        let line = log.lines().rfind(|line| line.contains(message))?;
        humantime::parse_rfc3339(line.strip_prefix("ts=")?.split(' ').next()?).ok()
    };
    let failed_at = wait_for("its log", || logged("Error reloading config"));
    let own = failed_at.duration_since(logged("Loading configuration file").unwrap()).unwrap();
    let seen = bad["parse"]["duration_ns"].as_f64().unwrap();
    println!("Prometheus measured {own:?}, and the agent {seen} ns");
    assert!((seen / own.as_nanos() as f64 - 1.0).abs() < 0.1);
}
