use std::{
    fs::{self, File},
    process::{Command, ExitStatus},
    sync::LazyLock,
    time::{Duration, SystemTime},
};

use rustix::process::Signal;

use super::{metrics::Metrics, *};

pub struct Agent {
    pub process: Running,
    pub address: String,
    /// Holds its `events`, its `log` and its `state`.
    pub directory: String,
}

impl Agent {
    /// One agent for all the tests that need no flags of their own, since starting is slow.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Agent> = LazyLock::new(|| {
            Agent::start(&[
                "--include",
                "*.custom",
                "--exclude",
                "**/skipped/**",
                "--probe",
                "reload:main.applySettings",
                "--stale-after",
                "8s",
            ])
        });
        &SHARED
    }

    pub fn start(flags: &[&str]) -> Self {
        let agent = Self::start_with(Self::command(), flags);
        for probe in agent.status()["probes"].as_array().unwrap() {
            let lacks = env::var("TEST_LACKS").unwrap_or_default();
            assert_eq!(
                probe["problem"].is_null(),
                !lacks.split(',').any(|name| probe["probe"] == name),
                "{probe}"
            );
            if ["config", "oom", "stalls"].contains(&probe["probe"].as_str().unwrap())
                && hooks() != "auto"
            {
                assert_eq!(probe["hook"], hooks());
            }
        }
        agent
    }

    /// The binary, from the disk, where any user can run it.
    pub fn command() -> Command {
        assert_in_guest();
        static COPY: LazyLock<String> = LazyLock::new(|| {
            let copy = format!("{}/nodescope", directory(&[]));
            fs::copy(program("NODESCOPE"), &copy).unwrap();
            copy
        });
        Command::new(&*COPY)
    }

    pub fn start_with(mut command: Command, flags: &[&str]) -> Self {
        let directory = directory(&[]);
        shell(&format!("chmod 777 {directory}"));
        command.arg("run").args(flags).stderr(File::create(format!("{directory}/log")).unwrap());
        command.env("NODESCOPE_LISTEN", "127.0.0.1:0").env("NODESCOPE_HOOKS", hooks());
        command
            .env("NODESCOPE_EVENTS", format!("{directory}/events"))
            .env("NODESCOPE_STATE_DIR", format!("{directory}/state"));
        let mut agent =
            Self { process: Running::start(&mut command), address: String::new(), directory };
        agent.address = wait_for("the agent to be ready", || {
            assert!(agent.process.try_wait().unwrap().is_none(), "{}", agent.log());
            Some(
                agent
                    .log()
                    .split_once("metrics are at ")?
                    .1
                    .split_once("://")?
                    .1
                    .split_once("/metrics")?
                    .0
                    .to_owned(),
            )
        });
        agent
    }

    pub fn log(&self) -> String {
        fs::read_to_string(format!("{}/log", self.directory)).unwrap()
    }

    /// What a command that reads this agent's journal prints, with its lines joined.
    pub fn ask(&self, args: &[&str]) -> String {
        let output = Self::command()
            .args(args)
            .args(["--state-dir", &format!("{}/state", self.directory)])
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// The story of a cgroup's or a pod's kill, once that is in the journal.
    pub fn explain(&self, cgroup: &str) -> String {
        wait_until("the journal", || {
            self.ask(&["events", "--json", "--type", "oom.kill"]).contains(&format!("{cgroup}\""))
        });
        self.ask(&["explain", cgroup])
    }

    /// Waits until its log says that a file has been probed, for every process or for this one.
    pub fn wait_for_probes(&self, file: &str, pid: u32) {
        let own = format!(" in process {pid} ");
        let covers = |line: &str| line.contains(&own) || !line.contains(" in process ");
        let is_it = |line: &str| line.contains(" probing ") && line.contains(file) && covers(line);
        wait_until(file, || self.log().lines().any(is_it));
    }

    #[track_caller]
    pub fn wait_for_loss(&self, stage: &str, reason: &str) {
        wait_until(reason, || self.dropped(stage, reason) > 0.0);
    }

    /// Runs `work` while the agent is stopped, as on a node that gives it no CPU.
    pub fn while_stopped<T>(&self, work: impl FnOnce() -> T) -> T {
        self.process.signal(Signal::STOP);
        let done = work();
        self.process.signal(Signal::CONT);
        done
    }

    /// The id of its thread with this name.
    pub fn thread(&self, name: &str) -> u32 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().flatten();
        let is_it = |thread: &fs::DirEntry| {
            fs::read_to_string(thread.path().join("comm")).is_ok_and(|own| own.trim_end() == name)
        };
        threads.into_iter().find(is_it).unwrap().file_name().to_str().unwrap().parse().unwrap()
    }

    /// A thread's time on a CPU in nanoseconds, which are instructions in a guest that counts those.
    pub fn cpu(&self, thread: &str) -> f64 {
        let path = format!("/proc/{}/task/{}/schedstat", self.process.id(), self.thread(thread));
        fs::read_to_string(path).unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    /// The text of each of its descriptors' entries in `fdinfo`.
    pub fn descriptors(&self) -> Vec<String> {
        let entries =
            fs::read_dir(format!("/proc/{}/fdinfo", self.process.id())).unwrap().flatten();
        entries.filter_map(|entry| fs::read_to_string(entry.path()).ok()).collect()
    }

    pub fn get(&self, path: &str, accept: &str) -> (u16, String) {
        get(&format!("http://{}{path}", self.address), accept).unwrap()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status", "*/*").1).unwrap()
    }

    pub fn metrics(&self) -> Metrics {
        Metrics(self.get("/metrics", "*/*").1)
    }

    #[track_caller]
    pub fn wait_for_metric(
        &self,
        name: &str,
        cgroup: &str,
        is_right: impl Fn(f64) -> bool,
    ) -> Metrics {
        wait_for(name, || {
            Some(self.metrics()).filter(|metrics| metrics.of(name, cgroup).is_some_and(&is_right))
        })
    }

    /// The events of one type so far, at or below a cgroup.
    pub fn events(&self, kind: &str, cgroup: &str) -> Vec<Value> {
        let text = fs::read_to_string(format!("{}/events", self.directory)).unwrap();
        let lines =
            text.split_inclusive('\n').filter(|line| line.ends_with('\n') && line.contains(cgroup));
        let events = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
        let is_below = |event: &Value| {
            event["cgroup"].as_str().is_some_and(|path| Path::new(path).starts_with(cgroup))
        };
        events.filter(|event| event["type"] == kind && is_below(event)).collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, kind: &str, cgroup: &str) -> Value {
        wait_for(kind, || self.events(kind, cgroup).into_iter().next())
    }

    /// Waits until the engine's clock has passed `time`.
    pub fn wait_for_clock(&self, time: SystemTime) {
        wait_until("the agent's clock", || time_of(&self.status()) > time);
    }

    /// Like [`Self::events`], but complete: nothing that has happened is still on its way.
    pub fn all_events(&self, kind: &str, cgroup: &str) -> Vec<Value> {
        if kind != "config.load" {
            self.wait_for_clock(SystemTime::now() + Duration::from_secs(1));
        }
        let marker = Cgroup::new("marker");
        marker.act(&format!("read {}/marker.yaml", directory(&[("marker.yaml", "")])));
        self.wait_for_event("config.load", &marker.path);
        self.events(kind, cgroup)
    }

    /// The one event of its type that there is.
    #[track_caller]
    pub fn only_event(&self, kind: &str, cgroup: &str) -> Value {
        self.wait_for_event(kind, cgroup);
        let mut events = self.all_events(kind, cgroup);
        assert_eq!(events.len(), 1, "{events:#?}");
        events.remove(0)
    }

    pub fn dropped(&self, stage: &str, reason: &str) -> f64 {
        self.metrics().get("dropped_total", &[("stage", stage), ("reason", reason)]).unwrap()
    }

    /// A load and a kill in a new cgroup both get through.
    #[track_caller]
    pub fn assert_works(&self) {
        let cgroup = Cgroup::new("witness").limited(8);
        cgroup.die(&format!("read {}/app.yaml allocate 16", directory(&[("app.yaml", "a")])));
        for kind in ["config.load", "oom.kill"] {
            self.wait_for_event(kind, &cgroup.path);
        }
    }

    pub fn stop(&mut self) -> ExitStatus {
        self.process.signal(Signal::TERM);
        self.process.ended()
    }
}
