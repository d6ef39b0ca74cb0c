//! The thread that reads binaries, attaches probes, and follows the processes that use them.

use std::{
    collections::{HashMap, HashSet},
    sync::mpsc::{Receiver, RecvTimeoutError, Sender},
    time::Duration,
};

use super::{
    Options, Sighting, go_process,
    mapped::{self, FileId, Mapped},
    probed::Probed,
};
use crate::{
    model::{CgroupId, Fact, Moment},
    source::{
        clock,
        kernel::{DullBinaries, IGNORED_PROCESSES},
        processes,
    },
};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// A Go process is described once it has lived this long, since few that end sooner need advice.
const SETTLED: Duration = Duration::from_secs(2);
/// Telling a process from a zombie, or from a later one with its id, takes a dear read.
const IDENTIFY_EVERY: Duration = Duration::from_secs(60);
const MAX_USERS: usize = 8192;
/// Where a command that `trace` runs may find libyaml.
const LIBYAML: [&str; 4] = [
    "/usr/lib/x86_64-linux-gnu/libyaml-0.so.2",
    "/usr/lib/aarch64-linux-gnu/libyaml-0.so.2",
    "/usr/lib64/libyaml-0.so.2",
    "/usr/lib/libyaml-0.so.2",
];

pub enum Job {
    Process(Sighting, Vec<Mapped>),
    /// Probe a command's files before it starts.
    Prepare {
        program: Mapped,
        is_interpreter: bool,
        done: tokio::sync::oneshot::Sender<()>,
    },
    /// Look at every watched process.
    Scan,
    /// A probed file has been written to.
    Overwritten,
    Stop(Sender<()>),
}

/// A process that has mapped something of interest.
struct User {
    cgroup: CgroupId,
    /// Tells it from a later process with its id.
    start_time: u64,
    binaries: HashSet<FileId>,
    /// When it is to be described as a Go process.
    describe_at: Option<Moment>,
}

pub struct Worker {
    options: Options,
    probed: Probed,
    dull: DullBinaries,
    users: HashMap<u32, User>,
    identified: Moment,
    facts: Sender<Fact>,
}

impl Worker {
    pub fn new(options: Options, probed: Probed, dull: DullBinaries, facts: Sender<Fact>) -> Self {
        Self { options, probed, dull, users: HashMap::new(), identified: Moment(0), facts }
    }

    pub fn run(mut self, jobs: &Receiver<Job>) {
        let mut checked = clock::now();
        loop {
            let job = jobs.recv_timeout((checked + CHECK_EVERY) - clock::now());
            self.probed.drop_overwritten();
            match job {
                Ok(Job::Process(sighting, files)) => self.take_in(&sighting, &files),
                Ok(Job::Prepare { program, is_interpreter, done }) => {
                    self.prepare(&program, is_interpreter);
                    let _ = done.send(());
                }
                Ok(Job::Scan) => self.scan(),
                Ok(Job::Stop(_done)) => return self.probed.forget(|_, _| true),
                Err(RecvTimeoutError::Disconnected) => return,
                Ok(Job::Overwritten) | Err(RecvTimeoutError::Timeout) => {}
            }
            let now = clock::now();
            if now - checked >= CHECK_EVERY {
                self.probed
                    .shed(now - checked, self.options.max_rate, self.options.keep)
                    .into_iter()
                    .for_each(|fact| self.tell(fact));
                self.review(now);
                checked = now;
            }
        }
    }

    fn tell(&self, fact: Fact) {
        let _ = self.facts.send(fact);
    }

