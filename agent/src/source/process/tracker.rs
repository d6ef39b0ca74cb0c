//! The worker that inspects processes, and schedules those inspections.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use model::{Cap, CgroupId, Fact, FairMap, Loss, Moment};
use tokio::sync::oneshot;

use super::{
    Shared,
    events::MappingEvent,
    fleeting::{DEFERRAL, Fleeting, Miss},
    ignored::IGNORED_PROCESSES,
    inspection::{Inspection, Unfinished},
    locate::{Locator, MountView},
    mapping,
    mapping::Mapping,
    reading,
    subscriber::Binary,
    tracked,
};
use crate::{
    linux::{clock, processes},
    worker::{Spec, Task, Work, lock},
};

const REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// With tracepoints, a mapping is reported just before it is made.
const MAPPING_DELAY: Duration = Duration::from_millis(20);
/// The minimum time before an unfinished inspection is repeated.
const RETRY_DELAY: Duration = Duration::from_millis(200);
/// A report has had its inspection within this time.
const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_VISITS: Cap = Cap(32_768, Loss::MappingEventsQueueFull);

pub enum Job {
    Inspect(MappingEvent),
    /// Gets ready for a command that is about to start. `done` is dropped afterwards.
    Prepare {
        program: PathBuf,
        done: oneshot::Sender<()>,
    },
    /// Inspects every process below the cgroup directories in `roots`, but not below those that are
    /// `ignored`. Each root comes with the bit that its cgroup ids carry.
    Scan {
        roots: Vec<(PathBuf, u64)>,
        ignored: Vec<PathBuf>,
    },
}

/// A process that is to be inspected later.
struct Visit {
    event: MappingEvent,
    unfinished: Unfinished,
}

impl Visit {
    fn new(event: MappingEvent) -> Self {
        Self { event, unfinished: Unfinished::default() }
    }
}

/// The scheduled inspections, by due time and process id. A successor takes them over.
#[derive(Default)]
pub struct Visits(Mutex<FairMap<(Moment, u32), Visit>>);

impl Visits {
    pub fn cancel(&self, is_cancelled: impl Fn(CgroupId) -> bool) {
        lock(&self.0).retain(|_, visit| !is_cancelled(visit.event.cgroup));
    }
}

pub struct Tracker {
    shared: Arc<Shared>,
    /// Created on first use, on the worker's own thread, because creating it reads mount tables.
    locator: Option<Locator>,
    reviewed_at: Moment,
    /// The newest report of each process. A launcher moves a process to its cgroup between the fork and
    /// the exec, so an older report that is still waiting can have the launcher's cgroup.
    newest: HashMap<u32, (Moment, CgroupId)>,
    fleeting: Fleeting,
}

impl Work for Tracker {
    type Job = Job;
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "binaries",
        queue: 1024,
        timeout: Duration::from_secs(10),
        queue_full: Loss::MappingEventsQueueFull,
        timed_out: Some(Loss::BinaryTimedOut),
    };

    fn run(&mut self, job: Job, task: &Task<Self>) {
        match job {
            Job::Inspect(event) if event.can_wait => {
                if !event.files.is_empty() {
                    self.remember(&event);
                }
                self.schedule(event.at + self.shared.options.min_age, Visit::new(event), task);
            }
            Job::Inspect(mut event) => {
                self.remember(&event);
                // A starting program maps many libraries, and one inspection covers them all.
                let is_same =
                    |job: &Job| matches!(job, Job::Inspect(other) if other.pid == event.pid);
                for job in task.take_jobs(usize::MAX, is_same) {
                    if let Job::Inspect(other) = job {
                        self.remember(&other);
                        event.files.extend(other.files);
                    }
                }
                self.inspect(Visit::new(event), task);
            }
            Job::Prepare { program, done } => {
                self.prepare(&program, task);
                drop(done);
            }
            Job::Scan { roots, ignored } => self.scan(roots, ignored, task),
        }
    }

    fn next_wake(&self) -> Option<Instant> {
        let review = self.reviewed_at + REVIEW_INTERVAL;
        let due = match lock(&self.shared.visits.0).first_key() {
            Some((first_visit, _)) => first_visit.min(review),
            None => review,
        };
        Some(Instant::now() + (due - clock::now()))
    }

    fn wake(&mut self, task: &Task<Self>) {
        let now = clock::now();
        if now - self.reviewed_at >= REVIEW_INTERVAL {
            self.reviewed_at = now;
            self.newest.retain(|_, (at, _)| now - *at < MAX_WAIT);
            self.review(now, task);
        } else if let Some(visit) = self.take_due_visit(now) {
            task.charge(visit.event.cgroup.into());
            self.inspect(visit, task);
        }
    }

    fn successor(&self) -> Option<Self> {
        Some(Self::new(self.shared.clone()))
    }
}

