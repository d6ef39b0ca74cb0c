use super::*;

pub const GOOD: &str = "server:\n  port: 8080\n  host: example\n";
/// The third line is indented wrongly.
pub const BAD: &str = "server:\n    port: 8080\n  host: example\n";

/// A new copy of one of the built workloads, and so a binary that no agent has seen.
pub fn workload(name: &str) -> String {
    let copy = format!("{}/{name}", directory(&[]));
    shell(&format!("cp {}/{name} {copy}", program("WORKLOADS").display()));
    copy
}

/// A YAML document with this many keys.
pub fn large(keys: usize) -> String {
    (0..keys).map(|key| format!("key{key}: [one, two, three]\n")).collect()
}

/// A program that parses what it is asked to, and answers with a line.
pub struct Parser<'a> {
    pub process: Running,
    agent: &'a Agent,
    cgroup: &'a Cgroup,
    loads: usize,
}

impl<'a> Parser<'a> {
    /// Returns once the program's own binary is probed.
    pub fn start(agent: &'a Agent, cgroup: &'a Cgroup, program: &str) -> Self {
        Self::probed_in(agent, cgroup, &mut cgroup.command(program), program)
    }

    pub fn probed_in(
        agent: &'a Agent,
        cgroup: &'a Cgroup,
        command: &mut Command,
        file: &str,
    ) -> Self {
        let process = Running::start(command);
        agent.wait_for_probes(file, process.id());
        Self { process, agent, cgroup, loads: agent.events("config.load", &cgroup.path).len() }
    }

    pub fn ask(&mut self, line: &str) -> String {
        self.process.tell(line);
        let answer = self.process.line();
        assert!(!answer.is_empty(), "it ended with {}", self.process.ended());
        answer
    }

    /// The next load whose path ends like this.
    pub fn next_load(&mut self, ending: &str) -> Value {
        let is_it = |(_, load): &(usize, Value)| load["path"].as_str().unwrap().ends_with(ending);
        let (index, load) = wait_for(ending, || {
            self.agent
                .events("config.load", &self.cgroup.path)
                .into_iter()
                .enumerate()
                .skip(self.loads)
                .find(is_it)
        });
        self.loads = index + 1;
        load
    }

    /// Has it load this text, after the words in `how`. Returns its answer and the event.
    pub fn load(&mut self, how: &str, text: &str) -> (String, Value) {
        let path = directory(&[("app.yaml", text)]) + "/app.yaml";
        (self.ask(format!("{how} {path}").trim()), self.next_load(&path))
    }

    /// Checks that a text that parses and one that does not are each reported as the program saw
    /// them. Returns the second's parse.
    #[track_caller]
    pub fn assert_tells_apart(&mut self, how: &str, parser: &str, good: &str, bad: &str) -> Value {
        let [_, parse] = [(good, "ok", None), (bad, "failed", Some("parse_failed"))].map(
            |(text, outcome, error)| {
                let (answer, load) = self.load(how, text);
                assert!(answer.starts_with(outcome), "{how}: {answer}");
                let told = json!([load["error"], load["parse"]["parser"], load["parse"]["failed"]]);
                assert_eq!(told, json!([error, parser, error.is_some()]), "{how}: {load}");
                load["parse"].clone()
            },
        );
        parse
    }

    /// Checks the time of a long parse against the nanoseconds that end the program's answer.
    #[track_caller]
    pub fn assert_times_agree(&mut self, how: &str) -> Value {
        let mut keys = 2000;
        loop {
            let (answer, load) = self.load(how, &large(keys));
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
