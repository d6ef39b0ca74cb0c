//! A simulated node for tests, which feeds facts to an engine and collects the effects.

use std::{collections::BTreeMap, time::Duration};

use model::{
    event::{Body, Death},
    observation::*,
    *,
};

use super::Engine;

pub fn mib(count: u64) -> Bytes {
    Bytes::mib(count)
}

pub struct Node {
    pub events: Vec<Event>,
    pub requests: Vec<Request>,
    pub losses: Vec<Loss>,
    pub now: Moment,
    pub engine: Engine,
    ids: BTreeMap<String, CgroupId>,
    made: u64,
}

impl Node {
    pub fn new() -> Self {
        let mut node = Self {
            events: Vec::new(),
            requests: Vec::new(),
            losses: Vec::new(),
            now: Moment(1_000_000_000),
            engine: Engine::default(),
            ids: BTreeMap::new(),
            made: 0,
        };
        let rate = Rate { per_second: 10.try_into().unwrap(), burst: 100.try_into().unwrap() };
        node.see(Fact::Started(Policy {
            load_rate: Some(rate),
            stale_after: Some(Duration::from_mins(2)),
            storm: Some(StormRule {
                per_second: 3.try_into().unwrap(),
                lasting: Duration::from_secs(5),
            }),
            ..Policy::default()
        }));
        node
    }

    /// Replaces the engine by one that has only its checkpoint, as an upgrade does.
    pub fn restart(&mut self, downtime: f64) {
        let mut entries = self.engine.checkpoint();
        entries.extend(self.engine.histories().into_iter().chain(self.engine.counters()));
        let stored = serde_json::to_string(&entries).unwrap();
        self.engine = Engine::default();
        self.now = self.now + Duration::from_secs_f64(downtime);
        for (path, id) in self.ids.clone() {
            self.find(&path, id);
        }
        for entry in serde_json::from_str::<Vec<_>>(&stored).unwrap() {
            self.see(Fact::Restored(entry));
        }
    }

    pub fn with_parsers() -> Self {
        let mut node = Self::new();
        node.see(Fact::Started(Policy { awaits_parses: true, ..Policy::default() }));
        node
    }

    pub fn see(&mut self, fact: Fact) {
        let effects = self.engine.observe(Observation(self.now, fact));
        self.events.extend(effects.events);
        self.requests.extend(effects.requests);
        self.losses.extend(effects.losses);
    }

    pub fn wait(&mut self, seconds: f64) {
        self.now = self.now + Duration::from_secs_f64(seconds);
        self.see(Fact::Tick);
    }

    pub fn id(&self, path: &str) -> CgroupId {
        self.ids[path]
    }

    pub fn make(&mut self, path: &str) {
        self.made += 1;
        self.find(path, CgroupId(self.made));
    }

    fn find(&mut self, path: &str, id: CgroupId) {
        let parent = path.rsplit_once('/').and_then(|(parent, _)| self.ids.get(parent).copied());
        self.ids.insert(path.into(), id);
        self.see(Fact::CgroupFound(CgroupFound { id, parent, path: path.into(), watched: true }));
    }

    pub fn remove(&mut self, path: &str) {
        self.see(Fact::CgroupRemoved(self.id(path)));
    }

    pub fn sample(&mut self, path: &str, fill: impl FnOnce(&mut MemorySample)) {
        let mut sample = MemorySample::default();
        fill(&mut sample);
        self.see(Fact::Memory(self.id(path), sample.into()));
    }

    pub fn process(&self, path: &str, pid: u32) -> Process {
        Process {
            pid: Some(pid),
            thread: pid,
            comm: "app".into(),
            executable: None,
            cgroup: Some(self.id(path)),
        }
    }

    pub fn load(&mut self, path: &str, change: impl FnOnce(&mut Load)) {
        let mut load = Load {
            process: self.process(path, 7),
            process_started: None,
            path: "/etc/app.yaml".into(),
            path_cut: false,
            source: None,
            started: Moment(self.now.0 - 3000),
            opened: Moment(self.now.0 - 2000),
            ended: self.now,
            ending: Ending::Finished,
            errno: None,
            position: Bytes(100),
            size: Bytes(100),
            misses: 0,
            missed: Vec::new(),
            identity: None,
            torn: false,
            nth: None,
        };
        change(&mut load);
        self.see(Fact::Load(load.into()));
    }

    pub fn decision(&self, limit: Option<&str>) -> Decision {
        Decision { time: self.now, limit_cgroup: limit.map(|path| self.id(path)) }
    }

    /// Kills a process at its own cgroup's limit of 100 MiB, unless `change` says otherwise.
    pub fn kill(&mut self, path: &str, pid: u32, change: impl FnOnce(&mut Kill)) {
        let lineage = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        let chain = lineage.filter_map(|path| self.ids.get(path));
        let mut kill = Kill {
            time: self.now,
            victim: self.process(path, pid),
            resident: Resident { anon: mib(99), ..Resident::default() },
            trigger: self.process(path, 1),
            decision: Some(self.decision(Some(path))),
            chain: chain
                .map(|&id| Memcg {
                    id,
                    max: Some(mib(100)),
                    room: Some(Bytes(0)),
                    oom_group: false,
                })
                .collect(),
            victim_sample: None,
            trigger_sample: None,
        };
        change(&mut kill);
        self.see(Fact::Kill(kill.into()));
    }

    pub fn kills(&self) -> Vec<Death> {
        let kills = self.events.iter().filter_map(|event| match &event.body {
            Body::OomKill(kill) => Some((**kill).clone()),
            _ => None,
        });
        kills.collect()
    }

    /// The files and readers in the latest `Reconcile` request.
    pub fn followed(&self) -> &Followed {
        let followed = self.requests.iter().rev().find_map(|request| match request {
            Request::Reconcile(followed) => Some(followed),
            _ => None,
        });
        followed.unwrap()
    }

    pub fn lost(&self, loss: Loss) -> usize {
        self.losses.iter().filter(|lost| **lost == loss).count()
    }

    /// Counts the events of one type in one cgroup.
    pub fn count(&self, kind: &str, path: &str) -> usize {
        let is_match =
            |event: &&Event| event.body.name() == kind && event.cgroup.as_deref() == Some(path);
        self.events.iter().filter(is_match).count()
    }

    pub fn snapshot(&self) -> Snapshot {
        self.engine.snapshot(model::Depth::Full)
    }

    /// The workloads that get series.
    pub fn shown(&self) -> Vec<String> {
        self.snapshot().workloads.iter().map(|shown| shown.workload.cgroup.clone()).collect()
    }

    pub fn workload(&self, path: &str) -> WorkloadSnapshot {
        self.snapshot().workloads.into_iter().find(|shown| shown.workload.cgroup == path).unwrap()
    }
}
