//! A cgroup's memory over seconds and over days, in fixed space.

use std::{collections::VecDeque, time::Duration};

use model::{Bytes, Moment};

const BUCKETS: usize = 64;
/// The finest scale's buckets, in tenths of a second. Each further scale's are four times as
/// wide, so that the last spans nine days.
const FINEST_WIDTH: u32 = 2;
const SCALES: usize = 9;
/// Sizes are stored in these units, to fit 32 bits.
const SIZE_UNIT: f64 = 4096.0;

/// A reading, relative to the latest one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// In seconds.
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

#[derive(Clone, Default)]
pub struct History {
    first: Option<Moment>,
    latest: u32,
    /// Each bucket's low and high. Stretches with no reading take no bucket.
    scales: [VecDeque<[Stored; 2]>; SCALES],
}

impl History {
    pub fn push(&mut self, at: Moment, bytes: Bytes) {
        let since = at - *self.first.get_or_insert(at);
        self.latest = self.latest.max((since.as_millis() / 100).try_into().unwrap_or(u32::MAX));
        let reading = Stored { at: self.latest, size: (bytes.as_f64() / SIZE_UNIT) as u32 };
        for (scale, buckets) in self.scales.iter_mut().enumerate() {
            let width = FINEST_WIDTH << (2 * scale);
            match buckets.back_mut().filter(|[low, _]| low.at / width == reading.at / width) {
                Some([low, _]) if reading.size <= low.size => *low = reading,
                Some([_, high]) if reading.size >= high.size => *high = reading,
                Some(_) => {}
                None => {
                    if buckets.len() == BUCKETS {
                        buckets.pop_front();
                    }
                    buckets.push_back([reading; 2]);
                }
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

    /// The latest reading that is at least this old, or else the oldest.
    pub fn level_before(&self, age: f64) -> Option<f64> {
        let points = self.reaching(age).ranges().flat_map(|range| [range.low, range.high]);
        let distance = |point: &Point| (point.age < age, ((point.age - age).abs() * 10.0) as u64);
        Some(points.min_by_key(distance)?.bytes)
    }

    /// The time of the latest reading.
    pub fn end(&self) -> Moment {
        self.start() + Duration::from_millis(100 * u64::from(self.latest))
    }

    /// The finest scale that reaches this many seconds back.
    pub fn reaching(&self, seconds: f64) -> Scale<'_> {
        let width = |scale: usize| f64::from(FINEST_WIDTH << (2 * scale)) / 10.0;
        let reaches = |scale: &usize| width(*scale) * (BUCKETS - 1) as f64 >= seconds;
        let scale = (0..SCALES).find(reaches).unwrap_or(SCALES - 1);
        Scale { history: self, scale, width: width(scale) }
    }
}

pub struct Scale<'a> {
    history: &'a History,
    scale: usize,
    /// Of one bucket, in seconds.
    pub width: f64,
}

impl<'a> Scale<'a> {
    /// Newest first.
    pub fn ranges(&self) -> impl Iterator<Item = Range> + use<'a> {
        let latest = self.history.latest;
        let point = move |Stored { at, size }| Point {
            age: f64::from(latest - at) / 10.0,
            bytes: f64::from(size) * SIZE_UNIT,
        };
        self.history.scales[self.scale]
            .iter()
            .rev()
            .map(move |[low, high]| Range { low: point(*low), high: point(*high) })
    }

    /// False only if the floor of the last `seconds` is no higher than that of as many before them.
    /// It takes a tenth of the work of finding the floors.
    pub fn may_have_risen(&self, seconds: f64) -> bool {
        let History { latest, scales, .. } = self.history;
        let lowest = |ages: std::ops::Range<u32>| {
            let lows = scales[self.scale].iter().rev().map(|[low, _]| low);
            let lows = lows.take_while(|low| latest - low.at < ages.end);
            lows.filter(|low| latest - low.at >= ages.start).map(|low| low.size).min()
        };
        // A bucket's high can lie across a boundary from its low.
        let (tenths, margin) = ((seconds * 10.0) as u32, (self.width * 10.0) as u32 + 2);
        let before = lowest(tenths.saturating_sub(margin)..2 * tenths + margin);
        before.is_some_and(|before| lowest(0..tenths).is_none_or(|now| now > before))
    }

    /// Every low and high of the last `seconds`.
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
    }
}
