//! Warnings of real leaks. These run in a small guest whose clock counts instructions.

use std::fs;

use crate::harness::*;

/// Checks that exactly one warning came at least `least_lead` seconds before the kill, with an
/// accurate forecast. Returns the warning.
#[track_caller]
fn foretold(agent: &Agent, cgroup: &Cgroup, least_lead: f64) -> Value {
    let kill = agent.only_event("oom.kill", &cgroup.path);
    let warning = agent.only_event("oom.warning", &cgroup.path);
    let lead = kill["warned_seconds"].as_f64().unwrap();
    let forecast = warning["seconds_to_oom"].as_f64().unwrap();
    println!("warned {lead} s ahead, with a forecast of {forecast} s");
    assert!(lead >= least_lead && (forecast / lead - 1.0).abs() < 0.25, "{}", kill["memory"]);
    assert_eq!(kill["trace_id"], warning["trace_id"]);
    warning
}

#[test]
fn leaks_of_1_and_10_mib_a_second_are_foretold() {
    let agent = Agent::shared();
    for (rate, limit, least_lead) in [(1, 80, 15.0), (10, 192, 5.0)] {
        let cgroup = Cgroup::new("leak").limited(limit);
        let mut actor = cgroup.start(&format!("leak {rate}"));
        let metrics = agent.wait_for_metric("oom_warning", &cgroup.path, |warned| warned == 1.0);
        assert!(metrics.of("oom_eta_seconds", &cgroup.path).is_some());
        let growth = metrics.of("memory_growth_bytes_per_second", &cgroup.path).unwrap();
        assert!((growth / (rate * MIB) as f64 - 1.0).abs() < 0.1, "{growth}");
        actor.ended();

        let warning = foretold(agent, &cgroup, least_lead);
        assert_eq!(
            pick(&warning, &["cause", "limit_cgroup", "limit_bytes"]),
            json!(["anon", cgroup.path, limit * MIB])
        );
        assert_eq!(agent.metrics().of("oom_warning", &cgroup.path), Some(0.0));
        let story = agent.explain(&cgroup.path);
        // The faster leak may be over before its code has been found.
        let is_named = story.contains("by actor::leak in actor");
        assert!(
            story.contains("A warning had stood")
                && (is_named || (rate == 10 && story.contains("Look for a leak")))
                && story.contains('█'),
            "{story}"
        );
    }
}

#[test]
fn a_leak_of_1000_mib_a_second_is_explained_as_unwarned() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("burst").limited(128);
    cgroup.die("leak 1000");
    assert_eq!(
        pick(&agent.only_event("oom.kill", &cgroup.path), &["cause", "warned_seconds"]),
        json!(["anon", null])
    );
    let story = agent.explain(&cgroup.path);
    assert!(story.contains("The kill came unwarned") && story.contains("(startup)"), "{story}");
}

#[test]
fn a_container_that_jumped_to_its_limit_twice_at_one_age_is_warned_in_its_third_life() {
    let agent = Agent::shared();
    let pod = Pod::new();
    let node = Cgroup::new("node");
    let pods = node.child("kubepods");
    let of_pod = pods.child(&format!("pod{}", pod.uid));
    let lives = [(); 3].map(|()| {
        let id = Pod::new_container_id();
        let container = of_pod.child(&id).limited(64);
        pod.link("app", &id);
        container.die("allocate 16 sleep 24 allocate 64");
        (container.path.clone(), agent.wait_for_event("oom.kill", &container.path))
    });

    let [first, second, third] = lives.each_ref().map(|(_, kill)| kill["warned_seconds"].as_f64());
    assert!((first, second) == (None, None) && third > Some(10.0), "{lives:?}");
    let warning = agent.only_event("oom.warning", &lives[2].0);
    assert_eq!(pick(&warning, &["pod", "earlier_lives"]), json!([pod.name, 2]));
}

#[test]
fn a_leak_is_seen_while_page_cache_keeps_usage_at_the_limit() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("hidden").limited(64);
    // Reading a hole fills the page cache without waiting for a disk.
    let path = directory(&[]) + "/data";
    fs::File::create(&path).unwrap().set_len(80 * MIB).unwrap();
    let mut actor = cgroup.start(&format!("read {path} say cached leak 1"));
    actor.line();
    agent.wait_for_metric("memory_usage_bytes", &cgroup.path, |usage| usage > (62 * MIB) as f64);
    actor.ended();
    foretold(agent, &cgroup, 10.0);
}

