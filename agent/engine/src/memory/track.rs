//! Keeps the readings of one pool: its history, its latest breakdowns and their moving averages.

use std::{collections::BTreeMap, time::Duration};

use model::{
    Breakdown, Bytes, Moment,
    checkpoint::{Plateau, SavedTrack},
    event::Cause,
    forecast::{Forecast, Pool},
};

use super::{history::History, limits::Fill, lives::Lives, trend};
use crate::{cgroups::Cgroups, series::Series};

/// The time constants, in seconds, of the moving averages that show which kind of memory is
/// growing.
const LAGS: [f64; 5] = [5.0, 60.0, 720.0, 8640.0, 103_680.0];

/// `None` stands for the unreclaimable memory that has no [`Cause`], such as huge pages.
pub const KINDS: [Option<Cause>; 5] =
    [None, Some(Cause::Anon), Some(Cause::Shmem), Some(Cause::Kernel), Some(Cause::Socket)];

/// A history knows the time of a reading to within this.
const ROUNDING: Duration = Duration::from_millis(100);

/// A level has settled if it has stayed within this factor for as long as it took to get there,
const PLATEAU_FACTOR: f64 = 1.02;
/// and at least for this long.
const MIN_PLATEAU: Duration = Duration::from_mins(1);

/// The size of each of [`KINDS`], in KiB.
type KindSizes = [u32; KINDS.len()];
/// The kinds are remembered whenever the level has moved by itself divided by this.
const KINDS_STEP_DIVISOR: u64 = 32;

/// The values are boxed, because ascending ids leave every node of the map half empty.
pub type Tracks = BTreeMap<Pool, Box<Track>>;

#[derive(Default)]
pub struct Track {
    pub history: History,
    /// The last two breakdowns, newest first.
    readings: [Option<(Moment, Breakdown)>; 2],
    /// For each of `LAGS`, the moving average of the size of each of `KINDS`.
    averages: [[f64; KINDS.len()]; LAGS.len()],
    averaged_at: Option<Moment>,
    /// What the memory was used for, whenever the level had moved.
    kinds: Series<KindSizes>,
    /// The level at the latest of those times.
    level_of_kinds: Bytes,
    /// The limit of a [`Pool::Heap`].
    pub heap_limit: Option<Bytes>,
    /// The latest level.
    pub level: Bytes,
    /// The highest level, also of the containers that this one replaced.
    pub peak: Bytes,
    pub lives: Lives,
    plateau: Plateau,
    /// The history's span and the capacity at the latest search for growth, if that found none.
    without_growth: Option<(f64, Bytes)>,
    /// Forecasts ignore the readings before this time, because a kill or a restart ended that
    /// growth.
    forecast_since: Moment,
    /// The readings before this time were inherited from the container that this one replaced.
    own_since: Moment,
}

impl Track {
    /// `level` is the memory that decides a kill: what is unreclaimable, and what is in swap.
    pub fn push(&mut self, at: Moment, level: Bytes, breakdown: Breakdown) {
        let elapsed = self.averaged_at.replace(at).map(|last| (at - last).as_secs_f64());
        for (averages, lag) in self.averages.iter_mut().zip(LAGS) {
            let weight = elapsed.map_or(1.0, |elapsed| elapsed / (elapsed + lag));
            for (average, cause) in averages.iter_mut().zip(KINDS) {
                *average += (size_with_swap(&breakdown, cause) - *average) * weight;
            }
        }
        if level.0.abs_diff(self.level_of_kinds.0) > level.0 / KINDS_STEP_DIVISOR {
            self.level_of_kinds = level;
            self.kinds
                .push(at, KINDS.map(|kind| (size_with_swap(&breakdown, kind) / 1024.0) as u32));
        }
        self.readings = [Some((at, breakdown)), self.readings[0]];
        self.level = level;
        self.push_level(at, level);
    }

    /// Adds a reading that has no breakdown.
    pub fn push_level(&mut self, at: Moment, level: Bytes) {
        self.peak = self.peak.max(level);
        self.history.push(at, level);
        if level.as_f64() > PLATEAU_FACTOR * self.plateau.high.as_f64() {
            self.plateau = Plateau { high: level, since: at, settled: self.settled(at) };
        }
    }

    /// The level at which the pool last stopped growing. A slow leak has none after its first, since each of its
    /// steps is short for its age.
    pub fn settled(&self, now: Moment) -> Option<Bytes> {
        let Plateau { high, since, settled } = self.plateau;
        let rising_time = since - self.own_since.max(self.history.start());
        let has_lasted = high > Bytes::ZERO && now - since >= rising_time.max(MIN_PLATEAU);
        if has_lasted { Some(high) } else { settled }
    }

    /// Makes forecasts ignore the readings before `at`.
    pub fn restart_forecast(&mut self, at: Moment) {
        self.forecast_since = at;
    }

    /// The track of the container that replaces this one at the time `at`. This one was removed at
    /// the time `ended`.
    pub fn successor(&self, ended: Moment, at: Moment) -> Self {
        let mut history = self.history.clone();
        // Nothing ran between the two containers.
        history.push(ended, Bytes::ZERO);
        Self {
            history,
            plateau: Plateau { settled: self.settled(ended), ..Plateau::default() },
            peak: self.peak,
            lives: self.lives.after_restart(ended - self.forecast_since),
            own_since: at,
            forecast_since: at,
            ..Self::default()
        }
    }

    /// The time of the first reading, or of the latest kill or restart.
    pub fn life_began(&self) -> Moment {
        self.forecast_since.max(self.history.start())
    }

