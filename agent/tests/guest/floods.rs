//! Tests that overload the agent. It must count what it drops, and still report on other workloads.

use std::{fs, time::SystemTime};

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn with_its_ring_and_its_map_full_every_load_is_delivered_or_counted_and_no_kill_is_lost() {
    let agent = Agent::start(&["--load-rate", "0", "--parser-probes", "false"]);
    let cgroup = Cgroup::new("flood").limited(16);
    let path = app_yaml("a");
    agent.process.signal(Signal::STOP);
    let script = format!(
        "ulimit -n 2000; exec \"$ACTOR\" repeat 1100 hold {path} repeat 13900 read {path} allocate 32"
    );
    assert!(!cgroup.command("sh").args(["-c", &script]).status().unwrap().success());
    agent.process.signal(Signal::CONT);

    agent.wait_for_event("oom.kill", &cgroup.path);
    let counted = || agent.load_count(&cgroup.path, "ok");
    wait_until("the count", || counted() == Some(15_000.0));
    let dropped =
        || agent.dropped("kernel", "load_ring_full") + agent.dropped("events", "queue_full");
    let delivered = || {
        fs::read_to_string(format!("{}/events", agent.directory)).unwrap().matches(&path).count()
            as f64
    };
    wait_until("the sum", || delivered() + dropped() == 15_000.0);
    assert!(agent.dropped("kernel", "load_ring_full") > 0.0);
    assert!(agent.dropped("kernel", "tracking_full") > 0.0);
}

#[test]
fn a_workload_that_floods_opens_paths_execs_and_cgroups_hides_no_other() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("flooder");
    let top = directory(&[("app.yaml", "a")]);
    for number in 0..1500 {
        fs::write(format!("{top}/{number}.yaml"), "").unwrap();
    }
    let nested = cgroup.file("nested");
    let floods = [
        format!("exec \"$ACTOR\" repeat 1000000000 read {top}/app.yaml"),
        format!("exec \"$ACTOR\" repeat 1000000 read-each {top}/ 1500"),
        "while :; do /run/busybox true; done".into(),
        format!(
            "while :; do /run/busybox mkdir {nested}0 {nested}1 {nested}2; /run/busybox rmdir {nested}?; done"
        ),
    ];
    let before = agent.dropped("kernel", "rate_limited");
    let flooders = floods.map(|script| Running::start(cgroup.command("sh").args(["-c", &script])));
    wait_until("the flood", || agent.dropped("kernel", "rate_limited") > before + 5000.0);
    agent.assert_works();

    drop(flooders);
    wait_until("the flood to end", || {
        for number in 0..3 {
            let _ = fs::remove_dir(format!("{nested}{number}"));
        }
        // Only an empty cgroup can be removed. It is created again because its guard removes it
        // too.
        fs::remove_dir(cgroup.file("")).is_ok() && fs::create_dir(cgroup.file("")).is_ok()
    });
    agent.wait_for_clock(SystemTime::now());
}

#[test]
fn data_files_are_all_counted_but_few_are_followed_and_a_reload_among_them_is_seen() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("data");
    let top = directory(&[("app.yaml", "a")]);
    for number in 0..2000 {
        fs::write(format!("{top}/{number}.yaml"), "").unwrap();
    }
    let began = std::time::Instant::now();
    cgroup.act(&format!(
        "read {top}/app.yaml read-each {top}/ 2000 write {top}/app.yaml read {top}/app.yaml"
    ));
    let allowed = 100.0 + 20.0 * began.elapsed().as_secs_f64();
    wait_until("the count", || agent.load_count(&cgroup.path, "ok") == Some(2002.0));

    let loads = agent.all_events("config.load", &cgroup.path);
    assert!((loads.len() as f64) < allowed + 5.0, "{} loads", loads.len());
    agent.wait_for_event("config.update", &cgroup.path);
    let is_reload = |load: &Value| load["reload_lag_ns"].is_number();
    wait_until("the reload", || agent.events("config.load", &cgroup.path).iter().any(is_reload));
}
