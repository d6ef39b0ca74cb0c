//! Tests of OOM kills. They run with each kind of hook.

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
    assert_eq!(agent.all_events("oom.kill", &cgroup.path), Vec::<Value>::new());
}

#[test]
fn a_group_kill_is_one_incident_with_every_victim() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("group").limited(32);
    cgroup.set("memory.oom.group", 1);
    let mut idle: Vec<_> = (0..4).map(|_| cgroup.start("say ready in-thread wait")).collect();
    for actor in &mut idle {
        actor.line();
    }
    let mut pids: Vec<u64> = idle.iter().map(|actor| actor.id().into()).collect();
    pids.push(cgroup.die("in-thread allocate 64").into());

    let kill = agent.only_event("oom.kill", &cgroup.path);
    let mut victims: Vec<_> = kill["victims"]
        .as_array()
        .unwrap()
        .iter()
        .map(|victim| victim["pid"].as_u64().unwrap())
        .collect();
    victims.sort_unstable();
    assert_eq!(victims, pids);
    assert_eq!(agent.metrics().of("oom_kills_total", &cgroup.path), Some(5.0));
}

#[test]
fn under_a_parents_limit_the_victim_and_the_trigger_can_differ() {
    let agent = Agent::shared();
    // Sometimes the kernel also kills the process that triggered the kill, before the victim's
    // pages are free. The test then tries again.
    let (parent, a, b, holder, trigger) = wait_for("a kill that the trigger survives", || {
        let parent = Cgroup::new("parent").limited(128);
        let a = parent.child("a");
        let b = parent.child("b");
        let mut holder = a.start("allocate 100 say full wait");
        holder.line();
        let mut trigger = b.start("allocate 50 say alive wait");
        if trigger.line() != "alive" {
            return None;
        }
        Some((parent, a, b, holder, trigger))
    });

    let kill = agent.only_event("oom.kill", &parent.path);
    assert_eq!(
        pick(&kill, &["cgroup", "limit_cgroup", "limit_bytes", "cause"]),
        json!([a.path, parent.path, 128 * MIB, "anon"])
    );
    assert_eq!(kill["victims"][0]["pid"], holder.id());
    assert_eq!(pick(&kill["trigger"], &["pid", "cgroup"]), json!([trigger.id(), b.path]));
    assert_eq!(kill["largest"][0]["pid"], holder.id());
    assert_eq!(kill["largest"][1]["pid"], trigger.id());
    let story = agent.explain(&a.path);
    let (_, advice) = story.split_once("What to do:").unwrap();
    assert_eq!(advice.matches(&b.path).count(), 1, "{story}");
}
