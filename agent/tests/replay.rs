//! What real kernels did, through today's engine, and the stored formats of every version.

use std::process::Command;

use serde_json::{Value, json};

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

/// Each recording is one scenario, cut out of a sitting of `cargo xtask exam`.
fn scenario(name: &str) -> Vec<Value> {
    json_lines(&nodescope(&[
        "replay",
        &format!("tests/recordings/{name}.jsonl.gz"),
        "--events",
        "-",
    ]))
}

#[test]
fn recorded_leaks_are_foretold_with_their_cause() {
    for (name, cause) in [("leak-jvm", "anon"), ("leak-go", "anon"), ("leak-tar-to-tmpfs", "shmem")]
    {
        let told: Vec<_> = scenario(name)
            .into_iter()
            .map(|event| {
                json!([
                    event["type"],
                    event["cause"],
                    event["warned_seconds"].as_f64() >= Some(15.0)
                ])
            })
            .collect();
        assert_eq!(
            told,
            [
                json!(["oom.warning", cause, false]),
                json!(["oom.kill", cause, true]),
                json!(["oom.cleared", null, true])
            ],
            "{name}"
        );
    }
}

#[test]
fn recorded_survivors_raise_nothing() {
    for name in ["sawtooth", "warm-up"] {
        assert_eq!(scenario(name), Vec::<Value>::new(), "{name}");
        // Silence proves something only if the workload came near its limit, over many samples.
        let packed = std::fs::File::open(format!("tests/recordings/{name}.jsonl.gz")).unwrap();
        let recording =
            json_lines(&std::io::read_to_string(flate2::read::GzDecoder::new(packed)).unwrap());
        let samples = recording.iter().map(|line| &line[1]["memory"][1]);
        let shares: Vec<f64> = samples
            .filter_map(|sample| Some(sample["usage"].as_f64()? / sample["max"].as_f64()?))
            .collect();
        assert!(shares.len() > 50 && shares.iter().any(|share| *share > 0.6), "{name}: {shares:?}");
    }
}

#[test]
fn the_demo_tells_its_story() {
    let events = json_lines(&nodescope(&["replay", "../docs/demo.jsonl.gz", "--events", "-"]));
    let told: Vec<_> = events
        .iter()
        .filter(|event| event["type"] != "config.load" || event["error"] == "parse_failed")
        .map(|event| format!("{} {}", event["type"], event["pod"]).replace('"', ""))
        .collect();
    let story = [
        "config.update cart-6b7f9",
        "config.load search-c48d2",
        "config.storm checkout-59x7k",
        "config.stale search-c48d2",
        "oom.warning checkout-59x7k",
        "oom.kill checkout-59x7k",
        "oom.cleared checkout-59x7k",
    ];
    assert_eq!(told, story);
}

#[test]
fn a_version_1_recording_opens_whole() {
    let events =
        json_lines(&nodescope(&["replay", "tests/formats/recording-v1.jsonl.gz", "--events", "-"]));
    let of_type =
        |kind: &str| events.iter().filter(|event| event["type"] == kind).collect::<Vec<_>>();
    let errors: Vec<_> = of_type("config.load").iter().map(|load| load["error"].as_str()).collect();
    assert_eq!(errors, [None, Some("parse_failed")]);
    assert_eq!(
        ["oom.kill", "runtime.advice", "heap.profile"].map(|kind| of_type(kind).len()),
        [1; 3]
    );
}

#[test]
fn a_version_1_journal_opens_whole() {
    let journal = ["--state-dir", "tests/formats/journal-v1"];
    let stored = json_lines(include_str!("formats/journal-v1/journal-00000001.jsonl"));
    assert_eq!(
        json_lines(&nodescope(&[&["events", "--json"], &journal[..]].concat())),
        stored[1..]
    );
    assert_eq!(
        nodescope(&[&["explain", "shop"], &journal[..]].concat()),
        include_str!("formats/journal-v1/story.txt")
    );
}

#[test]
fn the_journal_can_be_filtered_by_type_and_age() {
    let events = |filters: &[&str]| {
        nodescope(&[&["events", "--state-dir", "tests/formats/journal-v1"], filters].concat())
            .lines()
            .count()
    };
    assert_eq!(events(&["--type", "oom.kill,oom.warning", "--since", "100y"]), 2);
    assert_eq!(events(&["--since", "1s"]), 0);
}

#[test]
fn a_kill_after_thousands_of_events_is_told_with_the_latest_and_a_count_of_the_rest() {
    let stored = include_str!("formats/journal-v1/journal-00000001.jsonl");
    let kill = json_lines(stored).into_iter().find(|event| event["type"] == "oom.kill").unwrap();
    let time = humantime::parse_rfc3339(kill["time"].as_str().unwrap()).unwrap();
    let earlier = humantime::format_rfc3339_nanos(time - std::time::Duration::from_millis(1));
    let update = json!({"type": "config.update", "path": "/a", "cgroup": kill["cgroup"], "time": earlier.to_string()});
    let state = tempfile::tempdir().unwrap();
    let journal = stored.to_owned() + &format!("{update}\n").repeat(5000);
    std::fs::write(state.path().join("journal-00000001.jsonl"), journal).unwrap();

    let story = &json_lines(&nodescope(&[
        "explain",
        "--json",
        "--state-dir",
        state.path().to_str().unwrap(),
    ]))[0];
    let before = story["before"].as_array().unwrap();
    let updates = before.iter().filter(|event| **event == update).count() as u64;
    assert!(before.len() <= 1024 && before.iter().any(|event| event["type"] == "oom.warning"));
    assert_eq!(updates + story["before_left_out"].as_u64().unwrap(), 5000);
}
