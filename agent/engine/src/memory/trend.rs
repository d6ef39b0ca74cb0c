//! Finding steady growth in a history, and when it will meet a limit. `docs/operate/forecast.md` explains
//! the method to operators.

use std::iter;

use super::history::{History, Point};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

/// The least evidence for a trend, in seconds. Shorter growth is a program starting, or one
/// large allocation.
const MIN_WINDOW: f64 = 6.0;
const MAX_WINDOW: f64 = 8.0 * DAY;
/// Each window tried is this much longer than the last.
const WINDOW_FACTOR: f64 = 1.2;
/// Growth is steady when every quarter of the window rises by this share of their average.
/// Below that it has stopped, is slowing as a warm-up does, or was a single step.
const MIN_QUARTER_SHARE: f64 = 0.5;
/// Growth that has lasted a while is trusted to last this share of that while again. More would
/// warn sooner, and of more caches that are about to be full.
const HORIZON_SHARE: f64 = 0.3;
/// The least notice that is any use, in seconds.
const MIN_HORIZON: f64 = 6.5;
/// Brief growth with less than this many seconds left is a burst. It will be over, one way or the
/// other, before anything can act on a warning.
const BURST_SECONDS: f64 = 5.0;
/// No warning comes before the limit is this full. Many programs take half of it as they start.
const MIN_FILL_SHARE: f64 = 0.6;
/// Growth is speeding up when each halving of the window shows it this much faster.
const ACCELERATION_FACTOR: f64 = 1.15;
/// A forecast this many windows ahead is too far out to mention.
const MAX_WINDOWS_AHEAD: f64 = 4.0;
/// An earlier climb is looked for four windows back, and at least this many seconds.
const MIN_LOOK_BACK: f64 = 180.0;
/// Over a window, growth of less than this share of the limit is noise.
const NOISE_SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// How long the growth has been steady, in seconds.
    pub window: f64,
    /// In bytes a second.
    pub rate: f64,
    /// Seconds until the peaks reach the limit.
    pub eta: f64,
    /// What is left above the troughs, in bytes.
    pub floor_room: f64,
    is_full_enough: bool,
    /// The same as `eta`, at the pace at which new highs are being set. Growth that is levelling
    /// off shows here first.
    eta_by_highs: f64,
}

impl Forecast {
    /// How far ahead this much evidence earns a warning.
    pub fn horizon(&self) -> f64 {
        // Until each quarter spans a day, hours of growth may be only the morning.
        let furthest = if self.window < 4.0 * DAY { HOUR } else { DAY };
        (self.window * HORIZON_SHARE).clamp(MIN_HORIZON, furthest)
    }

    pub fn is_imminent(&self) -> bool {
        let is_burst = self.eta < BURST_SECONDS && self.window * HORIZON_SHARE < BURST_SECONDS;
        self.is_full_enough && !is_burst && self.eta.max(self.eta_by_highs) <= self.horizon()
    }
}

/// The best-founded forecast of `history` reaching `capacity`, from its last `span` seconds.
/// An imminent one beats any other.
pub fn forecast(history: &History, span: f64, capacity: f64) -> Option<Forecast> {
    let windows = iter::successors(Some(MIN_WINDOW), |window| Some(window * WINDOW_FACTOR));
    // The whole span is a window too, so that a leak from the very start counts in full.
    let windows = windows.take_while(|window| *window < span).chain([span]);
    let windows =
        windows.take_while(|window| *window <= MAX_WINDOW).filter(|window| *window >= MIN_WINDOW);
    let forecasts = windows.filter_map(|window| {
        let trend = Trend::over(history, window)?;
        let rate = trend.latest_rate(history, window);
        let room = (capacity - trend.peak).max(0.0);
        let eta = room / rate;
        let matters = trend.rate * window >= NOISE_SHARE * capacity && eta <= MAX_WINDOWS_AHEAD * window;
        (matters && !trend.has_reached_level_before(history, window, span)).then_some(Forecast {
            window,
            rate,
            eta_by_highs: room / rate_of_highs(history, window),
            is_full_enough: trend.peak >= MIN_FILL_SHARE * capacity,
            eta,
            floor_room: (capacity - trend.floor).max(0.0),
        })
    });
    forecasts.max_by_key(Forecast::is_imminent)
}

/// How fast the floor has risen over the last `window` seconds, steadily or not.
pub fn growth(history: &History, span: f64, window: f64) -> Option<f64> {
    let floor = |ages: std::ops::RangeInclusive<f64>| {
        let points =
            history.reaching(window).points(window).filter(|point| ages.contains(&point.age));
        points.map(|point| point.bytes).reduce(f64::min)
    };
    // A younger cgroup started from its first reading.
    let start = window.min(span);
    // A cgroup that is still has few readings.
    let before = floor(start * 0.75..=start).or_else(|| history.level_before(start))?;
    Some((floor(0.0..=start / 4.0)? - before) / (window * 0.75))
}

