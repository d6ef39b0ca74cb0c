//! Tests of how much CPU one workload can make the agent use. They run in a guest whose clock
//! counts instructions, so the figures are the same on every host.

use std::{thread::sleep, time::Duration};

use crate::harness::{api::ApiServer, *};

const MILLION: f64 = 1e6;

/// The instructions that two of the agent's threads ran, in millions.
struct Cost {
    engine: f64,
    globs: f64,
}

impl Cost {
    fn of(agent: &Agent, work: impl FnOnce()) -> Self {
        let engine_before = agent.cpu("engine");
        let globs_before = agent.cpu("globs");
        work();
        Self {
            engine: (agent.cpu("engine") - engine_before) / MILLION,
            globs: (agent.cpu("globs") - globs_before) / MILLION,
        }
    }
}

#[test]
fn a_glob_whose_automaton_explodes_is_refused_cheaply_and_off_the_engines_thread() {
    let hostile = "?".repeat(14) + "a*";
    let globs = [&*hostile, &hostile, &hostile, "*.rules"];
    let pods = globs.map(|_| Pod::new());
    let objects = pods.iter().zip(globs).map(|(pod, globs)| {
        json!({"metadata": {"name": pod.name, "namespace": "shop", "uid": pod.uid, "annotations": {"nodescope/include": globs}}})
    });
    let mut command = Agent::command();
    let api = ApiServer::start(objects.collect());
    api.configure(&mut command);
    let agent = Agent::start_with(command, &["--parser-probes", "false"]);
    let node = Cgroup::new("kubepods");
    let refuse = |index: usize| {
        let _pod = node.child(&format!("pod{}", pods[index].uid));
        let refusals = || agent.log().matches("ignoring nodescope/include").count();
        wait_until("the refusal", || refusals() > index);
    };

    let first_cost = Cost::of(&agent, || refuse(0));
    let replicas_cost = Cost::of(&agent, || {
        refuse(1);
        refuse(2);
    });
    let engine = first_cost.engine;
    let first = first_cost.globs;
    let replicas = replicas_cost.globs;
    println!(
        "millions of instructions: {first} to refuse, {replicas} for two replicas, {engine} in the engine"
    );
    assert!(first < 100.0);
    assert!(replicas < 2.0);
    assert!(engine < 20.0);
    assert_eq!(agent.dropped("kubernetes", "globs_refused"), 3.0);

    let pod = node.child(&format!("pod{}", pods[3].uid));
    let container = pod.child("app");
    let path = directory(&[("app.rules", "")]) + "/app.rules";
    wait_for("a load", || {
        container.act(&format!("read {path}"));
        agent.events("config.load", &pod.path).pop()
    });
}

#[test]
fn readers_that_never_reload_cost_nothing_while_they_stay_stale() {
    let agent =
        Agent::start(&["--parser-probes", "false", "--load-rate", "0", "--stale-after", "5s"]);
    let names: Vec<_> = (0..400).map(|key| format!("{key}.yaml")).collect();
    let mut files: Vec<_> = names.iter().map(|name| (name.as_str(), "old")).collect();
    let cgroup = Cgroup::new("workers");
    let volume = Volume::new("uid", "configmap", &files);
    let start_worker = |_| {
        let mut worker = cgroup.start(&format!("read-each {}/ 400 say loaded wait", volume.path));
        worker.line();
        sleep(Duration::from_secs(1));
        worker
    };
    let _workers: Vec<_> = (0..32).map(start_worker).collect();
    files[0].1 = "new";
    volume.swap(&files);
    assert_eq!(agent.wait_for_event("config.stale", &cgroup.path)["processes"], 32);

    let before = agent.cpu("engine");
    sleep(Duration::from_mins(1));
    let rate = (agent.cpu("engine") - before) / 60.0 / MILLION;
    println!("{rate} million instructions a second");
    assert!(rate < 5.0);
}

#[test]
fn fifty_swaps_at_once_on_a_node_with_three_thousand_mounts_all_get_their_keys() {
    let cgroup = Cgroup::new("swapped");
    let new_volume = |_| Volume::new("uid", "configmap", &[("a", "1"), ("b", "1")]);
    let volumes: Vec<_> = (0..50).map(new_volume).collect();
    let top = directory(&[]);
    let mount = |path: &str| {
        rustix::mount::mount("tmpfs", path, "tmpfs", rustix::mount::MountFlags::empty(), None)
    };
    mount(&top).unwrap();
    for number in 0..3000 {
        let path = format!("{top}/{number}");
        std::fs::create_dir(&path).unwrap();
        mount(&path).unwrap();
    }
    let agent = Agent::start(&["--parser-probes", "false"]);
    let reads: Vec<_> = volumes.iter().map(|volume| format!("read {}", volume.file("a"))).collect();
    let _reader = cgroup.start(&format!("{} wait", reads.join(" ")));
    wait_until("the loads", || agent.events("config.load", &cgroup.path).len() == 50);

    // On a node with this many mounts, the mount table changes all the time.
    mount(&format!("{top}/0")).unwrap();
    let before = agent.cpu("volumes");
    agent.while_stopped(|| {
        for volume in &volumes {
            volume.swap(&[("a", "2"), ("b", "1")]);
        }
    });
    let updates = wait_for("the updates", || {
        let updates = agent.events("config.update", &cgroup.path);
        if updates.len() == 50 { Some(updates) } else { None }
    });
    let each = (agent.cpu("volumes") - before) / 50.0 / MILLION;
    rustix::mount::unmount(&top, rustix::mount::UnmountFlags::DETACH).unwrap();
    println!("{each} million instructions each");
    assert!(each < 1.0);
    assert!(updates.iter().all(|update| update["keys"] == json!(["a"])));
}