impl Tracker {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            locator: None,
            reviewed_at: clock::now(),
            newest: HashMap::new(),
            fleeting: Fleeting::default(),
        }
    }

    fn remember(&mut self, event: &MappingEvent) {
        let newest = self.newest.entry(event.pid).or_insert((event.at, event.cgroup));
        *newest = (event.at, event.cgroup).max(*newest);
    }

    fn schedule(&self, due: Moment, visit: Visit, task: &Task<Self>) {
        let mut visits = lock(&self.shared.visits.0);
        visits.insert_within(
            MAX_VISITS,
            visit.event.cgroup.into(),
            (due, visit.event.pid),
            visit,
            task,
        );
    }

    fn take_due_visit(&self, now: Moment) -> Option<Visit> {
        let mut visits = lock(&self.shared.visits.0);
        let (due, pid) = visits.first_key()?;
        if due > now {
            return None;
        }
        visits.remove(&(due, pid))
    }

    /// Schedules an immediate inspection of a process that has been running for a while.
    fn revisit(&self, pid: u32, cgroup: CgroupId, task: &Task<Self>) {
        let event = MappingEvent { pid, cgroup, at: Moment(0), files: Vec::new(), can_wait: false };
        self.schedule(clock::now(), Visit::new(event), task);
    }

    fn scan(&self, roots: Vec<(PathBuf, u64)>, ignored: Vec<PathBuf>, task: &Task<Self>) {
        let members_of = |directory| processes::members(directory, 0, || _ = task.progress());
        let mut seen: HashSet<u32> =
            ignored.into_iter().flat_map(members_of).map(|(_, pid)| pid).collect();
        for (directory, bit) in roots {
            for (cgroup, pid) in processes::members(directory, bit, || _ = task.progress()) {
                task.progress();
                let is_ignored = |name: String| IGNORED_PROCESSES.contains(&name.as_str());
                if seen.insert(pid) && !processes::comm(pid).is_some_and(is_ignored) {
                    self.revisit(pid, cgroup, task);
                }
            }
        }
    }

    /// Reports the processes that have ended, and runs each subscriber's periodic work.
    fn review(&self, now: Moment, task: &Task<Self>) {
        tracked::report_exits(&self.shared.tracked, now, task);
        for subscriber in &self.shared.subscribers {
            let files = subscriber.review(&self.shared.tracked, task);
            if files.is_empty() {
                continue;
            }
            let processes = lock(&self.shared.tracked).with_any_of(&files);
            for (pid, cgroup) in processes {
                self.revisit(pid, cgroup, task);
            }
        }
    }

    fn inspect(&mut self, Visit { mut event, unfinished }: Visit, task: &Task<Self>) {
        let pid = event.pid;
        if let Some((_, cgroup)) = self.newest.get(&pid).filter(|(at, _)| *at >= event.at) {
            event.cgroup = *cgroup;
        }
        if !task.begin(format_args!("process {pid}")) {
            return;
        }
        let pidfd = processes::pidfd(pid).map(Arc::new);
        let mappings = mappings_of(&event);
        if mappings.is_empty() {
            self.count_misses(&event, Some(Miss::HasEnded));
            for index in unfinished.subscribers {
                self.shared.subscribers[index].missed(pid, task);
            }
            return;
        }

        let options = &self.shared.options;
        let locator =
            self.locator.get_or_insert_with(|| Locator::new(options.state_dir.as_deref()));
        let old_enough_at = event.at + options.min_age;
        let inspection = Inspection {
            shared: &self.shared,
            task,
            view: locator.view(pid.to_string()),
            locator,
            event: &event,
            pidfd,
            is_young: clock::now() < old_enough_at,
        };
        let unfinished = inspection.run(&mappings, &unfinished);
        self.count_misses(&event, unfinished.has_unread_binaries.then_some(Miss::TooYoung));
        if !unfinished.is_empty() {
            let due = old_enough_at.max(clock::now() + RETRY_DELAY);
            self.schedule(due, Visit { event, unfinished }, task);
        }
    }

    /// Only the first inspection after an urgent report shows whether the urgency was of use.
    fn count_misses(&mut self, event: &MappingEvent, miss: Option<Miss>) {
        let now = clock::now();
        if event.can_wait || now >= event.at + self.shared.options.min_age {
            return;
        }
        for &file in &event.files {
            let Some(miss) = miss else {
                self.fleeting.was_read(file);
                continue;
            };
            if self.fleeting.missed(file, miss, now) {
                lock(&self.shared.event_filter).defer_file(file, now + DEFERRAL);
            }
        }
    }

    fn prepare(&mut self, program: &Path, task: &Task<Self>) {
        let shared = &*self.shared;
        let view = self.locator.get_or_insert_with(|| Locator::new(None)).view("self".into());
        let open = |path: &Path| read_before_start(shared, &view, path, task);
        for subscriber in &shared.subscribers {
            subscriber.prepare(program, &open, task);
        }
    }
}

/// Reads a binary that the traced command is about to map.
fn read_before_start<'a>(
    shared: &'a Shared,
    view: &MountView,
    path: &Path,
    task: &Task<Tracker>,
) -> Option<Binary<'a>> {
    let mapping = Mapping {
        range: 0..0,
        link: path.into(),
        inode: 0,
        code_base: 0,
        path: path.canonicalize().ok()?,
    };
    let name = mapping.name();
    if !task.begin(&name) {
        return None;
    }

    let workload_file = view.open(&mapping, false).ok()?;
    let id = workload_file.id;
    let file = view.reopen_as_installed(workload_file).ok()?;
    let findings = reading::read(shared, id, &name, &file, &|| task.progress(), task)?;
    let open_file = Box::new(move || Some(file.clone()));
    Some(Binary {
        id,
        name,
        inode: 0,
        code_base: 0,
        findings,
        is_new: true,
        open_file,
        cache: &shared.cache,
    })
}

/// Lists the process's mappings. If one of the event's files is not mapped yet, this waits until
/// [`MAPPING_DELAY`] after the event, and lists them again.
fn mappings_of(event: &MappingEvent) -> Vec<Mapping> {
    let mappings = mapping::of(event.pid);
    let delay = (event.at + MAPPING_DELAY) - clock::now();
    if mappings.is_empty() || delay.is_zero() {
        return mappings;
    }

    let is_mapped = |inode| mappings.iter().any(|mapping| mapping.inode as u32 == inode as u32);
    if event.files.iter().all(|key| is_mapped(key.inode)) {
        return mappings;
    }
    thread::sleep(delay);
    mapping::of(event.pid)
}
