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

/// How often the file is read. Polling is the only way to detect changes that works with editors,
/// with kubelet's symlink swaps and on network file systems.
const READ_INTERVAL: Duration = Duration::from_secs(2);

/// The keys that take effect without a restart.
const RELOADED_KEYS: [&str; 2] = ["include", "exclude"];

/// The values in a settings file, by key.
pub type Values = BTreeMap<String, Vec<String>>;

/// A file's text, or why it could not be read.
type Text = Result<String, String>;

/// The settings file. Flags override its values, so the `cli` module implements this trait.
pub trait SettingsFile: Send {
    fn path(&self) -> &Path;

    fn read(&self) -> Text;

    /// Returns the file's values, and the filter that results from those values and the flags.
    fn parse(&self, text: &str) -> Result<(Values, Filter)>;
}

/// Answers with a new filter each time the settings change.
pub struct Reloader {
    file: Box<dyn SettingsFile>,
    /// The values that the agent started with.
    at_start: Values,
    /// The values from the last attempt to use the file, or `None` if that attempt failed.
    latest: Option<Values>,
    /// The file's text when it was last read.
    last_read: Option<Text>,
    /// The file's text at the last attempt to use it.
    last_tried: Option<Text>,
    read_at: Instant,
}

/// The reason for reading the file.
#[derive(Clone, Copy, PartialEq)]
enum Trigger {
    Signal,
    Timer,
}

impl Work for Reloader {
    /// A request to read the file at once.
    type Job = ();
    type Answer = Filter;

    const SPEC: Spec = Spec {
        name: "settings",
        queue: 16,
        timeout: Duration::from_mins(1),
        queue_full: Loss::SettingsRefused,
        timed_out: None,
    };

    fn run(&mut self, (): (), task: &Task<Self>) {
        // One read satisfies all the requests in the queue.
        task.take_jobs(usize::MAX, |()| true);
        self.check(Trigger::Signal, task);
    }

    fn next_wake(&self) -> Option<Instant> {
        Some(self.read_at + READ_INTERVAL)
    }

    fn wake(&mut self, task: &Task<Self>) {
        self.check(Trigger::Timer, task);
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

    /// Reads the file, and reloads it if it has changed or if SIGHUP has requested that.
    fn check(&mut self, trigger: Trigger, task: &Task<Self>) {
        // `begin` refuses a file only if another thread of this worker is stuck on it, and this
        // worker never has a second thread.
        let _ = task.begin(self.file.path().display());
        let text = self.file.read();
        self.read_at = Instant::now();

        // A half-written file can be valid but wrong, so two reads in a row must agree.
        let is_stable = self.last_read.as_ref() == Some(&text);
        let is_untried = self.last_tried.as_ref() != Some(&text);
        self.last_read = Some(text.clone());
        if trigger == Trigger::Signal || (is_stable && is_untried) {
            self.last_tried = Some(text.clone());
            self.reload(text, trigger, task);
        }
    }

    fn reload(&mut self, text: Text, trigger: Trigger, task: &Task<Self>) {
        let parsed = match text {
            Ok(text) => self.file.parse(&text),
            Err(problem) => Err(anyhow!(problem)),
        };
        match parsed {
            Ok((values, filter)) => {
                let has_changed = self.latest.as_ref() != Some(&values);
                if trigger == Trigger::Signal || has_changed {
                    self.warn_if_restart_needed(&values);
                    task.answer(filter);
                }
                self.latest = Some(values);
            }
            Err(error) => {
                tracing::warn!("keeping the old filters: {error:#}");
                task.lose(Loss::SettingsRefused, 1);
                self.latest = None;
            }
        }
    }

    fn warn_if_restart_needed(&self, new: &Values) {
        let keys: BTreeSet<_> =
            self.at_start.keys().chain(new.keys()).map(String::as_str).collect();
        let changed: Vec<_> = keys
            .into_iter()
            .filter(|key| !RELOADED_KEYS.contains(key))
            .filter(|key| self.at_start.get(*key) != new.get(*key))
            .collect();
        if !changed.is_empty() {
            tracing::warn!("restart nodescope to apply the change to {}", changed.join(", "));
        }
    }
}
