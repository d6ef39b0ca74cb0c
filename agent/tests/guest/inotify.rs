//! Tests of inotify's limits. They run with each kind of hook.

use std::{fs, os::unix::process::CommandExt};

use crate::harness::*;

#[test]
fn a_leaker_is_named_when_another_process_is_refused_an_instance() {
    const USER: u32 = 4242;
    let agent = Agent::shared();
    let leaky = Cgroup::new("leaky");
    let victim = Cgroup::new("victim");
    let mut leaker =
        Running::start(leaky.actor("repeat 128 watch /scratch say full wait").uid(USER));
    leaker.line();
    let mut refused = Running::start(victim.actor("watch /scratch").uid(USER));
    refused.ended();

    let event = agent.only_event("inotify.exhausted", &victim.path);
    assert_eq!(
        pick(&event, &["pid", "comm", "limit", "limit_value"]),
        json!([refused.id(), "actor", "instances", 128])
    );
    assert_eq!(
        event["holders"],
        json!([{"pid": leaker.id(), "comm": "actor", "cgroup": leaky.path, "count": 128}])
    );

    let metrics = agent.metrics();
    assert_eq!(
        ["inotify_instances", "inotify_watches"].map(|name| metrics.of(name, &leaky.path)),
        [Some(128.0); 2]
    );
    assert_eq!(
        metrics.get("inotify_user_usage", &[("uid", "4242"), ("resource", "instances")]),
        Some(128.0)
    );
    assert_eq!(metrics.get("inotify_user_limit", &[("resource", "instances")]), Some(128.0));
}

#[test]
fn running_out_of_watches_is_told_and_running_out_of_descriptors_is_not() {
    const WATCHES: &str = "/proc/sys/fs/inotify/max_user_watches";
    let agent = Agent::shared();
    let cgroup = Cgroup::new("watches");
    let script = "ulimit -n 8; exec \"$0\" repeat 20 watch /scratch";
    let mut command = cgroup.command("sh");
    command.args(["-c", script]).arg(cgroup.actor("").get_program()).uid(4243);
    assert!(command.status().unwrap().success());

    let usual = fs::read_to_string(WATCHES).unwrap();
    fs::write(WATCHES, "3").unwrap();
    let mut actor = Running::start(cgroup.actor("repeat 4 watch /scratch say full wait").uid(4243));
    actor.line();
    fs::write(WATCHES, usual).unwrap();
    let event = agent.only_event("inotify.exhausted", &cgroup.path);
    assert_eq!(event["limit"], "watches");
    assert_eq!(event["holders"][0]["count"], 3);
}

#[test]
fn an_overflow_is_counted_once_against_the_queues_owner() {
    const QUEUE: &str = "/proc/sys/fs/inotify/max_queued_events";
    let agent = Agent::shared();
    let cgroup = Cgroup::new("overflow");
    let top = directory(&[]);
    let usual = fs::read_to_string(QUEUE).unwrap();
    fs::write(QUEUE, "8").unwrap();
    let mut actor = cgroup.start(&format!("watch {top} say watching wait"));
    actor.line();
    fs::write(QUEUE, usual).unwrap();
    for name in 0..20 {
        fs::write(format!("{top}/{name}"), "").unwrap();
    }

    let metrics = agent.wait_for_metric("inotify_instances", &cgroup.path, |count| count == 1.0);
    // Tracepoints cannot see an overflow, so with them the series is absent.
    let expected = if hooks() == "tracepoint" { None } else { Some(1.0) };
    assert_eq!(metrics.of("inotify_queue_overflows_total", &cgroup.path), expected);
}

#[test]
fn instances_are_charged_to_the_effective_user_or_to_the_owner_of_a_user_namespace() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("users");
    let mut leaker = cgroup.start("effective-user 4245 repeat 100 watch /scratch say full wait");
    leaker.line();
    // The same user makes a namespace, in which the process then becomes another user.
    let mut contained = cgroup.command("unshare");
    contained.args(["--user", "sh", "-c", "echo made; read go; exec \"$0\" obey"]);
    let mut contained = Running::start(contained.arg(cgroup.actor("").get_program()).uid(4245));
    contained.line();
    fs::write(format!("/proc/{}/uid_map", contained.id()), "0 4245 1\n1 4246 1").unwrap();
    contained.send_line("go");
    contained.send_line("effective-user 1 repeat 29 watch /scratch");
    contained.line();

    let event = agent.only_event("inotify.exhausted", &cgroup.path);
    let counts = event["holders"].as_array().unwrap().iter().map(|holder| &holder["count"]);
    assert_eq!(event["uid"], 4245);
    assert_eq!(counts.collect::<Vec<_>>(), [100, 28]);
}