    pub fn save(&self, detail: u32) -> SavedTrack {
        SavedTrack {
            history: self.history.save(detail),
            peak: self.peak,
            heap_limit: self.heap_limit,
            forecast_since: self.forecast_since,
            own_since: self.own_since,
            kinds: self.kinds.iter().collect(),
            averages: self.averages.map(|sizes| sizes.map(|size| (size / 1024.0) as u32)),
            lives: self.lives.0.clone(),
            plateau: Some(self.plateau),
        }
    }

    pub fn restore(saved: SavedTrack) -> Self {
        let history = History::restore(saved.history);
        let mut kinds = Series::default();
        for (at, sizes) in saved.kinds {
            kinds.push(at, sizes);
        }
        Self {
            averages: saved.averages.map(|sizes| sizes.map(|kib| f64::from(kib) * 1024.0)),
            averaged_at: Some(history.end()),
            kinds,
            heap_limit: saved.heap_limit,
            level: Bytes(history.level_before(0.0).unwrap_or(0.0) as u64),
            peak: saved.peak,
            lives: Lives(saved.lives),
            plateau: saved.plateau.unwrap_or_default(),
            forecast_since: saved.forecast_since,
            own_since: saved.own_since,
            history,
            ..Self::default()
        }
    }

    /// The seconds that the history covers, not counting what was inherited.
    pub fn age(&self) -> f64 {
        self.history.span().min((self.history.end() - self.own_since).as_secs_f64())
    }

    pub fn growth(&self, window: f64) -> Option<f64> {
        trend::growth(&self.history, self.age(), window)
    }

    pub fn forecast(&mut self, capacity: Bytes) -> Option<Forecast> {
        let span = (self.history.end() - self.life_began()).as_secs_f64();
        let no_growth_at =
            self.without_growth.filter(|(_, then)| *then == capacity).map(|(at, _)| at);
        let forecast = trend::forecast(&self.history, span, capacity.as_f64(), no_growth_at);
        self.without_growth = forecast.is_none().then_some((self.history.span(), capacity));
        forecast
    }

    /// The kind that has grown most over about the last `window` seconds.
    pub fn growing_kind(&self, window: f64) -> Option<Cause> {
        let (_, now) = self.readings[0]?;
        let lag = LAGS.iter().rposition(|lag| *lag <= window / 2.0).unwrap_or(0);
        let gains = KINDS
            .into_iter()
            .zip(self.averages[lag])
            .map(|(cause, then)| (size_with_swap(&now, cause) - then, cause));
        gains.max_by(|a, b| a.0.total_cmp(&b.0)).and_then(|(_, cause)| cause)
    }

    /// The size of each of [`KINDS`] at `time`, or at the first reading if that came later.
    pub fn kinds_at(&self, time: Moment) -> [f64; KINDS.len()] {
        if let Some((_, breakdown)) = self.before(time) {
            return kinds_of(&breakdown);
        }
        let (_, kib) = self.kinds.at_or_first(time).unwrap_or_default();
        in_bytes(kib)
    }

    /// The size of each of [`KINDS`] whenever the level had moved, oldest first.
    pub fn kinds(&self) -> impl Iterator<Item = (Moment, [f64; KINDS.len()])> {
        self.kinds.iter().map(|(at, kib)| (at, in_bytes(kib)))
    }

    /// The readings up to `time` that were not inherited, newest first.
    pub fn readings_until(&self, time: Moment) -> Vec<(Moment, Bytes)> {
        let mut readings = self.history.readings();
        // The history rounds times down.
        readings.retain(|(at, _)| *at + ROUNDING > self.own_since && *at <= time);
        let is_rounded_across = |(at, _): &(Moment, Bytes)| *at + ROUNDING > time;
        if self.after(time).is_some() && readings.first().is_some_and(is_rounded_across) {
            readings.remove(0);
        }
        readings
    }

    /// The latest breakdown, if it was read after `time`.
    pub fn after(&self, time: Moment) -> Option<Breakdown> {
        self.readings[0].filter(|(at, _)| *at > time).map(|(_, breakdown)| breakdown)
    }

    /// The last breakdown read before `time`, if it is still held.
    pub fn before(&self, time: Moment) -> Option<(Moment, Breakdown)> {
        self.readings.into_iter().flatten().find(|(at, _)| *at <= time)
    }
}

/// How full any kind of pool is.
pub fn fill(pool: Pool, tracks: &Tracks, cgroups: &Cgroups) -> Option<Fill> {
    if !matches!(pool, Pool::Heap(..)) {
        return cgroups.fill(pool);
    }
    let track = tracks.get(&pool)?;
    let limit = track.heap_limit?;
    Some(Fill { limit, capacity: limit, level: track.level })
}

fn in_bytes(kib: [u32; KINDS.len()]) -> [f64; KINDS.len()] {
    kib.map(|kib| f64::from(kib) * 1024.0)
}

pub fn kinds_of(breakdown: &Breakdown) -> [f64; KINDS.len()] {
    KINDS.map(|kind| size_with_swap(breakdown, kind))
}

/// The kernel does not say what is in swap. That is nearly always anonymous memory, so it counts as
/// such.
fn size_with_swap(breakdown: &Breakdown, cause: Option<Cause>) -> f64 {
    let Some(cause) = cause else {
        let named: Bytes = Cause::ALL.into_iter().map(|cause| cause.size_in(breakdown)).sum();
        return (breakdown.unreclaimable() - named).as_f64();
    };
    let swapped =
        if cause == Cause::Anon { breakdown.swap.unwrap_or_default() } else { Bytes::ZERO };
    (cause.size_in(breakdown) + swapped).as_f64()
}
