//! Tests in which one workload fills a table in the kernel, or the journal. The agent must still
//! report on other workloads, and must count what it lost. These tests run in a guest that skips
//! idle time.

use std::{fs, os::unix::process::CommandExt};

use crate::harness::*;

/// Starts an agent without parser probes, which calls a reader stale after two seconds.
fn start_light_agent(flags: &[&str]) -> Agent {
    Agent::start(&[flags, &["--parser-probes", "false", "--stale-after", "2s"]].concat())
}

/// Starts an actor and waits until it has run the steps. The actor then stays alive.
fn take_steps(cgroup: &Cgroup, steps: &str) -> Running {
    let mut actor = Running::start(&mut cgroup.actor(&format!("{steps} say done wait")));
    assert_eq!(actor.line(), "done");
    actor
}

/// Puts more threads to sleep in `open` than the kernel has return probes for that function.
fn take_all_return_probes(agent: &Agent, cgroup: &Cgroup, fifo: &str) -> Running {
    // Another process may hold a probe just as a thread asks for one, so ten threads are not enough.
    let sleepers = take_steps(cgroup, &format!("threads 40 read {fifo}"));
    wait_until("a return to be missed", || {
        cgroup.act("read /dev/null");
        agent.dropped("kernel", "return_missed") > 0.0
    });
    sleepers
}

/// A well-behaved process that has loaded a file and stays alive.
struct Bystander {
    actor: Running,
    cgroup: Cgroup,
    path: String,
}

impl Bystander {
    /// The process first tries a file that is missing, so that it needs an entry in every table.
    fn new() -> Self {
        let cgroup = Cgroup::new("quiet");
        let top = directory(&[("app.yaml", "1")]);
        let actor = take_steps(&cgroup, &format!("read {top}/app.toml read {top}/app.yaml"));
        Self { actor, cgroup, path: top + "/app.yaml" }
    }

    /// Asserts that the agent reports the load, and reports the process as stale after a change.
    #[track_caller]
    fn assert_is_served(&self, agent: &Agent) {
        let load = agent.wait_for_event("config.load", &self.cgroup.path);
        assert_eq!(load["misses"], 1, "{load}");
        assert!(load["duration_ns"].is_u64(), "{load}");

        shell(&format!("echo 22 > {0}.new; mv {0}.new {0}; sleep 1", self.path));
        assert_eq!(agent.wait_for_event("config.stale", &self.cgroup.path)["pid"], self.actor.id());
    }
}

#[test]
fn ten_thousand_files_that_are_written_read_and_deleted_cost_only_their_workload_and_are_forgotten()
{
    let agent = start_light_agent(&[]);
    let flood = Cgroup::new("flood");
    let before = Bystander::new();
    let top = directory(&[("app.yaml", "1")]);
    let mut flooder = flood.start("obey");
    // Any faster, and the rate limit would stop these files long before the map is full.
    for round in 0..100 {
        flooder.send_line(&format!("churn {top}/{round}- 100"));
        flooder.line();
        std::thread::sleep(std::time::Duration::from_millis(400));
    }
    let after = Bystander::new();
    before.assert_is_served(&agent);
    after.assert_is_served(&agent);
    agent.wait_for_loss("kernel", "too_many_files");

    let has_room_again = || {
        let refused = agent.dropped("kernel", "too_many_files");
        flooder.send_line(&format!("read {top}/app.yaml"));
        flooder.line();
        std::thread::sleep(std::time::Duration::from_secs(2));
        agent.dropped("kernel", "too_many_files") == refused
    };
    wait_until("the deleted files to be forgotten", has_room_again);
}

#[test]
fn a_workload_that_fills_the_open_files_the_searches_or_the_readers_leaves_room() {
    let path = app_yaml("1");
    let floods = [
        format!("children 2 repeat 600 hold {path}"),
        "children 300 read /missing.yaml".into(),
        format!("children 3200 read {path}"),
    ];
    let agent = start_light_agent(&[]);
    for steps in floods {
        let before = agent.dropped("kernel", "tracking_full");
        let flood = Cgroup::new("flood");
        // A running agent would free entries by reporting the files that have been open for long.
        let start_both = || (take_steps(&flood, &steps), Bystander::new());
        let (_flooder, quiet) = agent.while_stopped(start_both);
        quiet.assert_is_served(&agent);
        assert!(agent.dropped("kernel", "tracking_full") > before, "{steps}");
    }
}

