//! The worker that fetches a heap profile when there is a warning for a workload that has opted in.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};
use model::{Bytes, CgroupId, Fact, Holder, Loss, Printable, TraceId, event::HeapProfile};

use super::{heap, profiles::Profiles};
use crate::{
    linux::processes,
    worker::{Spec, Task, Work, Worker, Workers},
};

const PRUNE_INTERVAL: Duration = Duration::from_hours(1);

/// A workload's opt-in to heap profiles, written as `CGROUP=PORT`. The cgroup may be a glob.
#[derive(Clone, Debug)]
pub struct OptIn {
    cgroups: GlobMatcher,
    port: u16,
}

impl FromStr for OptIn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected a cgroup's path or a glob, and a port, as in /system.slice/app.service=6060";

        let (cgroups, port) = text.rsplit_once('=').ok_or(EXPECTED)?;
        let port: u16 = port.parse().map_err(|_| EXPECTED)?;
        if port == 0 || !cgroups.starts_with(['/', '*']) {
            return Err(EXPECTED);
        }
        let cgroups = GlobBuilder::new(cgroups)
            .literal_separator(true)
            .build()
            .map_err(|_| EXPECTED)?
            .compile_matcher();
        Ok(Self { cgroups, port })
    }
}

pub struct ProfileRequest {
    pub holder: Holder,
    pub cgroup: CgroupId,
    /// The cgroup's directory.
    pub directory: PathBuf,
    pub port: u16,
    pub trace_id: TraceId,
}

pub struct Profiler {
    opt_ins: Vec<OptIn>,
    worker: Worker<Fetcher>,
}

impl Profiler {
    pub fn start(opt_ins: Vec<OptIn>, profiles: Profiles, workers: &Workers) -> Self {
        Self { opt_ins, worker: workers.start(Fetcher { profiles, prune_at: Instant::now() }) }
    }

    /// Returns the port that a flag gives for the cgroup at `path`.
    pub fn port(&self, path: &Path) -> Option<u16> {
        let opt_in = self.opt_ins.iter().find(|opt_in| opt_in.cgroups.is_match(path))?;
        Some(opt_in.port)
    }

    pub fn submit(&self, request: ProfileRequest) {
        self.worker.submit(request.holder, request);
    }

    pub fn facts(&self) -> Vec<Fact> {
        self.worker.answers()
    }
}

#[derive(Clone)]
struct Fetcher {
    profiles: Profiles,
    prune_at: Instant,
}

impl Work for Fetcher {
    type Job = ProfileRequest;
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "profiles",
        queue: 4,
        // A download has a shorter deadline of its own.
        timeout: Duration::from_secs(30),
        queue_full: Loss::ProfileFailed,
        timed_out: Some(Loss::ProfileFailed),
    };

    fn run(&mut self, request: ProfileRequest, task: &Task<Self>) {
        let directory = request.directory.to_string_lossy();
        if !task.begin(format_args!("a heap profile of {directory}")) {
            return;
        }
        match self.fetch(&request, task) {
            Ok(profile) => {
                task.answer(Fact::HeapProfile(request.cgroup, request.trace_id, profile));
            }
            Err(error) => {
                tracing::warn!("no heap profile for {}: {error:#}", Printable(&directory));
                task.lose(Loss::ProfileFailed, 1);
            }
        }
        self.prune_at = Instant::now();
    }

    fn next_wake(&self) -> Option<Instant> {
        Some(self.prune_at)
    }

    fn wake(&mut self, task: &Task<Self>) {
        self.prune_at = Instant::now() + PRUNE_INTERVAL;
        if task.begin("the state directory") {
            task.lose(Loss::ProfileEvicted, self.profiles.prune());
        }
    }

    fn successor(&self) -> Option<Self> {
        Some(self.clone())
    }
}

impl Fetcher {
    fn fetch(&self, request: &ProfileRequest, task: &Task<Self>) -> Result<HeapProfile> {
        let largest = processes::largest(request.directory.clone(), || _ = task.progress());
        let pid =
            largest.first().and_then(|process| process.pid).context("the cgroup has no process")?;
        let profile = heap::fetch(pid, request.port)?;
        let path = self
            .profiles
            .save(request.holder, request.trace_id, &profile)
            .context("cannot save the profile in the state directory")?;
        Ok(HeapProfile { path: path.display().to_string(), bytes: Bytes(profile.len() as u64) })
    }
}
