//! Post-mortems, and the journal that keeps them.

use std::{collections::BTreeSet, fs, io::Write};

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_hundred_cgroups_that_die_at_once_and_are_removed_are_a_hundred_named_incidents() {
    let agent = Agent::shared();
    let parent = Cgroup::new("brief");
    let expected = (0..100).map(|n| {
        let cgroup = parent.child(&n.to_string()).limited(2);
        let pid = cgroup.die("allocate 8");
        json!([cgroup.path, cgroup.path, 2 * MIB, pid, pid]).to_string()
    });
    let expected: BTreeSet<_> = expected.collect();
    let kills = agent.all_events("oom.kill", &parent.path);
    let told = kills.iter().map(|kill| {
        json!([
            kill["cgroup"],
            kill["limit_cgroup"],
            kill["limit_bytes"],
            kill["victims"][0]["pid"],
            kill["trigger"]["pid"]
        ])
        .to_string()
    });
    assert_eq!((kills.len(), told.collect::<BTreeSet<_>>()), (100, expected));
}

#[test]
fn tmpfs_pages_left_by_a_dead_container_are_the_cause_of_its_successors_kill() {
    let agent = Agent::shared();
    let pod = Cgroup::new("pod").limited(64);
    let file = format!("/dev/shm/{}", unique("left"));
    assert!(
        pod.child("first")
            .command("fallocate")
            .args(["-l", "48M", &file])
            .status()
            .unwrap()
            .success()
    );
    let second = pod.child("second");
    second.die("allocate 32");
    let kill = agent.only_event("oom.kill", &pod.path);
    fs::remove_file(file).unwrap();
    assert_eq!(
        pick(&kill, &["cgroup", "limit_cgroup", "cause"]),
        json!([second.path, pod.path, "shmem"])
    );
    assert!(agent.explain(&second.path).contains("Empty the tmpfs"));
}

#[test]
fn the_last_kill_outlives_sigkill_a_torn_record_and_a_restart() {
    let mut agent = Agent::start(&[]);
    let state = format!("{}/state", agent.directory);
    let mut follower = Running::start(Agent::command().args([
        "events",
        "--follow",
        "--json",
        "--type",
        "oom.kill",
        "--state-dir",
        &state,
    ]));
    let first = Cgroup::new("first").limited(16);
    let pid = first.die("allocate 32");
    assert_eq!(
        serde_json::from_str::<Value>(&follower.line()).unwrap(),
        agent.wait_for_event("oom.kill", &first.path)
    );

    agent.process.signal(Signal::KILL);
    agent.process.ended();
    let mut journal =
        fs::File::options().append(true).open(format!("{state}/journal-00000001.jsonl")).unwrap();
    journal.write_all(br#"{"type":"oom.kill","victims":[{"pi"#).unwrap();
    assert!(agent.ask(&["explain"]).contains(&format!("the kernel killed actor[{pid}]")));

    let _successor = Agent::start(&["--state-dir", &state]);
    let second = Cgroup::new("second").limited(16);
    second.die("allocate 32");
    assert!(follower.line().contains(&second.path));
    assert!(
        agent.ask(&["explain"]).contains(&second.path)
            && agent.ask(&["explain", &first.path[1..]]).contains(&first.path)
    );
}