#[test]
fn a_workload_that_fills_the_rings_leaves_room_and_its_own_lost_exit_is_found() {
    let agent = Agent::start(&["--load-rate", "0", "--stale-after", "2s"]);
    let flood = Cgroup::new("flood");
    let victims = Cgroup::new("victims").limited(200);
    victims.set("memory.oom.group", 1);
    let top = directory(&[("app.yaml", "1"), ("code", "")]);
    let reader = take_steps(&flood, &format!("read {top}/app.yaml"));
    agent.wait_for_event("config.load", &flood.path);
    fs::write(format!("{top}/app.yaml"), "22").unwrap();
    agent.wait_for_event("config.stale", &flood.path);

    let quiet = Cgroup::new("parser");
    let victim = Cgroup::new("victim").limited(8);
    let binary = workload("new");
    let (bystander, parser) = agent.while_stopped(|| {
        victims.die("children 700 cd / allocate 400");
        flood.act(&format!(
            "repeat 1500 map-code {top}/code repeat 2000 read {top}/app.yaml churn {top}/ 6000"
        ));
        // These forks fill the flood's share of the ring of readers, so the reader's exit is lost.
        flood.act(&format!("read {top}/app.yaml repeat 1500 in-child cd /"));
        drop(reader);

        let bystander = Bystander::new();
        fs::write(&bystander.path, "333").unwrap();
        victim.die("allocate 16");
        (bystander, Running::start(&mut quiet.command(&binary)))
    });
    for reason in [
        "load_ring_full",
        "change_ring_full",
        "reader_ring_full",
        "binary_ring_full",
        "oom_ring_full",
    ] {
        agent.wait_for_loss("kernel", reason);
    }
    agent.wait_for_event("config.stale", &bystander.cgroup.path);
    agent.wait_for_event("oom.kill", &victim.path);
    agent.wait_for_probes(&binary, parser.id());
    agent.wait_for_event("config.fresh", &flood.path);
}

#[test]
fn a_workload_whose_processes_keep_failing_leaves_room_for_anothers_death() {
    let agent = start_light_agent(&[]);
    let flood = Cgroup::new("flood");
    let quiet = Cgroup::new("quiet");
    let mut dying = quiet.command("prlimit");
    dying.arg(format!("--data={}", 48 * MIB)).arg(program("ACTOR"));
    agent.while_stopped(|| {
        flood.act("allocate 9 repeat 400 in-child exit 1");
        dying.args(["allocate", "38", "allocate", "38"]).output().unwrap();
    });
    agent.wait_for_loss("kernel", "exit_ring_full");
    assert_eq!(agent.wait_for_event("memory.death", &quiet.path)["by"], "runtime");
}

#[test]
fn a_workload_whose_threads_all_stall_leaves_room_for_anothers_stalls() {
    let agent = start_light_agent(&[]);
    let flood = Cgroup::new("flood");
    let quiet = Cgroup::new("quiet");
    let mut flooder = flood.start("threads 1700 allocate-at-gate 1 say ready wait open-gate wait");
    flooder.line();
    flood.set("memory.high", 4 * MIB);
    flooder.send_line("go");
    agent.wait_for_loss("kernel", "tracking_full");
    flood.set("cgroup.freeze", 1);
    quiet.set("memory.high", 4 * MIB);
    let _stalled = quiet.start("allocate 6 wait");
    agent
        .wait_for_metric("memory_stall_duration_seconds_count", &quiet.path, |stalls| stalls > 0.0);
}

#[test]
fn a_sidecar_that_rewrites_a_thousand_loaded_files_pushes_no_kill_out_of_the_journal() {
    let agent = start_light_agent(&["--journal-max-size", "256Ki", "--load-rate", "0"]);
    let victim = Cgroup::new("victim").limited(8);
    let app = Cgroup::new("app");
    victim.die("allocate 16");
    let top = directory(&[]);
    app.act(&format!("write-each {top}/ 1000"));
    let _reader = take_steps(&app, &format!("read-each {top}/ 1000"));
    wait_until("the journal to turn over", || {
        app.act(&format!("write-each {top}/ 1000"));
        std::thread::sleep(std::time::Duration::from_secs(5));
        agent.dropped("journal", "evicted") > 3000.0
    });
    assert!(agent.explain(&victim.path).contains("the kernel killed actor"));
}

