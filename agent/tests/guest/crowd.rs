//! Tests that the agent stays within the chart's memory limit on the largest node, in the worst
//! case. `cargo xtask crowd` runs this in a guest that skips idle time.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    thread::sleep,
    time::Duration,
};

use crate::harness::*;

const CONTAINERS: usize = 2500;
const VALUES: &str = include_str!("../../../deploy/chart/values.yaml");
/// The width of a bucket on the coarsest scale of a history. Each scale has 64 buckets.
const BUCKET: Duration = Duration::from_secs(13_108);
const BUCKETS: usize = 66;

fn chart_limit_mib() -> u64 {
    let limit = VALUES.split_once("limits:\n    memory: ").unwrap().1;
    limit.split_once("Mi").unwrap().0.parse().unwrap()
}

/// Creates a pod as kubelet does. Returns the cgroups of the container, the sandbox and the pod, in
/// the order in which they can be removed.
fn pod(node: &Cgroup) -> [Cgroup; 3] {
    let pod = Pod::new();
    let id = Pod::new_container_id();
    let own = node.child(&format!("pod{}", pod.uid)).limited(32);
    pod.link("app", &id);
    [own.child(&id).limited(32), own.child(&Pod::new_container_id()), own]
}

/// Fills the journal with events that all led up to a kill in `victim`.
fn fill_journal(state: &str, victim: &str) {
    let now = humantime::format_rfc3339_nanos(std::time::SystemTime::now());
    let event = json!({"type": "config.update", "path": "/etc/app.yaml", "cgroup": victim, "time": now.to_string()});
    let line = format!("{event}\n");
    let header = "{\"format\":\"nodescope-journal\",\"version\":1}\n";
    let lines_per_file = (2 << 20) / line.len() - 40;
    let text = header.to_owned() + &line.repeat(lines_per_file);
    for number in 1..=16 {
        fs::write(format!("{state}/journal-{number:08}.jsonl"), &text).unwrap();
    }
}

#[test]
fn ten_days_of_history_slow_scrapes_and_a_full_journal_fit_in_the_charts_limit() {
    let node = Cgroup::new("kubepods");
    let own = Cgroup::new("agent").limited(chart_limit_mib());
    let pods: Vec<_> = (0..CONTAINERS).map(|_| pod(&node)).collect();
    let nodescope = Agent::command().get_program().to_owned();
    let mut command = own.command("prlimit");
    command.arg("--nofile=524288").arg(&nodescope);
    let agent = Agent::start_with(command, &[]);
    let report = |when: &str| {
        let held =
            own.stat("anon") + own.stat("kernel") + own.stat("sock") - own.stat("slab_reclaimable");
        println!(
            "{when}: {} MiB cannot be reclaimed, {} of it heap",
            held / MIB,
            own.stat("anon") / MIB
        );
    };
    report("at the start");

    // The agent sleeps through each bucket and then reads every cgroup, which fills every scale.
    for _ in 0..BUCKETS {
        agent.while_stopped(|| sleep(BUCKET));
        sleep(Duration::from_secs(6));
    }
    agent.metrics();
    report("after ten days");

    let victim = &pods[0][0];
    fill_journal(&agent.state_dir(), &victim.path);
    victim.die("allocate 64");
    agent.wait_for_event("oom.kill", &victim.path);
    let mut clients = Vec::new();
    for number in 0..32 {
        let mut client = TcpStream::connect(&agent.address).unwrap();
        let path = if number % 8 == 7 { "/status" } else { "/metrics" };
        write!(client, "GET {path} HTTP/1.0\r\nAccept: application/openmetrics-text\r\n\r\n")
            .unwrap();
        client.read_exact(&mut [0; 64]).unwrap();
        clients.push(client);
        sleep(Duration::from_secs(1));
    }
    report("with 32 slow clients");
    let state = agent.state_dir();
    let story =
        own.command(nodescope).args(["explain", "--json", "--state-dir", &state]).output().unwrap();
    let story: Value = serde_json::from_slice(&story.stdout).unwrap();
    assert!(story["before_left_out"].as_u64() > Some(100_000), "{}", story["before_left_out"]);

    assert_eq!(agent.get("/healthz", "*/*").0, 200);

    let events = fs::read_to_string(own.file("memory.events")).unwrap();
    assert!(events.contains("oom 0\n"), "{events}");
    drop(agent);
    // The guest ends with this test, and removing the cgroups would take minutes.
    std::mem::forget((pods, node));
}
