//! One cgroup's sampling state: what is cached, and when the next reading is due.

use std::{io, time::Duration};

use inotify::WatchDescriptor;
use model::{Bytes, CgroupId, CpuSample, MemorySample, Moment, Pace};

use super::{
    band::Band,
    controller::Limits,
    cpu::CpuFiles,
    files::{Directory, Files, UsageFile},
    turnover::{Turnover, is_full},
};

/// How often a cgroup's usage is checked between samples.
const VISIT_INTERVAL: Duration = Duration::from_secs(1);
/// How often the usage is checked once it has stayed the same for [`SMALL_CHANGE_DELAY`].
const IDLE_VISIT_INTERVAL: Duration = Duration::from_secs(2);
/// How often the usage is checked at [`Pace::Dormant`], when the file has to be opened each time.
const DORMANT_VISIT_INTERVAL: Duration = Duration::from_secs(20);
/// How often the usage is checked at [`Pace::Urgent`].
const URGENT_VISIT_INTERVAL: Duration = Duration::from_millis(200);

/// A usage outside the [`Band`] causes a sample at once, but another change only this long after the
/// last sample.
const SMALL_CHANGE_DELAY: Duration = Duration::from_secs(20);

/// The longest time between samples at [`Pace::Urgent`].
const URGENT_INTERVAL: Duration = Duration::from_secs(1);
/// The longest time between samples at [`Pace::Close`].
const CLOSE_INTERVAL: Duration = Duration::from_secs(15);
/// Plain reclaim causes some pressure too. This is 1%, in the unit of [`model::Pressure`].
const MAX_CALM_PRESSURE: u32 = 100;
/// The longest time between samples after the usage has left its band, after an error, and under
/// pressure.
const UNSETTLED_INTERVAL: Duration = Duration::from_secs(5);
/// The longest time between samples when a write to a limit would not be noticed.
const UNWATCHED_INTERVAL: Duration = Duration::from_mins(1);
/// The longest time between samples when nothing changes.
const IDLE_INTERVAL: Duration = Duration::from_mins(5);
/// The intervals after a new cgroup's first samples, from last to first. They are short because a
/// runtime starts a program just after it creates the program's cgroup.
const STARTUP_INTERVALS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_millis(400), Duration::from_millis(200)];

/// How often a cgroup's CPU throttling is read.
const CPU_INTERVAL: Duration = Duration::from_secs(15);
/// How often the throttling is read if the last two readings were the same.
const IDLE_CPU_INTERVAL: Duration = Duration::from_mins(1);

pub struct Sampled {
    /// The readings of the usage since the last sample, if this one confirms them.
    pub usages: Vec<(Moment, Bytes)>,
    pub sample: MemorySample,
}

pub struct SampledCgroup {
    pub files: Files,
    pub parent: Option<CgroupId>,
    pub pace: Pace,
    pub turnover: Turnover,
    /// When the sampler next visits the cgroup. This is also its key in the sampler's queue.
    pub visit_at: Moment,
    /// The watch on the cgroup's directory, which reports writes to its limits.
    pub limits_watch: Option<WatchDescriptor>,
    /// The one-shot watch on `memory.events`.
    pub events_watch: Option<WatchDescriptor>,

    /// Kept open between visits if there are enough descriptors.
    usage_file: Option<UsageFile>,
    directory: Option<Directory>,
    /// `None` when the limits have to be read.
    limits: Option<Limits>,
    band: Band,
    /// From this time on, even a small change in usage causes a sample.
    small_change_at: Moment,
    /// When the cgroup is sampled even if its usage has not changed.
    sample_by: Moment,
    startup_intervals_left: usize,

    cpu_files: CpuFiles,
    last_cpu: Option<CpuSample>,
    next_cpu_at: Moment,
}

impl SampledCgroup {
    /// `is_new` says that the cgroup has only just been created. The first sample is due at once.
    pub fn new(files: Files, cpu_files: CpuFiles, is_new: bool, now: Moment) -> Self {
        Self {
            files,
            parent: None,
            pace: Pace::Quiet,
            turnover: Turnover::default(),
            visit_at: now,
            limits_watch: None,
            events_watch: None,
            usage_file: None,
            directory: None,
            limits: None,
            band: Band::default(),
            small_change_at: now,
            sample_by: now,
            startup_intervals_left: if is_new { STARTUP_INTERVALS.len() } else { 1 },
            cpu_files,
            last_cpu: None,
            next_cpu_at: now,
        }
    }

    pub fn set_pace(&mut self, pace: Pace) {
        self.pace = pace;
        if pace == Pace::Dormant {
            // The kernel keeps a page of buffer for each open file, and charges it to the agent.
            self.usage_file = None;
            self.directory = None;
        }
    }

    pub fn sample_at_next_visit(&mut self) {
        self.sample_by = self.visit_at;
    }

    /// Makes the next visit read the memory and CPU limits again.
    pub fn forget_limits(&mut self) {
        self.limits = None;
        self.last_cpu = None;
        self.next_cpu_at = self.visit_at;
        self.sample_at_next_visit();
    }

    /// Reads the usage, and returns whether that or the time calls for a full sample.
    pub fn visit(&mut self, now: Moment) -> bool {
        if self.sample_by <= now {
            return true;
        }
        let Some(usage) = self.current_usage() else { return false };
        if self.turnover.is_steady() {
            return !self.turnover.explains(now, usage);
        }
        if !self.band.contains(usage) {
            return true;
        }
        self.band.collect(now, usage);
        self.small_change_at <= now && self.band.has_readings()
    }

