//! Tests of the daemon as a whole: its scope, its endpoints, its shutdown and its recordings.

use std::{
    fs,
    os::unix::process::CommandExt,
    process::Command,
    time::{Duration, SystemTime},
};

use crate::harness::*;

const NOBODY: u32 = 65534;

#[test]
fn a_kill_is_still_counted_half_a_minute_after_its_cgroup_has_gone() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("brief").limited(32);
    let path = cgroup.path.clone();
    cgroup.die("allocate 64");
    drop(cgroup);
    std::thread::sleep(Duration::from_secs(30));
    let metrics = agent.metrics();
    assert_eq!(metrics.of("oom_kills_total", &path), Some(1.0));
    assert_eq!(metrics.of("memory_usage_bytes", &path), None);
}

#[test]
fn memory_figures_follow_the_cgroup_files() {
    let agent = Agent::shared();
    let parent = Cgroup::new("figures").limited(64);
    let cgroup = parent.child("app").limited(128);
    cgroup.set("memory.high", 48 * MIB);
    cgroup.set("memory.low", 4 * MIB);
    let shm = format!("/dev/shm/{}", unique("data"));
    assert!(cgroup.command("fallocate").args(["-l", "8M", &shm]).status().unwrap().success());
    let _actor = cgroup.start("allocate 20 wait");

    let metrics = agent.wait_for_metric("memory_unreclaimable_bytes", &cgroup.path, |bytes| {
        bytes > (28 * MIB) as f64
    });
    let mib = |name| metrics.of(name, &cgroup.path).unwrap() / MIB as f64;
    assert_eq!(
        ["memory_limit_bytes", "memory_high_bytes", "memory_low_bytes"].map(mib),
        [64.0, 48.0, 4.0]
    );
    assert_eq!(mib("memory_usage_over_low_bytes"), mib("memory_usage_bytes") - 4.0);
    assert_eq!(
        metrics.get("memory_breakdown_bytes", &[("cgroup", &cgroup.path), ("kind", "shmem")]),
        Some((8 * MIB) as f64)
    );
    assert_eq!(
        metrics.get("memory_events_total", &[("cgroup", &cgroup.path), ("event", "max")]),
        Some(0.0)
    );
    assert_eq!(metrics.of("memory_usage_bytes", &parent.path), None);

    cgroup.set("memory.max", 56 * MIB);
    agent.wait_for_metric("memory_limit_bytes", &cgroup.path, |limit| limit == (56 * MIB) as f64);
    fs::remove_file(shm).unwrap();
}

#[test]
fn a_read_only_cgroup_tree_and_namespaces_of_its_own_are_enough() {
    let mut command = Command::new("unshare");
    let script = "mount -o remount,bind,ro /sys/fs/cgroup; exec \"$0\" \"$@\"";
    command
        .args(["--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-ec", script])
        .arg(Agent::command().get_program());
    let agent = Agent::start_with(command, &[]);
    let cgroup = Cgroup::new("read-only").limited(32);
    cgroup.die("allocate 64");
    // The victim is outside the agent's PID namespace, so the agent has no valid PID for it.
    assert_eq!(
        pick(&agent.only_event("oom.kill", &cgroup.path)["victims"][0], &["pid", "comm"]),
        json!([null, "actor"])
    );

    let kills = || {
        agent
            .metrics()
            .get("memory_events_total", &[("cgroup", &cgroup.path), ("event", "oom_kill")])
    };
    wait_until("memory.events", || kills() == Some(1.0));
}

#[test]
fn a_narrowed_agent_sees_its_subtree_from_the_moment_it_is_made_and_nothing_else() {
    let path = format!("/{}", unique("watched"));
    let mut agent = Agent::start(&["--cgroup", &path]);
    let steps = format!("read {} allocate 64", app_yaml(""));
    let outside = Cgroup::new("outside").limited(32);
    outside.die(&steps);
    // With the agent stopped, only the kernel can notice the new cgroup in time.
    agent.process.signal(rustix::process::Signal::STOP);
    let watched = Cgroup::at(path).limited(32);
    let inside = watched.child("app");
    inside.die(&steps);
    agent.process.signal(rustix::process::Signal::CONT);

    assert!(!agent.metrics().0.contains(&outside.path));
    assert!(agent.stop().success());

    for kind in ["config.load", "oom.kill"] {
        let cgroups: Vec<_> =
            agent.events(kind, "/").iter().map(|event| event["cgroup"].clone()).collect();
        assert_eq!(cgroups, [json!(inside.path)]);
    }
}