#[test]
fn a_leak_that_begins_behind_a_cache_that_turns_over_is_foretold() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("streaming").limited(96);
    let path = directory(&[]) + "/data";
    fs::File::create(&path).unwrap().set_len(1024 * MIB).unwrap();
    let _reader = cgroup.start(&format!("stream {path}"));
    // By then the cache has filled the limit, and the agent has stopped sampling it each second.
    cgroup.die("sleep 130 leak 2");
    foretold(agent, &cgroup, 10.0);
}

#[test]
fn swap_is_allowed_for_unless_swappiness_is_zero() {
    shell(
        "modprobe zram; echo 256M > /sys/block/zram0/disksize; mkswap -q /dev/zram0; swapon /dev/zram0",
    );
    let agent = Agent::shared();
    // Once as much as the limit is in swap, the kernel can unmap many pages at once. The swap left
    // at that time must hold them all, or the kill comes early. So the second limit is the lower one.
    let cases = [(0, 80, 0.0), (60, 64, 90.0)];
    let cgroups = cases.map(|(swappiness, limit, least_swapped)| {
        fs::write("/proc/sys/vm/swappiness", swappiness.to_string()).unwrap();
        let cgroup = Cgroup::new("swapping").limited(limit);
        cgroup.set("memory.swap.max", 96 * MIB);
        cgroup.die("leak 1");
        (cgroup, least_swapped)
    });
    shell("swapoff /dev/zram0");
    for (cgroup, least_swapped) in cgroups {
        foretold(agent, &cgroup, 15.0);
        let swapped = agent.only_event("oom.kill", &cgroup.path)["memory"]["swap_bytes"].as_f64();
        assert!((least_swapped..least_swapped + 7.0).contains(&(swapped.unwrap() / MIB as f64)));
    }
}

#[test]
fn a_leak_is_foretold_beside_huge_pages_that_count_against_the_limit() {
    let agent = Agent::shared();
    shell(
        "mount -o remount,memory_hugetlb_accounting /sys/fs/cgroup; echo 32 > /proc/sys/vm/nr_hugepages",
    );
    let cgroup = Cgroup::new("huge").limited(128);
    let mut actor = cgroup.start("huge-pages 64 leak 1");
    agent.wait_for_metric("memory_unreclaimable_ratio", &cgroup.path, |ratio| ratio > 0.5);
    actor.ended();
    shell("echo 0 > /proc/sys/vm/nr_hugepages");

    assert_eq!(foretold(agent, &cgroup, 10.0)["cause"], "anon");
    let memory = &agent.only_event("oom.kill", &cgroup.path)["memory"];
    let huge = memory["hugetlb_bytes"].as_u64().or(memory["unaccounted_bytes"].as_u64());
    assert_eq!(huge.map(|bytes| (bytes + MIB) / (2 * MIB)), Some(32), "{memory}");
    assert!(!agent.explain(&cgroup.path).contains("over too quickly"));
}

#[test]
fn the_node_running_out_is_foretold_and_reported_with_scope_node() {
    let agent = Agent::shared();
    let cgroup = Cgroup::new("unlimited");
    cgroup.die("leak 5");
    let kill = agent.only_event("oom.kill", &cgroup.path);
    let warning = agent.wait_for_event("oom.warning", &cgroup.path);
    assert_eq!(pick(&kill, &["scope", "limit_cgroup", "cause"]), json!(["node", null, "anon"]));
    assert_eq!(pick(&warning, &["scope", "limit_bytes"]), pick(&kill, &["scope", "limit_bytes"]));
    assert!(kill["warned_seconds"].as_f64() > Some(10.0), "{kill}");
    assert!(agent.explain(&cgroup.path).contains("memory had run out"));
}

#[test]
fn a_leaking_go_service_leaves_a_profile_that_names_the_leak() {
    let cgroup = Cgroup::new("leaky").limited(160);
    let agent = Agent::start(&["--heap-profile", "/leaky-*=6060"]);
    // Only a connection made inside its own network namespace can reach it.
    let script = format!("/run/busybox ip link set lo up; exec {}", workload("service"));
    let mut service =
        Running::start(cgroup.command("unshare").args(["--net", "sh", "-ec", &script]));
    std::io::Write::write_all(service.stdin.as_mut().unwrap(), b"serve 127.0.0.1:6060 .\nleak\n")
        .unwrap();
    service.ended();

    let path =
        agent.wait_for_event("heap.profile", &cgroup.path)["path"].as_str().unwrap().to_owned();
    assert!(agent.explain(&cgroup.path).contains(&format!("go tool pprof -top {path}")));
    let top = shell(&format!(
        "{}/pprof -symbolize=none -top -cum {path}",
        program("WORKLOADS").display()
    ));
    assert!(top.contains("main.leakSessions"), "{top}");
}