/// How fast the last eighth of the window has raised the highest reading in it. Positive, though
/// perhaps barely.
fn rate_of_highs(history: &History, window: f64) -> f64 {
    let (scale, eighth) = (history.reaching(window), window / 8.0);
    let highest = |is_older: bool| {
        let points = scale.points(window).filter(|point| (point.age > eighth) == is_older);
        points.max_by(|a, b| a.bytes.total_cmp(&b.bytes).then(b.age.total_cmp(&a.age)))
    };
    let pace = highest(false).zip(highest(true)).map(|(new, old)| {
        // A bucket keeps only its extremes, so the older high can be a bucket further back.
        (new.bytes - old.bytes) / (old.age - new.age).clamp(eighth, eighth + scale.width)
    });
    pace.unwrap_or(0.0).max(f64::MIN_POSITIVE)
}

/// A rising floor, and the peaks that ride on it, both carried forward to the present.
struct Trend {
    rate: f64,
    floor: f64,
    peak: f64,
}

impl Trend {
    fn over(history: &History, window: f64) -> Option<Self> {
        let (scale, quarter) = (history.reaching(window), window / 4.0);
        if !scale.may_have_risen(quarter) {
            return None;
        }
        // For each quarter, newest first, the extreme of the points as they would be today had
        // they grown at `rate` since.
        let extremes = |rate: f64, pick: fn(f64, f64) -> f64| {
            let mut extremes = [f64::NAN; 4];
            for Point { age, bytes } in scale.points(window) {
                let extreme = &mut extremes[((age / quarter) as usize).min(3)];
                *extreme = pick(*extreme, bytes + rate * age);
            }
            extremes
        };
        // Going by the floor makes the sawtooth of a garbage collector cancel out. An empty
        // quarter gives NaN, which fails each comparison.
        let floors = extremes(0.0, f64::min);
        let mean = (floors[0] - floors[3]) / (3.0 * quarter);
        if !(mean > 0.0
            && floors.windows(2).all(|pair| pair[0] - pair[1] >= MIN_QUARTER_SHARE * mean * quarter))
        {
            return None;
        }
        // A rising quarter has its floor at its start. With the trend taken out, the floor is
        // wherever growth lagged most, which shows at once that it has just stopped.
        let floors = extremes(mean, f64::min);
        let rate_since = |back: usize| mean + (floors[0] - floors[back]) / (back as f64 * quarter);
        let rate = rate_since(1).min(rate_since(2));
        if rate < MIN_QUARTER_SHARE * mean {
            return None;
        }
        // A height is expected again only if both of the last two quarters point to it.
        let (peaks, highest) = (extremes(rate, f64::max), extremes(0.0, f64::max)[0]);
        let latest = history.reaching(0.0).ranges().next()?.low.bytes;
        Some(Self { rate, floor: floors[0], peak: peaks[0].min(peaks[1]).min(highest).max(latest) })
    }

    /// A long window's rate lags behind growth that compounds. Speeding up must show twice,
    /// since once may be a step of a staircase.
    fn latest_rate(&self, history: &History, window: f64) -> f64 {
        let quicker = |than: f64, window| {
            Some(Self::over(history, window)?.rate).filter(|rate| *rate >= ACCELERATION_FACTOR * than)
        };
        quicker(self.rate, window / 2.0)
            .and_then(|rate| quicker(rate, window / 4.0))
            .unwrap_or(self.rate)
    }

    /// Whether the workload has climbed this high before and come down again, as a batch job or
    /// a slow collector does. A spike too brief to lift a bucket's low does not count.
    fn has_reached_level_before(&self, history: &History, window: f64, span: f64) -> bool {
        let scale = history.reaching((4.0 * window).max(MIN_LOOK_BACK).min(span));
        let earlier =
            scale.ranges().filter(|range| (0.75 * window..=span).contains(&range.high.age));
        let (low, high) = earlier.fold((f64::MIN, f64::MIN), |(low, high), range| {
            (low.max(range.low.bytes), high.max(range.high.bytes))
        });
        self.floor <= (low + 2.0 * self.rate * scale.width).min(high * (1.0 + NOISE_SHARE))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use model::{Bytes, Moment};

    use super::*;

    #[test]
    fn the_pace_of_a_straight_line_is_its_slope_wherever_the_buckets_fall() {
        let mut history = History::default();
        for tick in 0..1000 {
            history.push(Moment(0) + Duration::from_millis(200 * tick), Bytes::mib(tick));
            let window = history.span();
            let pace = rate_of_highs(&history, window) / Bytes::mib(5).as_f64();
            assert!(window < MIN_WINDOW || (pace - 1.0).abs() < 0.01, "{pace} over {window} s");
        }
    }
}