#[test]
fn a_reload_that_a_neighbours_blocked_opens_hide_is_not_called_stale() {
    let fifo = directory(&[]) + "/fifo";
    shell(&format!("mkfifo {fifo}"));
    let flags = ["--hooks", "kprobe", "--parser-probes", "false", "--stale-after", "8s"];
    let agent = Agent::start_with(Agent::command(), &flags);
    let [reloading, deaf, flood] = ["reloading", "deaf", "sleepers"].map(Cgroup::new);
    let path = app_yaml("a: 1");
    let mut readers = [&reloading, &deaf].map(|cgroup| {
        let reader = Reader::of(cgroup, &path);
        wait_for_first_load(&agent, cgroup, &path);
        reader
    });
    std::fs::write(&path, "a: 22").unwrap();

    let _sleepers = take_all_return_probes(&agent, &flood, &fifo);
    readers[0].read(&path);
    let is_uncertain =
        |cgroup: &Cgroup| agent.wait_for_event("config.stale", &cgroup.path)["uncertain"] == true;
    assert_eq!([&reloading, &deaf].map(is_uncertain), [true, false]);
}

#[test]
fn threads_that_sleep_in_open_are_counted_and_recovered_from() {
    let fifo = directory(&[]) + "/fifo";
    shell(&format!("mkfifo {fifo}"));
    let start = |hooks| {
        let flags = ["--hooks", hooks, "--parser-probes", "false", "--stale-after", "2s"];
        Agent::start_with(Agent::command(), &flags)
    };

    let agent = start("kprobe");
    let flood = Cgroup::new("sleepers");
    let sleepers = take_all_return_probes(&agent, &flood, &fifo);
    // Each of these opens leaves its arguments in a map, and together they would fill that map.
    flood.act("repeat 2100 in-child read /dev/null");
    drop(sleepers);
    Bystander::new().assert_is_served(&agent);
    assert!(agent.dropped("kernel", "return_missed") >= 2100.0);
    assert_eq!(agent.dropped("kernel", "tracking_full"), 0.0);
    drop(agent);

    // Tracepoints need no return probe, so thousands of sleeping threads are needed to fill the
    // map.
    let agent = start("tracepoint");
    // Each open takes a descriptor before it sleeps, and one process may have only 1,024.
    let _sleepers = take_steps(&flood, &format!("children 3 threads 700 read {fifo}"));
    wait_until("room", || agent.dropped("kernel", "tracking_full") > 1000.0);
    Bystander::new().assert_is_served(&agent);
}

#[test]
fn a_deleted_file_leaves_nobody_stale_with_any_kind_of_hook() {
    for hooks in ["fentry", "kprobe", "tracepoint"] {
        let flags = ["--hooks", hooks, "--parser-probes", "false", "--stale-after", "2s"];
        let agent = Agent::start_with(Agent::command(), &flags);
        let reader = Bystander::new();
        reader.assert_is_served(&agent);
        fs::remove_file(&reader.path).unwrap();
        agent.wait_for_event("config.fresh", &reader.cgroup.path);
    }
}

#[test]
fn the_agent_takes_at_most_a_tenth_of_roots_inotify_watches_and_still_sees_each_limit() {
    const WATCHES: &str = "/proc/sys/fs/inotify/max_user_watches";
    let parent = Cgroup::new("crowd");
    let usual = fs::read_to_string(WATCHES).unwrap();
    fs::write(WATCHES, "500").unwrap();
    let agent = start_light_agent(&[]);
    let crowd: Vec<_> = (0..300).map(|number| parent.child(&number.to_string())).collect();
    agent.wait_for_metric("memory_usage_bytes", &crowd[299].path, |_| true);
    let watches: usize =
        agent.descriptors().iter().map(|info| info.matches("inotify wd:").count()).sum();
    fs::write(WATCHES, usual).unwrap();
    assert!((40..=50).contains(&watches), "{watches}");

    crowd[299].set("memory.max", 32 * MIB);
    agent.wait_for_metric("memory_limit_bytes", &crowd[299].path, |limit| {
        limit == (32 * MIB) as f64
    });
}

