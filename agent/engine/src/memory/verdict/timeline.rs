//! The level of a pool before an event, and the shapes that can be seen in it.
//!
//! A quiet cgroup has few readings, because it is read only when its usage has moved. So each
//! reading stands for the level until the next one.

use model::{Moment, READING_DELAY};

use crate::memory::track::Track;

/// The lengths that a burst can have, in seconds. Longer rises are growth.
const BURST_LENGTHS: [f64; 5] = [1.0, 2.0, 3.0, 5.0, 8.0];
/// Before a burst, the level must have been known for this many seconds.
const MIN_TIME_BEFORE_BURST: f64 = 5.0;
/// A rise of less than this share of the final level explains nothing.
pub const MIN_RISE_SHARE: f64 = 0.05;
/// A level was steady before a jump if it had lately risen by at most this share of that jump.
const STEADY_SHARE: f64 = 0.25;
const MAX_STEADY_WINDOW: f64 = 60.0;
/// A climb's rate is measured over at least this many seconds.
const MIN_CLIMB_SECONDS: f64 = 2.0;
/// A climb reaches back for as long as the readings are within this share of the top from its line.
const LINE_TOLERANCE: f64 = 0.12;

#[derive(Clone, Copy)]
struct Reading {
    age: f64,
    level: f64,
}

pub struct Timeline {
    /// The newest reading comes first.
    readings: Vec<Reading>,
    /// The level at the event. It is above the last reading if the end came too quickly to be read.
    pub top: f64,
}

/// A rise that took some time.
#[derive(Clone, Copy)]
pub struct Climb {
    pub seconds: f64,
    /// The rise in bytes per second, without any stall at its end.
    pub rate: f64,
    /// An age that lies well within the climb, from which to compare processes.
    pub compare_from: f64,
}

/// All that a workload has gained since its level was last low, apart from its start.
#[derive(Clone, Copy)]
pub struct Rise {
    pub from: f64,
    pub to: f64,
    /// When it began, and how long it took. A stall at its end does not count.
    pub age: f64,
    pub seconds: f64,
}

impl Rise {
    pub fn rate_and_seconds(self) -> (f64, f64) {
        ((self.to - self.from) / self.seconds, self.seconds)
    }
}

impl Timeline {
    pub fn new(track: Option<&Track>, time: Moment) -> Self {
        let readings = track.map(|track| track.readings_until(time)).unwrap_or_default();
        let readings: Vec<_> = readings
            .into_iter()
            .map(|(at, level)| Reading { age: (time - at).as_secs_f64(), level: level.as_f64() })
            .collect();
        Self { top: readings.first().map_or(0.0, |last| last.level), readings }
    }

    /// The age of the first reading.
    pub fn span(&self) -> f64 {
        self.readings.last().map_or(0.0, |first| first.age)
    }

    /// Returns the first reading for any time before it.
    pub fn level_at(&self, age: f64) -> f64 {
        let reading = self.readings.iter().find(|reading| reading.age >= age);
        reading.or(self.readings.last()).map_or(0.0, |reading| reading.level)
    }

    /// The lowest level between two ages.
    pub fn floor(&self, newest: f64, oldest: f64) -> f64 {
        let within = self.readings.iter().filter(|reading| (newest..oldest).contains(&reading.age));
        within.map(|reading| reading.level).fold(self.level_at(oldest), f64::min)
    }

    /// The age at which the level rose above `level` for good.
    pub fn age_of_passing(&self, level: f64) -> f64 {
        self.first_above(level).age
    }

    fn first_above(&self, level: f64) -> Reading {
        let above = self.readings.iter().take_while(|reading| reading.level > level);
        above.last().copied().unwrap_or(Reading { age: 0.0, level: self.top })
    }

    /// Whether the level was steady until `age`, compared with its jump from there to the top.
    /// `life` is the age at which the workload began.
    pub fn was_steady_until(&self, age: f64, life: f64) -> bool {
        let level = self.level_at(age);
        let jump = self.top - level;
        // The first half is left out, because every workload rises as it starts.
        let settled = (life.min(self.span()) - age) / 2.0;
        let rise_over = |seconds: f64| level - self.floor(age, age + seconds);
        settled >= 1.0
            && jump >= MIN_RISE_SHARE * self.top
            && rise_over(settled.min(MAX_STEADY_WINDOW)) <= STEADY_SHARE * jump
            // Otherwise the jump is only the last step of a staircase.
            && rise_over(settled) <= jump
    }

    /// The length of the burst in which a steady level rose to the top, if it did.
    pub fn burst(&self, life: f64) -> Option<f64> {
        let known = life.min(self.span());
        BURST_LENGTHS.into_iter().find(|length| {
            known - length >= MIN_TIME_BEFORE_BURST && self.was_steady_until(*length, life)
        })
    }

    pub fn rise(&self, life: f64) -> Rise {
        let floor = self.floor(0.0, 0.9 * life.min(self.span()));
        let margin = 0.03 * (self.top - floor);
        let Reading { age, level } = self.first_above(floor + margin);
        let seconds = age - self.age_of_passing(self.top - margin / 2.0);
        let seconds = if seconds >= MIN_CLIMB_SECONDS { seconds } else { age.max(1.0) };
        Rise { from: level.min(self.top), to: self.top, age, seconds }
    }

    pub fn climb(&self, life: f64) -> Option<Climb> {
        let known = life.min(self.span());
        // The longer windows are for a staircase with few steps, and for a long stall at the limit.
        [0.5, 0.85, 1.0].into_iter().find_map(|share| self.climb_within(share * known, known))
    }

    fn climb_within(&self, window: f64, known: f64) -> Option<Climb> {
        let floor = self.floor(0.0, window);
        let rise = self.top - floor;
        let low = self.first_above(floor + 0.2 * rise);
        let high = self.first_above(floor + 0.9 * rise);
        if rise < MIN_RISE_SHARE * self.top || low.age - high.age < MIN_CLIMB_SECONDS {
            return None;
        }

        let rate = (high.level - low.level) / (low.age - high.age);
        let is_on_line = |reading: &&Reading| {
            let expected = low.level - rate * (reading.age - low.age);
            reading.age <= known && (reading.level - expected).abs() <= LINE_TOLERANCE * self.top
        };
        let earlier = self.readings.iter().filter(|reading| reading.age > low.age);
        let start = earlier.take_while(is_on_line).last().unwrap_or(&low);
        // The tolerance may have reached into a level stretch before the climb.
        let seconds = self.age_of_passing(start.level + 0.01 * rise).max(low.age);
        Some(Climb { seconds, rate, compare_from: low.age + READING_DELAY })
    }
}
