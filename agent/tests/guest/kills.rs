//! OOM kills. These run with each kind of hook.

use crate::harness::*;

#[test]
fn a_kill_outside_any_container_is_one_incident_named_by_its_cgroup() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("plain").limited(32);
    let pid = cgroup.die("in-thread allocate 64");
    let kill = agent.only_event("oom.kill", &cgroup.path);
    let expected = json!([cgroup.path, "cgroup", cgroup.path, 32 * MIB]);
    assert_eq!(pick(&kill, &["cgroup", "scope", "limit_cgroup", "limit_bytes"]), expected);
    assert_eq!(kill["trigger"], json!({"pid": pid, "comm": "actor", "cgroup": cgroup.path}));
    let [victim] = &kill["victims"].as_array().unwrap()[..] else { panic!("{kill}") };
    assert_eq!(pick(victim, &["pid", "comm"]), json!([pid, "actor"]));
    assert!((28 * MIB..38 * MIB).contains(&victim["rss_bytes"].as_u64().unwrap()), "{victim}");
}

#[test]
fn a_child_killed_while_its_container_lives_on_is_one_incident() {
    let agent = Agent::shared();
    let pod = Cgroup::new("pod");
    let container = pod.child(&format!("docker-{}.scope", "ab".repeat(32))).limited(32);
    let inside = container.child("app");
    agent.wait_for_metric("oom_kills_total", &container.path, |kills| kills == 0.0);
    let script = "\"$ACTOR\" allocate 64; echo $?; read line";
    let mut parent = Running::start(
        inside.command("sh").args(["-c", script]).stderr(std::process::Stdio::null()),
    );
    assert_eq!(parent.line(), "137");

    let kill = agent.only_event("oom.kill", &pod.path);
    assert_eq!(pick(&kill, &["cgroup", "limit_cgroup"]), json!([inside.path, container.path]));
    let metrics = agent.metrics();
    let counters =
        [&pod, &container, &inside].map(|cgroup| metrics.of("oom_kills_total", &cgroup.path));
    assert_eq!(counters, [None, Some(1.0), None]);
    assert!(parent.try_wait().unwrap().is_none());
}

#[test]
fn an_ordinary_sigkill_is_no_oom_kill() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("signalled").limited(32);
    let mut actor = cgroup.start("allocate 20 say full wait");
    actor.line();
    drop(actor);
    assert_eq!(agent.all_events("oom.kill", &cgroup.path), [json!(0); 0]);
}