#[test]
fn of_two_agents_with_one_state_directory_only_one_writes_and_the_other_says_so() {
    let mut first = start_light_agent(&[]);
    let second = start_light_agent(&["--state-dir", &first.state_dir()]);
    assert!(second.log().contains("another nodescope is writing it"));

    let cgroups = ["one", "two"].map(|name| Cgroup::new(name).limited(8));
    cgroups[0].die("allocate 16");
    second.wait_for_loss("journal", "write_failed");
    assert!(first.stop().success());

    cgroups[1].die("allocate 16");
    first.explain(&cgroups[1].path);
    let kills = first.read_journal(&["events", "--type", "oom.kill"]);
    let lines = |cgroup: &Cgroup| kills.lines().filter(|line| line.contains(&cgroup.path)).count();
    assert_eq!(lines(&cgroups[0]), 1, "{kills}");
    assert_eq!(lines(&cgroups[1]), 1, "{kills}");
}

#[test]
fn a_limit_thirty_levels_up_is_named_with_its_cause_whatever_limits_lie_between() {
    let agent = start_light_agent(&[]);
    for between in [None, Some(512)] {
        // The innermost cgroup comes first, so that children are dropped before their parents.
        let mut chain = vec![Cgroup::new("deep").limited(32)];
        let top = chain[0].path.clone();
        for _ in 0..30 {
            let child = chain[0].child("n");
            chain.insert(0, if let Some(mib) = between { child.limited(mib) } else { child });
        }
        chain[0].die("allocate 64");
        let kill = agent.wait_for_event("oom.kill", &top);
        assert_eq!(
            pick(&kill, &["limit_cgroup", "limit_bytes", "cause"]),
            json!([top, 32 * MIB, "anon"])
        );
    }
}

#[test]
fn a_config_map_with_hundreds_of_keys_is_followed_and_one_with_thousands_is_refused() {
    let agent = start_light_agent(&[]);
    for (count, keys, stale) in [(600, json!(["0"]), 1), (4100, json!(null), 0)] {
        let names: Vec<_> = (0..count).map(|key| key.to_string()).collect();
        let mut files: Vec<_> = names.iter().map(|name| (name.as_str(), "old")).collect();
        let cgroup = Cgroup::new("keys");
        let volume = Volume::new("uid", "configmap", &files);
        let _reader =
            take_steps(&cgroup, &format!("read {} read {}", volume.file("0"), volume.file("1")));
        agent.wait_for_event("config.load", &cgroup.path);
        files[0].1 = "new";
        let [_, swapped] = volume.swap(&files);
        assert_eq!(agent.wait_for_event("config.update", &cgroup.path)["keys"], keys);

        agent.wait_for_clock(swapped + std::time::Duration::from_secs(10));
        assert_eq!(agent.all_events("config.stale", &cgroup.path).len(), stale);
    }
    assert!(agent.dropped("volumes", "too_large") > 0.0);
    assert!(agent.log().contains("more keys than"));
}

/// These tests start thousands of processes, which takes too long for every run.
mod slow {
    use super::*;

    #[test]
    fn a_workload_with_more_probed_processes_than_fit_leaves_room_for_another() {
        let agent = Agent::start(&["--probe", "parse:load_settings:fails=negative"]);
        let flood = Cgroup::new("flood");
        let quiet = Cgroup::new("quiet");
        let program = workload("yaml_reader");
        let mut before = Parser::start(&agent, &quiet, &program);
        let script = format!("exec 3<&0; for n in $(seq 520); do {program} <&3 & done; wait");
        let _flooders = Running::start(flood.command("sh").args(["-c", &script]));
        agent.wait_for_loss("parsers", "too_many");
        before.assert_parse_results("", "load_settings", GOOD, BAD);
        Parser::start(&agent, &quiet, &program).assert_parse_results(
            "",
            "load_settings",
            GOOD,
            BAD,
        );
    }

    #[test]
    fn a_workload_with_more_inotify_users_than_fit_leaves_room_for_another() {
        const INSTANCES: &str = "/proc/sys/fs/inotify/max_user_instances";
        let usual = fs::read_to_string(INSTANCES).unwrap();
        fs::write(INSTANCES, "8192").unwrap();
        let flood = Cgroup::new("flood");
        let quiet = Cgroup::new("quiet");
        let mut flooder =
            Running::start(flood.actor("children 4200 watch /scratch say done wait").uid(4244));
        flooder.line();
        let _watcher = take_steps(&quiet, "watch /scratch");
        let agent = start_light_agent(&[]);
        fs::write(INSTANCES, usual).unwrap();
        agent.wait_for_loss("inotify", "too_many");
        agent.wait_for_metric("inotify_instances", &quiet.path, |count| count == 1.0);
    }
}
