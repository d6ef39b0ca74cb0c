//! Gathers what is known of one workload at the time of an event.

use std::time::Duration;

use model::{
    CgroupId, Moment, READING_DELAY,
    event::{Cause, Culprit},
    forecast::Pool,
    setting::Setting,
};

use super::{
    Inquiry, Records, Shortage,
    suspect::{self, Suspect},
    timeline::{Climb, Rise, Timeline},
};
use crate::{
    memory::{
        search::Findings,
        track::{KINDS, Track, kinds_of},
    },
    runtime::HeapHistory,
};

/// A workload that dies within this many seconds never got through its start.
const STARTUP_SECONDS: f64 = 15.0;
/// A start can take this long if the workload uses `BUSY_CPU_SHARE` of a CPU all the while.
const BUSY_STARTUP_SECONDS: f64 = 60.0;
const BUSY_CPU_SHARE: f64 = 0.6;
/// A workload's life counts from the first process that has this share of its memory. A shell that
/// waited for minutes and then started the real program does not count.
const SIGNIFICANT_SHARE: f64 = 0.05;
/// A process of this size counts in any case.
const SIGNIFICANT_BYTES: f64 = (5 << 20) as f64;

pub struct Case<'a> {
    pub cgroup: CgroupId,
    pub inquiry: &'a Inquiry<'a>,
    pub records: Records<'a>,
    pub timeline: Timeline,
    /// The largest comes first.
    pub suspects: Vec<Suspect>,
    /// The least that each of [`KINDS`] can have held at the event.
    pub kinds: [f64; KINDS.len()],
    /// The tmpfs files under the limit that belong to no running workload.
    pub left_behind: f64,
}

impl<'a> Case<'a> {
    pub fn new(cgroup: CgroupId, inquiry: &'a Inquiry<'a>, records: Records<'a>) -> Self {
        let track = records.tracks.get(&Pool::Cgroup(cgroup)).map(Box::as_ref);
        let timeline = Timeline::new(track, inquiry.time);
        let suspects = suspect::gather(cgroup, &timeline, inquiry, records);
        let kinds = track.map(|track| least_kinds(track, inquiry)).unwrap_or_default();
        Self { cgroup, inquiry, records, timeline, suspects, kinds, left_behind: 0.0 }
    }

    /// Completes the figures with what the processes held. `full` is the workload's level at the
    /// event, if the limit shows it.
    pub fn settle(&mut self, full: Option<f64>) {
        let other_kinds = self.kinds.iter().sum::<f64>() - self.size_of(Cause::Anon);
        let is_read_by_probes = self.inquiry.witnessed.iter().any(|(id, _)| *id == self.cgroup);
        if let Some(full) = full {
            suspect::drop_departed(&mut self.suspects, full - other_kinds);
        } else if !is_read_by_probes && self.timeline.span() > 0.0 {
            let anon = self.size_of(Cause::Anon);
            suspect::drop_departed(&mut self.suspects, anon);
        }

        let anon = self.suspects.iter().map(Suspect::own).sum();
        let shmem = self.suspects.iter().map(|one| one.sample.shmem.as_f64()).fold(0.0, f64::max);
        let ceiling = full.map_or(f64::INFINITY, |full| full - other_kinds);
        self.raise(Cause::Anon, ceiling.min(anon));
        // Shared memory that a process has touched can be charged to another workload.
        let unexplained = full.map_or(0.0, |full| full - self.kinds.iter().sum::<f64>());
        self.raise(Cause::Shmem, shmem.min(self.size_of(Cause::Shmem) + unexplained));
        self.timeline.top = full.unwrap_or(self.timeline.top.max(self.kinds.iter().sum()));
    }

    fn raise(&mut self, kind: Cause, least: f64) {
        let size = &mut self.kinds[index_of(kind)];
        *size = size.max(least);
    }

    pub fn size_of(&self, kind: Cause) -> f64 {
        self.kinds[index_of(kind)]
    }

    pub fn top(&self) -> f64 {
        self.timeline.top
    }

    /// The most that the workload can hold.
    pub fn capacity(&self) -> f64 {
        match self.inquiry.shortage {
            Shortage::Warning { room, .. } => self.top() + room,
            Shortage::Stalled { capacity, .. } => capacity,
            Shortage::Full(_) | Shortage::Unmeasured => self.top(),
        }
    }

    /// The seconds until the death. A warning is judged as that death would be.
    pub fn eta(&self) -> f64 {
        match self.inquiry.shortage {
            Shortage::Warning { eta, .. } => eta,
            Shortage::Stalled { .. } | Shortage::Full(_) | Shortage::Unmeasured => 0.0,
        }
    }

    pub fn is_warning(&self) -> bool {
        matches!(self.inquiry.shortage, Shortage::Warning { .. })
    }

    pub fn is_death(&self) -> bool {
        matches!(self.inquiry.shortage, Shortage::Full(_) | Shortage::Unmeasured)
    }

