//! The worker that reads the settings file again, when it changes or on SIGHUP.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use model::Loss;

use crate::{
    source::config::Filter,
    worker::{Spec, Task, Work},
};

/// Reading the file is the one method that works for editors, kubelet's swaps and network file
/// systems alike.
const READ_INTERVAL: Duration = Duration::from_secs(2);

/// A change to any other key needs a restart.
const RELOADED_KEYS: [&str; 2] = ["include", "exclude"];

/// The values in a settings file, by key.
pub type Values = BTreeMap<String, Vec<String>>;

/// A file's text, or why it could not be read.
type Text = Result<String, String>;

/// The settings file. What it means depends on the command line, so `cli` implements this.
pub trait SettingsFile: Send {
    fn path(&self) -> &Path;

    fn read(&self) -> Text;

    /// Returns the file's values, and the filter that they make together with the flags.
    fn parse(&self, text: &str) -> Result<(Values, Filter)>;
}

pub struct Reloader {
    file: Box<dyn SettingsFile>,
    /// What the agent started with.
    at_start: Values,
    /// The latest values, unless the file has been bad since.
    latest: Option<Values>,
    /// What the file held at the last reading.
    last_read: Option<Text>,
    /// What it held at the last attempt to use it.
    last_tried: Option<Text>,
    read_at: Instant,
}

impl Work for Reloader {
    /// A request to read the file at once.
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
        self.check(true, task);
    }

    fn next_wake(&self) -> Option<Instant> {
        Some(self.read_at + READ_INTERVAL)
    }

    fn wake(&mut self, task: &Task<Self>) {
        self.check(false, task);
    }
}

impl Reloader {
    pub fn new(file: impl SettingsFile + 'static, at_start: Values) -> Self {
        Self {
            file: Box::new(file),
            latest: Some(at_start.clone()),
            at_start,
            last_read: None,
            last_tried: None,
            read_at: Instant::now(),
        }
    }

    fn check(&mut self, is_requested: bool, task: &Task<Self>) {
        // This worker has no second thread, so it is never told to leave a subject alone.
        let _ = task.begin(self.file.path().display());
        let text = self.file.read();
        self.read_at = Instant::now();
        // A half-written file can be valid and wrong, so a change must last for two readings.
        let is_stable = self.last_read.as_ref() == Some(&text);
        let is_untried = self.last_tried.as_ref() != Some(&text);
        self.last_read = Some(text.clone());
        if !(is_requested || (is_stable && is_untried)) {
            return;
        }
        self.last_tried = Some(text.clone());
        let before = self.latest.take();
        match text.map_err(|problem| anyhow!(problem)).and_then(|text| self.file.parse(&text)) {
            Ok((values, filter)) => {
                if is_requested || before.as_ref() != Some(&values) {
                    self.warn_if_restart_needed(&values);
                    task.answer(filter);
                }
                self.latest = Some(values);
            }
            Err(error) => {
                tracing::warn!("keeping the old filters: {error:#}");
                task.lose(Loss::SettingsRefused, 1);
            }
        }
    }

    fn warn_if_restart_needed(&self, new: &Values) {
        let keys: BTreeSet<_> =
            self.at_start.keys().chain(new.keys()).map(String::as_str).collect();
        let needs_restart =
            |key: &&str| !RELOADED_KEYS.contains(key) && self.at_start.get(*key) != new.get(*key);
        let changed: Vec<_> = keys.into_iter().filter(needs_restart).collect();
        if !changed.is_empty() {
            tracing::warn!("restart nodescope to apply the change to {}", changed.join(", "));
        }
    }
}
