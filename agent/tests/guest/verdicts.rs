//! Tests of the verdicts and their advice, with the scenarios of `exam/cases/made-memory`.
//! `cargo xtask verdicts` runs them.

use crate::harness::*;

/// Runs a scenario, and returns what it says about its own end. `advice` is a setting to run with.
fn run(name: &str, advice: &str) -> Value {
    let command = format!("eval \"$DRIVER --seed 7 --arguments '{name} {advice}'\"");
    serde_json::from_str(&shell(&command)).unwrap()
}

/// Runs a scenario to its kill, and checks the verdict and the culprit. Returns the event and the
/// output of `explain`, on one line.
#[track_caller]
fn diagnosed(name: &str, verdict: &str) -> (Value, String) {
    ended_by("oom.kill", name, verdict)
}

#[track_caller]
fn ended_by(event_type: &str, name: &str, verdict: &str) -> (Value, String) {
    let agent = Agent::shared();
    let outcome = run(name, "");
    let event = agent.wait_for_event(event_type, outcome["cgroup"].as_str().unwrap());
    let diagnosis = &event["diagnosis"];
    assert_eq!(diagnosis["verdict"], verdict, "{diagnosis}");
    let culprit = &outcome["culprit"];
    assert!(culprit.is_null() || *culprit == diagnosis["culprit"]["pid"], "{diagnosis}");

    let story = agent.explain(event["cgroup"].as_str().unwrap());
    println!("{story}");
    assert!(story.starts_with("Verdict: "));
    (event, story.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Returns the steps that a story advises, and checks that none is a larger limit or a leak hunt.
#[track_caller]
fn advice_without_leak_or_limit(story: &str) -> &str {
    let (_, advice) = story.split_once("What to do:").unwrap();
    assert!(!advice.contains("raise the limit") && !advice.contains("leak"), "{advice}");
    advice
}

#[track_caller]
fn assert_survives(name: &str, advice: &str) {
    assert_eq!(pick(&run(name, advice), &["died", "failed"]), json!([false, false]), "{advice}");
}

#[test]
fn each_workload_survives_with_the_setting_as_it_is_advised() {
    for (name, verdict) in [
        ("java_heap_is_above_the_limit", "heap_limit"),
        ("java_heap_and_direct_buffers_are_above_the_limit", "heap_limit"),
        ("java_heap_on_zgc_is_above_the_limit", "heap_limit"),
        ("go_garbage_reaches_the_limit", "heap_limit"),
        ("node_garbage_reaches_the_limit", "heap_limit"),
        ("threads_keep_what_they_have_freed", "allocator"),
        ("idle_pool_gets_work", "more_processes"),
        ("memcached_may_fill_its_limit", "too_small"),
        ("postgres_buffers_are_above_the_limit", "shared_memory"),
    ] {
        let (_, story) = diagnosed(name, verdict);
        let (_, advice) = story.split_once("What to do: - Set ").unwrap();
        assert_survives(name, advice.split(',').next().unwrap());
    }
}

#[test]
fn each_workload_survives_with_the_advised_limit() {
    for (name, verdict) in [
        ("python_loads_too_much", "startup"),
        ("one_buffer_is_too_large", "startup"),
        ("steady_server_needs_a_little_more", "too_small"),
        ("cache_warms_to_a_little_more", "too_small"),
        ("python_forks_and_writes", "fork_copy"),
    ] {
        let (_, story) = diagnosed(name, verdict);
        let (_, raise) = story.split_once("raise the limit").unwrap();
        let (_, size) = raise.split_once(" to ").unwrap();
        assert_survives(name, size.split_once(" MiB").unwrap().0);
    }
}

#[test]
fn each_jvm_that_reaches_a_limit_beside_its_heap_survives_with_the_advised_flag() {
    for (name, verdict) in [
        ("java_classes_do_not_fit", "too_small"),
        ("java_direct_buffer_does_not_fit", "too_small"),
        ("java_never_collects_its_direct_buffers", "heap_limit"),
    ] {
        let (_, story) = ended_by("memory.death", name, verdict);
        let (_, advice) = story.split_once("What to do:").unwrap();
        let flag = advice.split([' ', ',']).find(|word| word.starts_with("-XX:")).unwrap();
        assert_survives(name, flag);
    }
}

#[test]
fn what_jemalloc_keeps_is_never_a_sure_leak() {
    let agent = Agent::shared();
    // At its default settings, jemalloc gives this program's memory back in time.
    let variables = "LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=narenas:32,dirty_decay_ms:-1";
    let outcome = run("threads_keep_what_they_have_freed", variables);
    let kill = agent.wait_for_event("oom.kill", outcome["cgroup"].as_str().unwrap());
    let diagnosis = &kill["diagnosis"];
    println!("{}", agent.explain(kill["cgroup"].as_str().unwrap()));
    assert_eq!(diagnosis["confidence"], "likely", "{diagnosis}");
    assert!(diagnosis["alternatives"].as_array().unwrap().contains(&"allocator".into()));
}

#[test]
fn workers_that_multiply_are_counted() {
    for (name, comm) in
        [("pool_starts_four_workers", "python3"), ("nginx_reloads_leave_workers", "nginx")]
    {
        let (kill, story) = diagnosed(name, "more_processes");
        let culprit = &kill["diagnosis"]["culprit"];
        assert!(
            culprit["comm"] == comm && (comm == "nginx" || culprit["processes"] == 4),
            "{culprit}"
        );
        assert!(advice_without_leak_or_limit(&story).contains("Cap the number of"));
    }
}

#[test]
fn a_leak_that_fills_the_node_is_blamed_with_its_own_rate_and_alone() {
    let (kill, _) = diagnosed("leak_fills_the_node", "neighbour");
    let rate = kill["growth_bytes_per_second"].as_f64().unwrap() / MIB as f64;
    assert!((7.0..9.0).contains(&rate), "{rate}");

    let warnings = Agent::shared().events("oom.warning", "/");
    let of_node: Vec<_> = warnings.iter().filter(|warning| warning["scope"] == "node").collect();
    assert!(!of_node.is_empty());
    assert!(
        of_node.iter().all(|warning| warning["cgroup"] == kill["diagnosis"]["culprit"]["cgroup"])
    );
}

#[test]
fn the_buffers_of_postgres_are_no_tmpfs() {
    let (kill, story) = diagnosed("postgres_buffers_are_above_the_limit", "shared_memory");
    assert_eq!(kill["diagnosis"]["culprit"]["comm"], "postgres");
    assert!(!advice_without_leak_or_limit(&story).contains("tmpfs"));
}

#[test]
fn a_job_beside_a_steady_server_is_blamed_with_and_without_a_group_kill() {
    for name in ["exec_takes_the_rest", "cron_job_takes_the_rest_of_a_group"] {
        advice_without_leak_or_limit(&diagnosed(name, "newcomer").1);
    }
}

#[test]
fn a_large_process_that_forks_and_writes_is_no_leak() {
    assert!(!diagnosed("python_forks_and_writes", "fork_copy").1.contains("Look for a leak"));
}

#[test]
fn node_gives_up_at_its_own_heap_limit() {
    let (death, story) = ended_by("memory.death", "node_reaches_its_own_heap_limit", "growth");
    assert_eq!(pick(&death, &["by", "signal"]), json!(["runtime", libc::SIGABRT]));
    assert!(!story.contains("raise the limit") && story.contains("--max-old-space-size=80"));
}

#[test]
fn a_jvm_is_warned_before_it_gives_up_at_its_own_heap_limit() {
    let (death, _) = ended_by("memory.death", "java_reaches_its_own_heap_limit", "growth");
    assert_eq!(pick(&death, &["by", "exit_code", "limit_bytes"]), json!(["runtime", 1, 80 * MIB]));
    assert!(death["warned_seconds"].is_number());
}

#[test]
fn earlyoom_ends_a_job() {
    let (death, _) = ended_by("memory.death", "earlyoom_ends_a_leak", "growth");
    assert_eq!(
        json!([death["by"], death["sender"]["comm"], death["signal"]]),
        json!(["killer", "earlyoom", libc::SIGTERM])
    );
}

#[test]
fn a_program_is_not_given_the_size_of_its_launcher() {
    let (death, _) = ended_by("memory.death", "launcher_once_held_much", "growth");
    let size = death["victims"][0]["rss_bytes"].as_u64().unwrap();
    assert!((30 * MIB..120 * MIB).contains(&size), "{death}");
}
