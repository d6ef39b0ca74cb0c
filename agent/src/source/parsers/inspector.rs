//! The worker that reads binaries and attaches probes, and when it looks at which process.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use model::{CgroupId, Fact, FairMap, Holder, Loss, Moment};
use tokio::sync::oneshot;

use super::{
    Shared, Sighting,
    inspection::{Inspection, read},
    locate::Locator,
    mapping,
    mapping::Mapping,
    placing,
    placing::Target,
    users,
};
use crate::{
    source::{clock, kernel::IGNORED_PROCESSES, processes},
    worker::{Spec, Task, Work, lock},
};

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// With tracepoints a mapping is announced just before it is made.
const MAPPING_DELAY: Duration = Duration::from_millis(20);
/// The least time before a process that could not be probed yet is looked at again.
const RETRY_DELAY: Duration = Duration::from_millis(200);
const MAX_VISITS: usize = 32_768;
/// Where a command that `trace` runs may find libyaml.
const LIBYAML: [&str; 4] = [
    "/usr/lib/x86_64-linux-gnu/libyaml-0.so.2",
    "/usr/lib/aarch64-linux-gnu/libyaml-0.so.2",
    "/usr/lib64/libyaml-0.so.2",
    "/usr/lib/libyaml-0.so.2",
];

pub enum Job {
    Inspect(Sighting),
    /// Probe a command's files before it starts. The sender is dropped when that is done.
    Prepare {
        program: PathBuf,
        is_interpreter: bool,
        done: oneshot::Sender<()>,
    },
    /// Look at every watched process.
    Scan,
}

/// The processes to look at later, by when and by id.
pub type Visits = FairMap<(Moment, u32), Visit>;

pub struct Visit {
    sighting: Sighting,
    /// Whether it is known to have a parser, so that its loads until then count as missed.
    awaits_probes: bool,
}

pub struct Inspector {
    shared: Arc<Shared>,
    /// Made on the worker's own thread, since that reads mount tables.
    locator: Option<Locator>,
    reviewed: Moment,
}

impl Work for Inspector {
    type Job = Job;
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "binaries",
        queue: 1024,
        timeout: Duration::from_secs(10),
        queue_full: Loss::SightingsQueueFull,
        timed_out: Some(Loss::BinaryTimedOut),
    };

    fn run(&mut self, job: Job, task: &Task<Self>) {
        match job {
            // Most children exec or exit long before this.
            Job::Inspect(fork) if fork.keys.is_empty() => {
                let due = fork.at + self.shared.options.min_age;
                self.schedule(due, Visit { sighting: fork, awaits_probes: false }, task);
            }
            Job::Inspect(mut sighting) => {
                // A starting program maps many libraries, and one look covers them all.
                let is_same =
                    |job: &Job| matches!(job, Job::Inspect(other) if other.pid == sighting.pid);
                for job in task.take_jobs(usize::MAX, is_same) {
                    if let Job::Inspect(other) = job {
                        sighting.keys.extend(other.keys);
                    }
                }
                self.inspect(Visit { sighting, awaits_probes: false }, task);
            }
            Job::Prepare { program, is_interpreter, done } => {
                self.prepare(&program, is_interpreter, task);
                drop(done);
            }
            Job::Scan => self.scan(task),
        }
    }

    fn next_wake(&self) -> Option<Instant> {
        let review = self.reviewed + REVIEW_INTERVAL;
        let visit = lock(&self.shared.visits).first_key().map(|(due, _)| due);
        let due = visit.map_or(review, |visit| visit.min(review));
        Some(Instant::now() + (due - clock::now()))
    }

    fn wake(&mut self, task: &Task<Self>) {
        let now = clock::now();
        if now - self.reviewed >= REVIEW_INTERVAL {
            self.reviewed = now;
            return self.review(now, task);
        }
        let mut visits = lock(&self.shared.visits);
        let first = visits.first_key().filter(|(due, _)| *due <= now);
        let visit = first.and_then(|key| visits.remove(&key));
        drop(visits);
        if let Some(visit) = visit {
            task.charge(visit.sighting.cgroup.into());
            self.inspect(visit, task);
        }
    }

    fn successor(&self) -> Option<Self> {
        Some(Self::new(self.shared.clone()))
    }
}