#[test]
fn sigterm_flushes_and_exits_within_five_seconds_though_the_collector_hangs() {
    let collector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut agent =
        Agent::start(&["--otlp-endpoint", &collector.local_addr().unwrap().to_string()]);
    let cgroup = Cgroup::new("held");
    // Each uprobe takes the kernel a while to remove.
    let _probed = ["parsers", "parsers", "service"]
        .map(|name| Parser::start(&agent, &cgroup, &workload(name)).process);
    let mut actor = cgroup.start(&format!("hold {} say held wait", app_yaml("a")));
    actor.line();

    let stop_time = SystemTime::now();
    assert!(agent.stop().success());
    println!("it took {:?}", stop_time.elapsed().unwrap());
    assert!(stop_time.elapsed().unwrap() < Duration::from_secs(5), "{:?}", stop_time.elapsed());
    assert_eq!(agent.events("config.load", &cgroup.path)[0]["still_open"], true);
}

#[test]
fn a_recording_replays_to_the_same_events_without_root() {
    let recording = directory(&[]) + "/recording";
    let mut agent = Agent::start(&["--record", &recording]);
    let cgroup = Cgroup::new("recorded").limited(32);
    cgroup.die(&format!("read /missing.yaml repeat 150 read {} allocate 64", app_yaml("a")));
    agent.wait_for_event("oom.kill", &cgroup.path);
    assert!(agent.stop().success());

    let replayed = Agent::command()
        .args(["replay", &recording, "--events", "-"])
        .uid(NOBODY)
        .output()
        .unwrap();
    assert!(replayed.status.success());

    let live = fs::read_to_string(format!("{}/events", agent.directory)).unwrap();
    assert!(live.lines().count() > 100);
    assert_eq!(String::from_utf8(replayed.stdout).unwrap(), live);
}

#[test]
fn without_privileges_it_says_what_is_missing_and_still_serves_memory() {
    let mut command = Agent::command();
    command.uid(NOBODY);
    let agent = Agent::start_with(command, &[]);
    assert_eq!(
        agent.log().matches("run nodescope as root, or grant it CAP_BPF and CAP_PERFMON").count(),
        1,
        "{}",
        agent.log()
    );

    let cgroup = Cgroup::new("unprivileged").limited(32);
    let metrics = agent
        .wait_for_metric("memory_limit_bytes", &cgroup.path, |limit| limit == (32 * MIB) as f64);
    assert_eq!(metrics.get("probe_attached", &[("probe", "config")]), Some(0.0));
    assert!(agent.status()["probes"][0]["problem"].as_str().unwrap().contains("CAP_BPF"));
}

#[test]
fn more_cgroups_than_descriptors_are_all_followed() {
    let parent = Cgroup::new("crowd");
    let crowd: Vec<_> = (0..300).map(|number| parent.child(&number.to_string())).collect();
    let mut command = Command::new("prlimit");
    command.arg("--nofile=256").arg(Agent::command().get_program());
    let agent = Agent::start_with(command, &["--cgroup", &parent.path, "--parser-probes", "false"]);
    let metrics = agent.metrics();
    assert!(crowd.iter().all(|cgroup| metrics.of("memory_usage_bytes", &cgroup.path).is_some()));

    for cgroup in [&crowd[0], &crowd[299]] {
        let _actor = cgroup.start("allocate 8 wait");
        agent.wait_for_metric("memory_usage_bytes", &cgroup.path, |bytes| bytes > 8e6);
    }
    assert_eq!(agent.dropped("cgroups", "unreadable"), 0.0);
}

#[test]
fn each_programs_cost_is_exported_once_the_kernel_keeps_statistics() {
    const STATISTICS: &str = "/proc/sys/kernel/bpf_stats_enabled";
    let agent = Agent::shared();
    let of_opens = |name| agent.metrics().get(name, &[("program", "open_fexit")]);
    assert_eq!(of_opens("bpf_runs_total"), None);

    fs::write(STATISTICS, "1").unwrap();
    Cgroup::new("counted").act("repeat 500 read /dev/null");
    fs::write(STATISTICS, "0").unwrap();
    assert!(of_opens("bpf_runs_total").unwrap() >= 500.0);
    assert!(of_opens("bpf_run_seconds_total").unwrap() > 0.0);
}

#[test]
fn the_endpoints_answer() {
    let agent = Agent::shared();
    assert_eq!(
        ["/healthz", "/readyz", "/status", "/other"].map(|path| agent.get(path, "*/*").0),
        [200, 200, 200, 404]
    );
    assert!(agent.get("/metrics", "application/openmetrics-text").1.ends_with("# EOF\n"));
    assert!(!agent.get("/metrics", "text/plain").1.contains("# EOF"));
}

#[test]
fn a_terminal_gets_readable_lines() {
    let run = format!("{} run --listen 127.0.0.1:0", Agent::command().get_program().display());
    let mut terminal = Running::start(Command::new("script").args(["-qfc", &run, "/dev/null"]));
    while !terminal.line().contains("ready") {}
    let cgroup = Cgroup::new("terminal");
    let path = app_yaml("abc");
    let pid = cgroup.act(&format!("read {path}"));

    let line = std::iter::repeat_with(|| terminal.line())
        .take(100)
        .find(|line| line.contains(&path))
        .unwrap();
    assert!(
        line.contains(&format!("config.load      {}  actor[{pid}] {path}: 3 B in ", cgroup.path)),
        "{line}"
    );
}
