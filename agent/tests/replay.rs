//! Replays recordings from real kernels, and checks that every version of the stored formats can
//! still be read.

use std::{fs, fs::File, io, process::Command, time::Duration};

use flate2::read::GzDecoder;
use serde_json::{Value, json};

/// Runs the command, checks that it succeeds without any warning, and returns its output.
fn nodescope(args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_nodescope")).args(args).output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Returns the events that a recording produces, without the revisions of its warnings.
fn replay(path: &str) -> Vec<Value> {
    let mut events = json_lines(&nodescope(&["replay", path, "--events", "-"]));
    events.retain(|event| event["type"] != "oom.revised");
    events
}

/// Returns the path of a recording of one scenario.
fn scenario(name: &str) -> String {
    format!("tests/recordings/{name}.jsonl.gz")
}

/// Returns usage as a fraction of the limit, for each memory sample in a recording.
fn usage_ratios(path: &str) -> Vec<f64> {
    let text = io::read_to_string(GzDecoder::new(File::open(path).unwrap())).unwrap();
    let mut ratios = Vec::new();
    for line in json_lines(&text) {
        let sample = &line[1]["memory"][1];
        if let Some(usage) = sample["usage"].as_f64()
            && let Some(limit) = sample["max"].as_f64()
        {
            ratios.push(usage / limit);
        }
    }
    ratios
}

#[test]
fn recorded_leaks_get_an_early_warning_with_their_cause() {
    let summarize = |event: &Value| {
        let was_warned_early = event["warned_seconds"].as_f64() >= Some(15.0);
        json!([event["type"], event["cause"], was_warned_early])
    };
    for (name, cause) in [("leak-jvm", "anon"), ("leak-go", "anon"), ("leak-tar-to-tmpfs", "shmem")]
    {
        let events: Vec<_> = replay(&scenario(name)).iter().map(summarize).collect();
        let expected = [
            json!(["oom.warning", cause, false]),
            json!(["oom.kill", cause, true]),
            json!(["oom.cleared", null, true]),
        ];
        assert_eq!(events, expected, "{name}");
    }
}

#[test]
fn recorded_workloads_that_survive_cause_no_events() {
    for name in ["sawtooth", "warm-up"] {
        let path = scenario(name);
        assert_eq!(replay(&path), Vec::<Value>::new(), "{name}");

        // That result is meaningful only if there are many samples, and some are near the limit.
        let ratios = usage_ratios(&path);
        assert!(ratios.len() > 50 && ratios.iter().any(|ratio| *ratio > 0.6), "{name}: {ratios:?}");
    }
}

#[test]
fn recorded_stalls_have_a_verdict_and_three_equal_leaks_have_none() {
    for (name, kind, verdict) in [
        ("thrashing", "memory.thrashing", "too_small"),
        ("throttled", "memory.throttled", "growth"),
        ("three-leaks", "oom.kill", "unknown"),
    ] {
        let events = replay(&scenario(name));
        let event = events.iter().find(|event| event["type"] == kind).unwrap();
        assert_eq!(event["diagnosis"]["verdict"], verdict, "{name}");
    }
}

#[test]
fn the_demo_produces_its_events_in_order() {
    let events = replay("../docs/demo.jsonl.gz");
    let summaries: Vec<_> = events
        .iter()
        .filter(|event| event["type"] != "config.load" || event["error"] == "parse_failed")
        .map(|event| format!("{} {}", event["type"], event["pod"]).replace('"', ""))
        .collect();
    let expected = [
        "config.update cart-6b7f9",
        "config.invalid search-c48d2",
        "config.rejected search-c48d2",
        "config.load search-c48d2",
        "config.storm checkout-59x7k",
        "config.stale search-c48d2",
        "oom.warning checkout-59x7k",
        "memory.sites checkout-59x7k",
        "oom.kill checkout-59x7k",
        "oom.cleared checkout-59x7k",
    ];
    assert_eq!(summaries, expected);

    // This leak is held at its GOMEMLIMIT for most of its warning.
    let last = |field: &str| events.iter().rev().find_map(|event| event[field].as_f64()).unwrap();
    assert!((last("seconds_to_oom") / last("warned_seconds") - 1.0).abs() < 0.25);
}

#[test]
fn the_readmes_first_command_writes_a_page() {
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("incident.html");
    let mut replay = Command::new(env!("CARGO_BIN_EXE_nodescope"));
    replay.args(["replay", "../docs/demo.jsonl.gz", "--html"]).arg(&page);
    assert!(replay.output().unwrap().status.success());
    let page = fs::read_to_string(page).unwrap();
    for part in ["kept growing</h1>", "memory: 288Mi", "class=\"heap\"", "class=\"flame\""] {
        assert!(page.contains(part), "{part}");
    }
}

#[test]
fn a_warning_on_a_heap_does_not_blame_the_kernels_memory() {
    let recording = "../exam/cases/log4j-routes-never-purged/kept/recording.jsonl.gz";
    let events = json_lines(&nodescope(&["replay", recording, "--events", "-"]));
    let warnings: Vec<_> = events.iter().filter(|event| event["seconds_to_oom"].is_f64()).collect();
    assert!(!warnings.is_empty() && warnings.iter().all(|warning| warning["cause"] != "kernel"));
}

#[test]
fn a_version_1_recording_is_read_completely() {
    let events = replay("tests/formats/recording-v1.jsonl.gz");
    let of_type =
        |kind: &str| events.iter().filter(|event| event["type"] == kind).collect::<Vec<_>>();
    let errors: Vec<_> = of_type("config.load").iter().map(|load| load["error"].as_str()).collect();
    assert_eq!(errors, [None, Some("parse_failed")]);
    for kind in ["oom.kill", "runtime.advice", "heap.profile"] {
        assert_eq!(of_type(kind).len(), 1, "{kind}");
    }
}

#[test]
fn a_version_1_journal_is_read_completely() {
    const STATE_DIR: &str = "tests/formats/journal-v1";
    let stored = json_lines(include_str!("formats/journal-v1/journal-00000001.jsonl"));
    let listed = json_lines(&nodescope(&["events", "--json", "--state-dir", STATE_DIR]));
    // The first stored line is the header.
    assert_eq!(listed, stored[1..]);

    let story = nodescope(&["explain", "shop", "--state-dir", STATE_DIR]);
    assert_eq!(story, include_str!("formats/journal-v1/story.txt"));
}

#[test]
fn a_chained_journal_verifies_and_its_owners_are_told_apart() {
    let run = |args: &[&str]| {
        nodescope(&[args, &["--state-dir", "tests/formats/journal-v1-chained"]].concat())
    };
    assert!(run(&["events", "--verify"]).contains("records are intact"));
    let kills =
        json_lines(&run(&["events", "--json", "--type", "oom.kill", "--namespace", "shop"]));
    assert_eq!(kills.last().unwrap()["owner"]["name"], "api-worker");

    let story = &json_lines(&run(&["explain", "--json", "shop/api"]))[0];
    assert_eq!(story["owner"]["name"], "api");
    let of_pod = json_lines(&run(&["events", "--json", "--pod", story["pod"].as_str().unwrap()]));
    assert!(!of_pod.is_empty() && of_pod.iter().all(|event| event["pod"] == story["pod"]));
    assert_eq!(run(&["events", "--namespace", "sho"]), "");
}

#[test]
fn the_journal_can_be_filtered_by_type_and_age() {
    let count_events = |filters: &[&str]| {
        nodescope(&[&["events", "--state-dir", "tests/formats/journal-v1"], filters].concat())
            .lines()
            .count()
    };
    assert_eq!(count_events(&["--type", "oom.kill,oom.warning", "--since", "100y"]), 2);
    assert_eq!(count_events(&["--since", "1s"]), 0);
}

#[test]
fn a_kill_after_thousands_of_events_is_explained_with_the_latest_ones_and_a_count_of_the_rest() {
    let stored = include_str!("formats/journal-v1/journal-00000001.jsonl");
    let kill = json_lines(stored).into_iter().find(|event| event["type"] == "oom.kill").unwrap();
    let time = humantime::parse_rfc3339(kill["time"].as_str().unwrap()).unwrap();
    let earlier = humantime::format_rfc3339_nanos(time - Duration::from_millis(1));
    let update = json!({"type": "config.update", "path": "/a", "cgroup": kill["cgroup"], "time": earlier.to_string()});
    let state = tempfile::tempdir().unwrap();
    let journal = stored.to_owned() + &format!("{update}\n").repeat(5000);
    fs::write(state.path().join("journal-00000001.jsonl"), journal).unwrap();

    let output = nodescope(&["explain", "--json", "--state-dir", state.path().to_str().unwrap()]);
    let story = &json_lines(&output)[0];
    let before = story["before"].as_array().unwrap();
    let updates = before.iter().filter(|event| **event == update).count() as u64;
    assert!(before.len() <= 1024 && before.iter().any(|event| event["type"] == "oom.warning"));
    assert_eq!(updates + story["before_left_out"].as_u64().unwrap(), 5000);
}