    fn take_in(&mut self, sighting: &Sighting, files: &[Mapped]) {
        let wanted: Vec<_> = files.iter().filter(|file| self.probed.learn(file)).collect();
        for key in &sighting.keys {
            if files
                .iter()
                .any(|file| file.identity.inode == key.inode && self.probed.is_dull(file.identity))
            {
                self.dull.insert(*key);
            }
        }
        let for_ruby =
            wanted.iter().any(|file| self.probed.binaries[&file.identity].is_ruby_binding);
        let (now, start_time) = (clock::now(), processes::start_time(sighting.pid).unwrap_or(0));
        let is_known = |user: &User| user.start_time == start_time;
        let mut user = self.users.remove(&sighting.pid).filter(is_known).unwrap_or_else(|| User {
            cgroup: sighting.cgroup,
            start_time,
            binaries: HashSet::new(),
            describe_at: None,
        });
        // What it had mapped before an exec is gone.
        let before = std::mem::replace(
            &mut user.binaries,
            wanted.iter().map(|file| file.identity).collect(),
        );
        for file in wanted {
            self.probed.attach(file, for_ruby, self.options.keep);
            let Some(known) = self.probed.binaries.get_mut(&file.identity) else { continue };
            known.last_used = now;
            if !before.contains(&file.identity) {
                user.describe_at = user.describe_at.or(known.go.as_ref().map(|_| now + SETTLED));
                if let Some(since) = known.attached_at.filter(|since| *since > sighting.at) {
                    self.tell(Fact::Probed { pid: sighting.pid, since });
                }
            }
        }
        if !user.binaries.is_empty() && self.users.len() < MAX_USERS {
            self.users.insert(sighting.pid, user);
        }
    }

    fn prepare(&mut self, program: &Mapped, is_interpreter: bool) {
        let needs_libyaml =
            self.probed.learn(program) && self.probed.binaries[&program.identity].needs_libyaml;
        self.probed.attach(program, false, self.options.keep);
        for library in LIBYAML
            .iter()
            .filter(|_| needs_libyaml || is_interpreter)
            .filter_map(|path| Mapped::at(path.as_ref()))
        {
            self.probed.learn(&library);
            self.probed.attach(&library, program.name().contains("ruby"), self.options.keep);
        }
    }

    fn scan(&mut self) {
        let mut seen = HashSet::new();
        for (cgroup, pid) in self
            .options
            .roots
            .clone()
            .into_iter()
            .flat_map(|(folder, bit)| processes::members(folder, bit))
        {
            let is_plumbing = || {
                processes::comm(pid).is_some_and(|name| IGNORED_PROCESSES.contains(&name.as_str()))
            };
            if seen.insert(pid) && !is_plumbing() {
                self.revisit(pid, cgroup);
            }
        }
    }

    fn revisit(&mut self, pid: u32, cgroup: CgroupId) {
        self.take_in(
            &Sighting { pid, cgroup, at: clock::now(), keys: Vec::new() },
            &mapped::by(pid),
        );
    }

    fn review(&mut self, now: Moment) {
        let is_thorough = now - self.identified >= IDENTIFY_EVERY;
        if is_thorough {
            self.identified = now;
        }
        let has_gone = |pid: &u32, user: &mut User| match is_thorough || user.describe_at.is_some()
        {
            true => processes::start_time(*pid) != Some(user.start_time),
            false => !processes::exists(*pid),
        };
        for (pid, _) in self.users.extract_if(has_gone) {
            let _ = self.facts.send(Fact::ProcessGone(pid));
        }
        let mut to_revisit = HashMap::new();
        for (&pid, user) in &mut self.users {
            let is_due = user.describe_at.take_if(|at| *at <= now).is_some();
            for identity in &user.binaries {
                let Some(known) = self.probed.binaries.get_mut(identity) else { continue };
                known.last_used = now;
                if known.has_rested() {
                    to_revisit.insert(*identity, (pid, user.cgroup));
                }
                if let Some(process) = known
                    .go
                    .as_ref()
                    .filter(|_| is_due)
                    .and_then(|go| go_process::describe(pid, user.cgroup, go))
                {
                    let _ = self.facts.send(Fact::GoProcess(process.into()));
                }
            }
        }
        to_revisit.into_values().for_each(|(pid, cgroup)| self.revisit(pid, cgroup));

        // A forked child maps nothing anew, so a binary may be in use by processes never seen.
        // One scan serves every binary that is half-way to expiring.
        let keep = self.options.keep;
        if !self.options.roots.is_empty()
            && self.probed.binaries.values().any(|known| now - known.last_used > keep)
        {
            self.scan();
            self.probed.forget(|_, known| now - known.last_used > keep / 2);
        }
    }
}