impl Inspector {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, locator: None, reviewed: clock::now() }
    }

    fn schedule(&self, due: Moment, visit: Visit, task: &Task<Self>) {
        let mut visits = lock(&self.shared.visits);
        visits.insert(visit.sighting.cgroup.into(), (due, visit.sighting.pid), visit);
        if visits.evict_beyond(MAX_VISITS).is_some() {
            task.lose(Loss::SightingsQueueFull, 1);
        }
    }

    /// For a process that has been running for a while.
    fn revisit(&self, pid: u32, cgroup: CgroupId, task: &Task<Self>) {
        let sighting = Sighting { pid, cgroup, at: Moment(0), keys: Vec::new() };
        self.schedule(clock::now(), Visit { sighting, awaits_probes: false }, task);
    }

    fn scan(&self, task: &Task<Self>) {
        let mut seen = HashSet::new();
        for (folder, bit) in &self.shared.options.roots {
            for (cgroup, pid) in processes::members(folder.clone(), *bit, || _ = task.progress()) {
                task.progress();
                let is_plumbing = |name: String| IGNORED_PROCESSES.contains(&name.as_str());
                if seen.insert(pid) && !processes::comm(pid).is_some_and(is_plumbing) {
                    self.revisit(pid, cgroup, task);
                }
            }
        }
    }

    fn review(&self, now: Moment, task: &Task<Self>) {
        users::review(&self.shared, now, task);
        let in_use = lock(&self.shared.users).files();
        let mut attachments = lock(&self.shared.attachments);
        attachments.mark_used(&in_use, now);
        let files = attachments.take_files_to_revisit(now);
        drop(attachments);
        if !files.is_empty() {
            let users = lock(&self.shared.users).of_any(&files);
            users.into_iter().for_each(|(pid, cgroup)| self.revisit(pid, cgroup, task));
        }
    }

    fn inspect(&mut self, visit: Visit, task: &Task<Self>) {
        let Visit { sighting, awaits_probes } = visit;
        let pid = sighting.pid;
        if !task.begin(format_args!("process {pid}")) {
            return;
        }
        let pidfd = processes::pidfd(pid).map(Arc::new);
        let mappings = mappings_of(&sighting);
        if mappings.is_empty() {
            if awaits_probes {
                task.answer(Fact::Probed { pid, since: clock::now() });
            }
            return;
        }
        let options = &self.shared.options;
        let locator =
            self.locator.get_or_insert_with(|| Locator::new(options.state_dir.as_deref()));
        let old_enough_at = sighting.at + options.min_age;
        let inspection = Inspection {
            shared: &self.shared,
            task,
            view: locator.view(pid.to_string()),
            locator,
            sighting: &sighting,
            pidfd,
            is_young: clock::now() < old_enough_at,
        };
        if let Some(awaits_probes) = inspection.run(&mappings, awaits_probes) {
            let due = old_enough_at.max(clock::now() + RETRY_DELAY);
            self.schedule(due, Visit { sighting, awaits_probes }, task);
        }
    }

    fn prepare(&mut self, program: &Path, is_interpreter: bool, task: &Task<Self>) {
        let locator = self.locator.get_or_insert_with(|| Locator::new(None));
        let view = locator.view("self".into());
        let prepare = |path: &Path, for_ruby| {
            let mapping = Mapping { link: path.into(), inode: 0, path: path.canonicalize().ok()? };
            let name = mapping.name();
            if !task.begin(&name) {
                return None;
            }
            let touched = view.touch(&mapping, false).ok()?;
            let id = touched.id;
            let file = view.secure_as_installed(touched).ok()?;
            let binary = read(&self.shared, id, &name, &file, &|| task.progress(), task)??;
            let holder = Holder::NODE;
            let target =
                Target { id, name: &name, binary: &binary, for_ruby, holder, process: None };
            placing::place(&self.shared, &target, || Some(file), task);
            Some(binary)
        };
        let needs_libyaml = prepare(program, false).is_some_and(|binary| binary.needs_libyaml);
        if needs_libyaml || is_interpreter {
            let real_name = program.canonicalize().unwrap_or_default();
            for library in LIBYAML {
                prepare(Path::new(library), real_name.to_string_lossy().contains("ruby"));
            }
        }
    }
}

fn mappings_of(sighting: &Sighting) -> Vec<Mapping> {
    let mappings = mapping::of(sighting.pid);
    let is_missing = |inode| mappings.iter().all(|mapping| mapping.inode as u32 != inode as u32);
    let delay = (sighting.at + MAPPING_DELAY) - clock::now();
    if mappings.is_empty()
        || delay.is_zero()
        || !sighting.keys.iter().any(|key| is_missing(key.inode))
    {
        return mappings;
    }
    thread::sleep(delay);
    mapping::of(sighting.pid)
}
