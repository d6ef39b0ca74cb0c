//! Drives workloads that parse config files, and compares their results with the events.

use std::fmt::Write;

use super::*;

pub const GOOD: &str = "server:\n  port: 8080\n  host: example\n";
/// The third line is indented wrongly.
pub const BAD: &str = "server:\n    port: 8080\n  host: example\n";

/// Copies one of the built workloads, and returns the path of the copy. No agent has seen that
/// file.
pub fn workload(name: &str) -> String {
    let copy = format!("{}/{name}", directory(&[]));
    shell(&format!("cp {}/{name} {copy}", program("WORKLOADS").display()));
    copy
}

/// A YAML document with this many keys.
pub fn large(keys: usize) -> String {
    let mut document = String::new();
    for key in 0..keys {
        writeln!(document, "key{key}: [one, two, three]").unwrap();
    }
    document
}

/// A running workload that takes one command on each line of input, and answers with one line.
pub struct Parser<'a> {
    pub process: Running,
    agent: &'a Agent,
    cgroup: &'a Cgroup,
    /// How many of the cgroup's load events [`Self::next_load`] skips.
    loads_seen: usize,
}

impl<'a> Parser<'a> {
    /// Starts `program`, and waits until its own binary is probed.
    pub fn start(agent: &'a Agent, cgroup: &'a Cgroup, program: &str) -> Self {
        Self::probed_in(agent, cgroup, &mut cgroup.command(program), program)
    }

    /// Starts `command`, and waits until `file`, a binary or a library, is probed.
    pub fn probed_in(
        agent: &'a Agent,
        cgroup: &'a Cgroup,
        command: &mut Command,
        file: &str,
    ) -> Self {
        let process = Running::start(command);
        agent.wait_for_probes(file, process.id());
        Self { process, agent, cgroup, loads_seen: agent.events("config.load", &cgroup.path).len() }
    }

    /// Sends a command, and returns the answer.
    pub fn request(&mut self, line: &str) -> String {
        self.process.send_line(line);
        let answer = self.process.line();
        assert!(!answer.is_empty(), "it ended with {}", self.process.ended());
        answer
    }

    /// Waits for the next load of a path that ends with `suffix`.
    pub fn next_load(&mut self, suffix: &str) -> Value {
        let (index, load) = wait_for(suffix, || {
            let loads = self.agent.events("config.load", &self.cgroup.path);
            let mut unseen = loads.into_iter().enumerate().skip(self.loads_seen);
            unseen.find(|(_, load)| load["path"].as_str().unwrap().ends_with(suffix))
        });
        self.loads_seen = index + 1;
        load
    }

    /// Writes `text` to a file, and sends `command` followed by the file's path. Returns the
    /// program's answer and the load event.
    pub fn load(&mut self, command: &str, text: &str) -> (String, Value) {
        let path = app_yaml(text);
        let answer = self.request(format!("{command} {path}").trim());
        (answer, self.next_load(&path))
    }

    /// Asserts that both the program and the agent report that `good` parses and `bad` does not.
    /// Returns the `parse` field of the event for `bad`.
    #[track_caller]
    pub fn assert_parse_results(
        &mut self,
        command: &str,
        parser: &str,
        good: &str,
        bad: &str,
    ) -> Value {
        let mut check = |text: &str, outcome: &str, error: Option<&str>| {
            let (answer, load) = self.load(command, text);
            assert!(answer.starts_with(outcome), "{command}: {answer}");

            let reported = json!([load["error"], load["parse"]["parser"], load["parse"]["failed"]]);
            assert_eq!(reported, json!([error, parser, error.is_some()]), "{command}: {load}");
            load["parse"].clone()
        };
        check(good, "ok", None);
        check(bad, "failed", Some("parse_failed"))
    }

    /// Asserts that the agent and the program measure the same duration for a long parse, within
    /// 10%.
    /// The last word of the program's answer is its own measurement in nanoseconds.
    #[track_caller]
    pub fn assert_times_agree(&mut self, command: &str) -> Value {
        let mut keys = 2000;
        loop {
            let (answer, load) = self.load(command, &large(keys));
            let own: f64 = answer.rsplit(' ').next().unwrap().parse().unwrap();
            if own >= 1e8 {
                let seen = load["parse"]["duration_ns"].as_f64().unwrap();
                println!("the program measured {own} ns, and the agent {seen} ns");
                assert!((seen / own - 1.0).abs() < 0.1);
                return load["parse"].clone();
            }
            keys *= 4;
        }
    }
}
