//! Stores a pool's level over seconds and over days, in fixed space.
//!
//! Every reading goes into several scales. Each scale is a ring of buckets of one width, and a
//! bucket keeps only its lowest and its highest reading. A query uses the finest scale that reaches
//! far enough back.

use std::{cmp::Reverse, collections::VecDeque, time::Duration};

use model::{Bytes, Moment, checkpoint::SavedHistory};

const BUCKETS: usize = 64;
/// The width of a bucket in the finest scale, in tenths of a second. Each further scale has buckets
/// four times as wide, so that the last scale spans nine days.
const FINEST_WIDTH: u32 = 2;
const SCALES: usize = 9;
/// Sizes are stored in these units, to fit 32 bits.
const SIZE_UNIT: f64 = 4096.0;
/// A saved history treats each reading as this many seconds older, since it will be when it is used.
const SAVED_AGE: f64 = 60.0;

/// One reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// The seconds from this reading to the latest one.
    pub age: f64,
    pub bytes: f64,
}

/// The lowest and the highest reading in a stretch of time.
#[derive(Clone, Copy)]
pub struct Range {
    pub low: Point,
    pub high: Point,
}

#[derive(Clone, Copy)]
struct Stored {
    /// Tenths of a second since the first reading.
    at: u32,
    size: u32,
}

#[derive(Clone, Copy)]
struct Bucket {
    low: Stored,
    high: Stored,
}

#[derive(Clone, Default)]
pub struct History {
    first: Option<Moment>,
    /// The time of the latest reading, in tenths of a second since the first.
    latest: u32,
    /// The buckets of each scale, oldest first. A stretch with no reading takes no bucket.
    scales: [VecDeque<Bucket>; SCALES],
}

/// The width of a bucket in this scale, in tenths of a second.
fn bucket_width(scale: usize) -> u32 {
    FINEST_WIDTH << (2 * scale)
}

impl History {
    pub fn push(&mut self, at: Moment, bytes: Bytes) {
        let since_first = at - *self.first.get_or_insert(at);
        let tenths = u32::try_from(since_first.as_millis() / 100).unwrap_or(u32::MAX);
        self.store(tenths, (bytes.as_f64() / SIZE_UNIT) as u32);
    }

    fn store(&mut self, at: u32, size: u32) {
        self.latest = self.latest.max(at);
        let reading = Stored { at: self.latest, size };

        for (scale, buckets) in self.scales.iter_mut().enumerate() {
            let width = bucket_width(scale);
            if let Some(bucket) = buckets.back_mut()
                && bucket.low.at / width == reading.at / width
            {
                if reading.size <= bucket.low.size {
                    bucket.low = reading;
                } else if reading.size >= bucket.high.size {
                    bucket.high = reading;
                }
            } else {
                if buckets.len() == BUCKETS {
                    buckets.pop_front();
                }
                buckets.push_back(Bucket { low: reading, high: reading });
            }
        }
    }

    /// The seconds from the first reading to the latest.
    pub fn span(&self) -> f64 {
        f64::from(self.latest) / 10.0
    }

    pub fn start(&self) -> Moment {
        self.first.unwrap_or_default()
    }

    /// The latest reading that is at least `age` seconds old, or else the oldest reading.
    pub fn level_before(&self, age: f64) -> Option<f64> {
        let points = self.reaching(age).ranges().flat_map(|range| [range.low, range.high]);
        // `false` sorts first, so a point that is old enough is preferred to any that is not.
        let distance = |point: &Point| (point.age < age, ((point.age - age).abs() * 10.0) as u64);
        Some(points.min_by_key(distance)?.bytes)
    }

    /// The latest reading that is not after `time`, or else the oldest reading.
    pub fn level_at(&self, time: Moment) -> Option<f64> {
        self.level_before((self.end() - time).as_secs_f64())
    }

    /// The time of the latest reading.
    pub fn end(&self) -> Moment {
        self.start() + Duration::from_millis(100 * u64::from(self.latest))
    }

    /// Every stored reading, newest first. Each scale adds the time that the finer ones do not reach.
    fn stored(&self) -> Vec<Stored> {
        let mut stored: Vec<Stored> = Vec::new();
        for buckets in &self.scales {
            for bucket in buckets.iter().rev() {
                let mut pair = [bucket.low, bucket.high];
                pair.sort_by_key(|reading| Reverse(reading.at));
                for reading in pair {
                    if stored.last().is_none_or(|oldest| reading.at < oldest.at) {
                        stored.push(reading);
                    }
                }
            }
        }
        stored
    }

    /// Every stored reading, newest first.
    pub fn readings(&self) -> Vec<(Moment, Bytes)> {
        let reading = |Stored { at, size }| {
            let time = self.start() + Duration::from_millis(100 * u64::from(at));
            (time, Bytes(u64::from(size) * SIZE_UNIT as u64))
        };
        self.stored().into_iter().map(reading).collect()
    }