    /// The age of the workload's oldest process that matters.
    pub fn life(&self) -> f64 {
        let oldest = |least: f64| {
            let holds = |one: &&Suspect| one.own() + one.sample.shmem.as_f64() >= least;
            self.suspects.iter().filter(holds).map(|one| one.age).reduce(f64::max)
        };
        oldest(SIGNIFICANT_BYTES.min(SIGNIFICANT_SHARE * self.top()))
            .or_else(|| oldest(0.0))
            .unwrap_or(self.timeline.span())
    }

    /// Whether the workload has kept a CPU busy all its life.
    pub fn is_busy(&self) -> bool {
        let cpu_time: Duration = self.suspects.iter().filter_map(|one| one.sample.cpu_time).sum();
        cpu_time.as_secs_f64() >= BUSY_CPU_SHARE * self.life()
    }

    pub fn is_starting(&self) -> bool {
        let longest = if self.is_busy() { BUSY_STARTUP_SECONDS } else { STARTUP_SECONDS };
        !self.suspects.is_empty() && self.life() + self.eta() <= longest
    }

    /// The age before which the workload was steady, if it then took the rest within seconds.
    pub fn burst(&self) -> Option<f64> {
        if self.is_warning() {
            return None;
        }
        let length = self.timeline.burst(self.life())?;
        // A program can wait for a few seconds before it loads anything.
        let had_started = self.timeline.level_at(length) >= 0.2 * self.top();
        if had_started || !self.is_starting() { Some(length + READING_DELAY) } else { None }
    }

    pub fn climb(&self) -> Option<Climb> {
        self.timeline.climb(self.life())
    }

    pub fn rise(&self) -> Rise {
        self.timeline.rise(self.life())
    }

    /// The age before which the workload was steady for long, if it then rose for at most `seconds`.
    pub fn surge(&self, seconds: f64) -> Option<f64> {
        let age = self.rise().age + READING_DELAY;
        let known = self.life().min(self.timeline.span());
        let is_brief = age + self.eta() <= seconds.min(known / 3.0);
        (is_brief && self.timeline.was_steady_until(age, self.life())).then_some(age)
    }

    pub fn time_at(&self, age: f64) -> Moment {
        Moment(self.inquiry.time.0.saturating_sub((age * 1e9) as u64))
    }

    pub fn track(&self) -> Option<&'a Track> {
        self.records.tracks.get(&Pool::Cgroup(self.cgroup)).map(Box::as_ref)
    }

    pub fn heap_of(&self, suspect: &Suspect) -> Option<&'a HeapHistory> {
        self.records.runtimes.heap(self.cgroup, suspect.sample.pid, self.records.cgroups)
    }

    pub fn findings(&self, suspect: &Suspect) -> Findings<'a> {
        self.records.searches.findings(self.cgroup, &suspect.sample.comm)
    }

    /// The process that is blamed, or else the largest.
    pub fn suspect_for(&self, culprit: Option<&Culprit>) -> Option<&Suspect> {
        let is_blamed = |suspect: &&Suspect| {
            culprit.is_some_and(|culprit| match culprit.pid {
                Some(pid) => suspect.sample.pid == pid,
                None => culprit.comm.as_ref() == Some(&suspect.sample.comm),
            })
        };
        self.suspects.iter().find(is_blamed).or(self.suspects.first())
    }

    /// A pool's settings are those of its master, so the parent's count if the culprit has none.
    pub fn settings_of(&self, culprit: Option<&Culprit>) -> Vec<Setting> {
        let Some(suspect) = self.suspect_for(culprit) else { return Vec::new() };
        let parent = self.suspects.iter().find(|one| Some(one.sample.pid) == suspect.sample.parent);
        let mut lists = [suspect].into_iter().chain(parent).map(|one| &one.sample.settings);
        lists.find(|settings| !settings.is_empty()).cloned().unwrap_or_default()
    }

    pub fn trigger(&self) -> Option<&Suspect> {
        self.suspects.iter().find(|suspect| Some(suspect.sample.pid) == self.inquiry.trigger)
    }

    /// Blames one process, or the workload as a whole.
    pub fn blame(&self, suspect: Option<&Suspect>) -> Culprit {
        let tree = &self.records.cgroups.tree;
        Culprit {
            pid: suspect.map(|suspect| suspect.sample.pid),
            comm: suspect.map(|suspect| suspect.sample.comm.clone()),
            cgroup: tree.path(Some(self.cgroup)),
            names: tree.workload(Some(self.cgroup)).and_then(|workload| workload.names.clone()),
            processes: None,
        }
    }
}

pub fn index_of(kind: Cause) -> usize {
    KINDS.iter().position(|other| *other == Some(kind)).unwrap_or_default()
}

/// The reading before a kill misses the last growth. The one after it still shows what the victims
/// left behind.
pub fn least_kinds(track: &Track, inquiry: &Inquiry) -> [f64; KINDS.len()] {
    let mut kinds = track.kinds_at(inquiry.time);
    if matches!(inquiry.shortage, Shortage::Full(_))
        && let Some(after) = track.after(inquiry.time)
    {
        for ((size, later), kind) in kinds.iter_mut().zip(kinds_of(&after)).zip(KINDS) {
            // The survivors may since have taken what the victims freed.
            if kind != Some(Cause::Anon) {
                *size = size.max(later);
            }
        }
    }
    kinds
}
