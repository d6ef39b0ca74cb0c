//! Tests of changes to the settings file while the agent runs.

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_change_or_sighup_reloads_the_filters_and_a_bad_file_keeps_the_old() {
    let top = directory(&[
        ("settings", "include: '*.one'"),
        ("a.one", ""),
        ("a.two", ""),
        ("a.yaml", ""),
    ]);
    let settings = format!("{top}/settings");
    let agent = Agent::start(&["--config", &settings, "--parser-probes", "false"]);
    // Reads three files, and returns the extensions of those that the agent reported.
    let seen = || {
        let cgroup = Cgroup::new("filtered");
        cgroup.act(&format!("cd {top} read a.one read a.two read a.yaml"));
        // The agent reports a load after a delay, so wait for a later load that every filter
        // accepts.
        cgroup.act(&format!("read {}/last.json", directory(&[("last.json", "")])));
        let endings = || -> Vec<String> {
            let loads = agent.events("config.load", &cgroup.path);
            loads
                .iter()
                .map(|load| load["path"].as_str().unwrap().rsplit('.').next().unwrap().into())
                .collect()
        };
        wait_for("the loads", || Some(endings().join(" ").strip_suffix(" json")?.to_owned()))
    };
    let wait_for_log =
        |words: &str, count| wait_until(words, || agent.log().matches(words).count() == count);
    assert_eq!(seen(), "one yaml");

    fs::write(&settings, "include: '*.two'\nexclude: '*.yaml'\nload_rate: 5").unwrap();
    wait_for_log("reloaded the filters", 1);
    assert!(agent.log().contains("restart nodescope to apply the change to load_rate"));
    assert_eq!(seen(), "two");

    fs::write(&settings, "\ninclude: '[a'").unwrap();
    wait_for_log(&format!("keeping the old filters: {settings}:2: "), 1);
    assert_eq!(seen(), "two");
    assert_eq!(agent.dropped("settings", "refused"), 1.0);

    fs::write(&settings, "").unwrap();
    wait_for_log("reloaded the filters", 2);
    agent.process.signal(Signal::HUP);
    wait_for_log("reloaded the filters", 3);
    assert_eq!(seen(), "yaml");
}