    /// Keeps the lowest and the highest reading of each stretch of time. There are `detail` stretches
    /// for each doubling of the age.
    pub fn save(&self, detail: u32) -> SavedHistory {
        let stretch = |reading: &Stored| {
            let age = f64::from(self.latest - reading.at) / 10.0 + SAVED_AGE;
            (age.log2() * f64::from(detail)) as u32
        };
        let mut steps = Vec::new();
        let mut last = 0;
        for readings in self.stored().chunk_by(|a, b| stretch(a) == stretch(b)).rev() {
            let low = readings.iter().min_by_key(|reading| reading.size);
            let high = readings.iter().rev().max_by_key(|reading| reading.size);
            let mut kept: Vec<_> = low.into_iter().chain(high).collect();
            kept.sort_by_key(|reading| reading.at);
            kept.dedup_by_key(|reading| reading.at);
            for Stored { at, size } in kept {
                steps.push([at - last, *size]);
                last = *at;
            }
        }
        steps.shrink_to_fit();
        SavedHistory { start: self.start(), steps }
    }

    pub fn restore(SavedHistory { start, steps }: SavedHistory) -> Self {
        let mut history = Self { first: Some(start), ..Self::default() };
        for [tenths, size] in steps {
            history.store(history.latest.saturating_add(tenths), size);
        }
        history
    }

    /// The finest scale that reaches this many seconds back.
    pub fn reaching(&self, seconds: f64) -> Scale<'_> {
        let width = |scale: usize| f64::from(bucket_width(scale)) / 10.0;
        let reaches = |scale: &usize| width(*scale) * (BUCKETS - 1) as f64 >= seconds;
        let scale = (0..SCALES).find(reaches).unwrap_or(SCALES - 1);
        Scale { history: self, index: scale, width: width(scale) }
    }
}

pub struct Scale<'a> {
    history: &'a History,
    index: usize,
    /// The width of one bucket, in seconds.
    pub width: f64,
}

impl<'a> Scale<'a> {
    /// Yields the range of each bucket, newest first.
    pub fn ranges(&self) -> impl Iterator<Item = Range> + use<'a> {
        let latest = self.history.latest;
        let point = move |Stored { at, size }| Point {
            age: f64::from(latest - at) / 10.0,
            bytes: f64::from(size) * SIZE_UNIT,
        };
        self.history.scales[self.index]
            .iter()
            .rev()
            .map(move |bucket| Range { low: point(bucket.low), high: point(bucket.high) })
    }

    /// A quick test, which takes a tenth of the work of finding the floors. Returns `false` only if
    /// the floor of the last `seconds` is at most `bytes` above the floor of the same time before.
    pub fn may_have_risen(&self, seconds: f64, bytes: f64) -> bool {
        let History { latest, scales, .. } = self.history;
        let lowest = |ages: std::ops::Range<u32>| {
            let lows = scales[self.index].iter().rev().map(|bucket| bucket.low);
            let lows = lows.take_while(|low| latest - low.at < ages.end);
            lows.filter(|low| latest - low.at >= ages.start).map(|low| low.size).min()
        };

        let tenths = (seconds * 10.0) as u32;
        // A bucket's high and its low can lie on different sides of the boundary between the
        // periods.
        let margin = (self.width * 10.0) as u32 + 2;
        let before = lowest(tenths.saturating_sub(margin)..2 * tenths + margin);
        let Some(before) = before else { return false };
        lowest(0..tenths)
            .is_none_or(|recent| recent.saturating_sub(before) > (bytes / SIZE_UNIT) as u32)
    }

    /// Yields every low and high of the last `seconds`.
    pub fn points(&self, seconds: f64) -> impl Iterator<Item = Point> + use<'a> {
        let ranges =
            self.ranges().take_while(move |range| range.low.age.min(range.high.age) <= seconds);
        ranges.flat_map(|range| [range.low, range.high]).filter(move |point| point.age <= seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_week_fits_in_fixed_space_and_keeps_a_brief_spike() {
        let mut history = History::default();
        for second in 0..7 * 86_400 {
            history.push(
                Moment(second * 1_000_000_000),
                Bytes::mib(if second == 1000 { 90 } else { 10 }),
            );
        }
        assert!(history.scales.iter().all(|buckets| buckets.capacity() <= BUCKETS));
        let week = history.span();
        let spike =
            history.reaching(week).points(week).find(|point| point.bytes > Bytes::mib(10).as_f64());
        assert_eq!(spike, Some(Point { age: week - 1000.0, bytes: Bytes::mib(90).as_f64() }));

        let saved = history.save(11);
        assert!(saved.steps.len() < 300, "{}", saved.steps.len());
        let restored = History::restore(saved);
        assert_eq!(restored.end(), history.end());
        assert!(restored.reaching(week).points(week).any(|point| Some(point) == spike));
    }
}
