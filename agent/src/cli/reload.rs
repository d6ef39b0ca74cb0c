//! The worker that reads the settings file again, when it changes or on SIGHUP.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use model::Loss;

use super::{
    Command, settings,
    settings::{Problem, Settings},
};
use crate::{
    source::kernel::Filter,
    worker::{Spec, Task, Work},
};

/// Reading it is the one way that holds for editors, kubelet's swaps and network file systems.
const LOOK_EVERY: Duration = Duration::from_secs(2);

const RELOADED: [&str; 2] = ["include", "exclude"];

type Text = Result<String, Problem>;

pub struct Reloader {
    path: PathBuf,
    /// What the agent started with.
    running: Settings,
    /// The latest settings, unless the file has been bad since.
    latest: Option<Settings>,
    /// What the file held at the last look, and at the last attempt to use it.
    seen: Option<Text>,
    tried: Option<Text>,
    looked: Instant,
}

impl Work for Reloader {
    /// A request to read it at once.
    type Job = ();
    type Answer = Filter;

    const SPEC: Spec = Spec {
        name: "settings",
        queue: 16,
        timeout: Duration::from_secs(60),
        queue_full: Loss::SettingsRefused,
        timed_out: None,
    };

    fn run(&mut self, (): (), task: &Task<Self>) {
        task.take_jobs(usize::MAX, |()| true);
        self.look(true, task);
    }

    fn next_wake(&self) -> Option<Instant> {
        Some(self.looked + LOOK_EVERY)
    }

    fn wake(&mut self, task: &Task<Self>) {
        self.look(false, task);
    }
}

impl Reloader {
    pub fn new(path: PathBuf, running: Settings) -> Self {
        let latest = Some(running.clone());
        Self { path, running, latest, seen: None, tried: None, looked: Instant::now() }
    }

    fn look(&mut self, is_asked: bool, task: &Task<Self>) {
        // This worker has no second thread, so it is never told to leave a subject alone.
        let _ = task.begin(self.path.display());
        let text = settings::read(&self.path);
        self.looked = Instant::now();
        // A file in mid-write can be valid and wrong, so a change must stand for two looks.
        let has_settled = self.seen.replace(text.clone()).as_ref() == Some(&text);
        if !(is_asked || (has_settled && self.tried != self.seen)) {
            return;
        }
        self.tried.clone_from(&self.seen);
        let before = self.latest.take();
        match load(&self.path, text) {
            Ok((new, filter)) => {
                if is_asked || before.as_ref() != Some(&new) {
                    warn_of_the_rest(&self.running, &new);
                    task.answer(filter);
                }
                self.latest = Some(new);
            }
            Err(error) => {
                tracing::warn!("keeping the old filters: {error:#}");
                task.lose(Loss::SettingsRefused, 1);
            }
        }
    }
}

fn load(path: &Path, text: Text) -> Result<(Settings, Filter)> {
    let settings =
        text.and_then(|text| Settings::parse(&text)).map_err(|problem| problem.in_file(path))?;
    let Command::Run(args) = settings.cli()?.command else {
        unreachable!("only the daemon reloads")
    };
    Ok((settings, args.probing.filter()?))
}

fn warn_of_the_rest(running: &Settings, new: &Settings) {
    let keys: Vec<_> = running.changes(new).filter(|key| !RELOADED.contains(key)).collect();
    if !keys.is_empty() {
        tracing::warn!("restart nodescope to apply the change to {}", keys.join(", "));
    }
}