    /// Returns when the cgroup should be visited after the visit at `now`.
    pub fn next_visit(&self, now: Moment) -> Moment {
        let interval = match self.pace {
            Pace::Dormant => DORMANT_VISIT_INTERVAL,
            Pace::Quiet if self.small_change_at <= now => IDLE_VISIT_INTERVAL,
            Pace::Quiet | Pace::Close => VISIT_INTERVAL,
            Pace::Urgent => URGENT_VISIT_INTERVAL,
        };
        self.sample_by.min(now + interval)
    }

    /// Takes a full sample, and decides when the next one is due.
    pub fn sample(&mut self, now: Moment, has_swap: bool) -> io::Result<Sampled> {
        // The memory controller may still be enabled for a cgroup that cannot be read now.
        let mut interval = UNSETTLED_INTERVAL;
        let sampled = self.read(has_swap).map(|sample| {
            let has_left_band = !self.band.contains(sample.usage);
            let usages = self.band.confirm(now, &sample);
            let is_calm = self.pace != Pace::Urgent
                && sample.pressure.is_none_or(|psi| psi.some_avg10 < MAX_CALM_PRESSURE);
            self.turnover.sampled(now, &sample, self.band.is_cache_moving, is_calm);
            interval = self.interval_after(&sample, has_left_band);
            Sampled { usages, sample }
        });

        if self.startup_intervals_left > 0 {
            self.startup_intervals_left -= 1;
            interval = interval.min(STARTUP_INTERVALS[self.startup_intervals_left]);
        }
        self.small_change_at = now + SMALL_CHANGE_DELAY;
        self.sample_by = now + interval;
        sampled
    }

    /// Reads the CPU figures if they are due.
    pub fn sample_cpu(&mut self, now: Moment) -> Option<CpuSample> {
        if now < self.next_cpu_at {
            return None;
        }

        let is_v2 = matches!(self.files, Files::V2(_));
        // On cgroup v1 the CPU limits are in other hierarchies, where no write is noticed.
        let is_watched = self.limits_watch.is_some() && is_v2;
        let known_limits = if is_watched { self.last_cpu } else { None };
        let sample = self.cpu_files.sample(known_limits);
        let is_idle = self.last_cpu == Some(sample);
        self.last_cpu = Some(sample);

        let interval = if self.startup_intervals_left > 0 && !is_watched {
            VISIT_INTERVAL
        } else if is_watched && sample.quota_millicpus.is_none() {
            IDLE_INTERVAL
        } else if is_idle && is_v2 {
            IDLE_CPU_INTERVAL
        } else {
            CPU_INTERVAL
        };
        self.next_cpu_at = now + interval;
        Some(sample)
    }

    /// Reads only the usage, which is far cheaper than a sample.
    fn current_usage(&self) -> Option<Bytes> {
        if let Some(usage_file) = &self.usage_file {
            usage_file.usage().ok()
        } else if self.limits.is_some() {
            // The last sample succeeded, but the file was not kept open.
            self.files.usage_file().ok()?.usage().ok()
        } else {
            None
        }
    }

    /// Returns the longest time that may pass between `sample` and the next one.
    fn interval_after(&self, sample: &MemorySample, has_left_band: bool) -> Duration {
        if self.turnover.is_steady() {
            return if self.pace == Pace::Close { CLOSE_INTERVAL } else { SMALL_CHANGE_DELAY };
        }
        let has_pressure = sample.pressure.is_some_and(|psi| psi.some_avg10 > 0);
        // Growth that takes the place of page cache does not show in the usage.
        let can_hide_growth = has_pressure || self.band.is_cache_moving || is_full(sample);
        match self.pace {
            Pace::Urgent if can_hide_growth => return URGENT_VISIT_INTERVAL,
            Pace::Urgent => return URGENT_INTERVAL,
            Pace::Close if can_hide_growth => return VISIT_INTERVAL,
            Pace::Close if has_left_band => return UNSETTLED_INTERVAL,
            Pace::Close => return CLOSE_INTERVAL,
            Pace::Quiet | Pace::Dormant => {}
        }

        // The engine needs another sample to see that growth has stopped or pressure has fallen.
        if has_left_band || has_pressure {
            UNSETTLED_INTERVAL
        } else if self.limits_watch.is_none() {
            UNWATCHED_INTERVAL
        } else {
            IDLE_INTERVAL
        }
    }

    /// The cached files and limits are taken out first, so that a failed read discards them.
    fn read(&mut self, has_swap: bool) -> io::Result<MemorySample> {
        let directory = match self.directory.take() {
            Some(directory) => directory,
            None => Directory::open(self.files.directory())?,
        };
        let usage_file = match self.usage_file.take() {
            Some(usage_file) => usage_file,
            None => self.files.usage_file()?,
        };
        let limits = match self.limits.take() {
            // Cached limits can be trusted only if a write to them would have been noticed.
            Some(limits) if self.limits_watch.is_some() => limits,
            _ => self.files.limits()?,
        };
        let sample = self.files.sample((&directory, &usage_file), limits, has_swap)?;

        if self.pace != Pace::Dormant && usage_file.may_stay_open() {
            self.usage_file = Some(usage_file);
            self.directory = directory.may_stay_open().then_some(directory);
        }
        self.limits = Some(limits);
        Ok(sample)
    }
}
