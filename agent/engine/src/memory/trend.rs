//! Finds steady growth in a history, and forecasts when that growth will reach a limit.
//!
//! Windows of increasing length are tried, each ending at the latest reading. A window is split
//! into quarters, and the lowest level in a quarter is its *floor*. Growth is steady if the floor
//! rises from each quarter to the next. `docs/internals/memory-methods.md` explains the method to
//! operators.

use std::iter;

use model::forecast::Forecast;

use super::history::{History, Point};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

/// The shortest window, in seconds. Shorter growth is a program starting, or one large allocation.
const MIN_WINDOW: f64 = 6.0;
const MAX_WINDOW: f64 = 8.0 * DAY;
/// Each window tried is this much longer than the last.
const WINDOW_FACTOR: f64 = 1.2;
/// Growth is steady when every quarter of the window rises by this share of their average.
/// Below that, the growth has stopped, is slowing as a warm-up does, or was a single step.
const MIN_QUARTER_SHARE: f64 = 0.5;
/// Growth is expected to continue for this share of the time for which it has lasted. A larger
/// share would warn sooner, but would also warn of more caches that are about to stop growing.
const HORIZON_SHARE: f64 = 0.3;
/// Most caches fill within an hour, so growth that has outlasted that gets this share.
const LONG_HORIZON_SHARE: f64 = 0.4;
/// Growth of up to this many seconds may be only the daily rise in traffic.
const LONGEST_DAILY_RISE: f64 = 16.0 * HOUR;
const MAX_HORIZON_IN_DAILY_RISE: f64 = 2.0 * HOUR;
const MAX_HORIZON: f64 = 2.0 * DAY;
/// The shortest notice that is useful, in seconds.
const MIN_HORIZON: f64 = 6.5;
/// Growth is brief until it has lasted this many seconds.
const BRIEF_WINDOW: f64 = 20.0;
/// Brief growth with less than this many seconds left is a burst. It will be over, one way or the
/// other, before anything can act on a warning.
const BURST_SECONDS: f64 = 5.0;
/// Brief growth by less than this share of the limit is usually garbage that will be collected.
const MIN_BRIEF_SHARE: f64 = 0.25;
/// No warning comes before the limit is this full. Many programs take half of their limit to start.
pub const MIN_FILL_SHARE: f64 = 0.6;
/// Growth is speeding up when each halving of the window shows a rate this much higher.
const ACCELERATION_FACTOR: f64 = 1.15;
/// A forecast this many windows ahead is too far out to mention.
const MAX_WINDOWS_AHEAD: f64 = 4.0;
/// The search for an earlier climb goes four windows back, and at least this many seconds.
const MIN_LOOK_BACK: f64 = 180.0;
/// Over a window, growth of less than this share of the limit is noise.
const NOISE_SHARE: f64 = 0.01;
/// A window without growth is tried again once it has moved by this share of its length.
const RETRY_SHARE: f64 = 1.0 / 64.0;
/// A trend's rate is that of this share of its window before the present.
const RATE_LAG_SHARE: f64 = 0.3;

/// Forecasts when `history` will reach `capacity`, from its last `span` seconds. An imminent
/// forecast is preferred to any other, and after that the forecast with the longest window.
///
/// `no_growth_at` is the history's span at the last search, if that found nothing.
pub fn forecast(
    history: &History,
    span: f64,
    capacity: f64,
    no_growth_at: Option<f64>,
) -> Option<Forecast> {
    let has_moved = |window: &f64| {
        let steps = |time: f64| (time / (window * RETRY_SHARE)) as u64;
        *window >= span || no_growth_at.is_none_or(|then| steps(then) != steps(history.span()))
    };
    let forecasts = windows(span)
        .filter(has_moved)
        .filter_map(|window| forecast_over(history, window, span, capacity));
    // Of equal elements, `max_by_key` returns the last.
    forecasts.max_by_key(|forecast| forecast.is_imminent)
}

/// A kill that is forecast within this many seconds causes a warning.
fn horizon(window: f64) -> f64 {
    let share = if window < HOUR { HORIZON_SHARE } else { LONG_HORIZON_SHARE };
    let most = if window < LONGEST_DAILY_RISE { MAX_HORIZON_IN_DAILY_RISE } else { MAX_HORIZON };
    (share * window).clamp(MIN_HORIZON, most)
}

/// Yields the lengths of the windows to try, shortest first.
fn windows(span: f64) -> impl Iterator<Item = f64> {
    iter::successors(Some(MIN_WINDOW), |window| Some(window * WINDOW_FACTOR))
        .take_while(move |window| *window < span)
        // The whole span is a window too, so that a leak from the very start counts in full.
        .chain([span])
        .take_while(|window| *window <= MAX_WINDOW)
        .filter(|window| *window >= MIN_WINDOW)
}

fn forecast_over(history: &History, window: f64, span: f64, capacity: f64) -> Option<Forecast> {
    let least_rise = MIN_QUARTER_SHARE * NOISE_SHARE * capacity / 4.0;
    if !history.reaching(window).may_have_risen(window / 4.0, least_rise) {
        return None;
    }
    let trend = Trend::over(history, window)?;
    let (rate, acceleration) = trend.latest_rate(history, window);
    let room = (capacity - trend.peak).max(0.0);
    let eta_at = |rate: f64| match acceleration {
        Some(per_second) => (per_second * room / rate).ln_1p() / per_second,
        None => room / rate,
    };
    let eta = eta_at(rate);

    let grown_share = trend.rate * window / capacity;
    let matters = grown_share >= NOISE_SHARE && eta <= MAX_WINDOWS_AHEAD * window;
    if !matters || trend.has_reached_level_before(history, window, span) {
        return None;
    }
    let is_passing =
        window < BRIEF_WINDOW && (eta < BURST_SECONDS || grown_share < MIN_BRIEF_SHARE);
    let horizon = horizon(window);
    // Growth that is levelling off shows first in the rate at which new highs are set.
    let is_near = eta.max(eta_at(rate_of_highs(history, window))) <= horizon;
    Some(Forecast {
        window,
        rate,
        eta,
        horizon,
        floor_room: (capacity - trend.floor).max(0.0),
        is_imminent: is_near && !is_passing && trend.peak >= MIN_FILL_SHARE * capacity,
        earlier_lives: None,
    })
}

/// The rate of the growth over the last `window` seconds, if that is steady.
pub fn steady_rate(history: &History, window: f64) -> Option<f64> {
    Trend::over(history, window).map(|trend| trend.rate)
}

/// As much of this many seconds as a history holds.
pub fn longest_window(seconds: f64) -> f64 {
    seconds.min(MAX_WINDOW)
}

/// How fast the floor has risen over the last `window` seconds, steadily or not.
pub fn growth(history: &History, span: f64, window: f64) -> Option<f64> {
    let floor = |ages: std::ops::RangeInclusive<f64>| {
        let points =
            history.reaching(window).points(window).filter(|point| ages.contains(&point.age));
        points.map(|point| point.bytes).reduce(f64::min)
    };
    // For a cgroup that is younger than the window, growth counts from its first reading.
    let start = window.min(span);
    // An idle cgroup has few readings, so the oldest quarter may have none.
    let before = floor(start * 0.75..=start).or_else(|| history.level_before(start))?;
    let recent = floor(0.0..=start / 4.0)?;
    Some((recent - before) / (window * 0.75))
}

/// How fast the window's highest reading has risen during the last eighth of the window. The result
/// is always positive, so that it can be a divisor.
pub fn rate_of_highs(history: &History, window: f64) -> f64 {
    let scale = history.reaching(window);
    let eighth = window / 8.0;
    let highest = |is_older: bool| {
        let points = scale.points(window).filter(|point| (point.age > eighth) == is_older);
        points.max_by(|a, b| a.bytes.total_cmp(&b.bytes).then(b.age.total_cmp(&a.age)))
    };

    let Some(new) = highest(false) else { return f64::MIN_POSITIVE };
    let Some(old) = highest(true) else { return f64::MIN_POSITIVE };

    // A bucket keeps only its extremes, so the older high can be a bucket further back.
    let elapsed = (old.age - new.age).clamp(eighth, eighth + scale.width);
    ((new.bytes - old.bytes) / elapsed).max(f64::MIN_POSITIVE)
}

/// A rising floor and the peaks above it, both projected to the present.
struct Trend {
    rate: f64,
    floor: f64,
    peak: f64,
}

impl Trend {
    /// Returns `None` unless the growth over the last `window` seconds is steady.
    fn over(history: &History, window: f64) -> Option<Self> {
        let scale = history.reaching(window);
        let quarter = window / 4.0;

        // This projects every point to the present at `rate`, and returns the lowest or the highest
        // result in each quarter, newest quarter first.
        let extremes = |rate: f64, pick: fn(f64, f64) -> f64| {
            let mut extremes = [f64::NAN; 4];
            for Point { age, bytes } in scale.points(window) {
                let extreme = &mut extremes[((age / quarter) as usize).min(3)];
                *extreme = pick(*extreme, bytes + rate * age);
            }
            extremes
        };

        // Using the floor makes the sawtooth of a garbage collector cancel out. An empty
        // quarter gives NaN, which fails each comparison.
        let floors = extremes(0.0, f64::min);
        let mean = (floors[0] - floors[3]) / (3.0 * quarter);
        let is_steady = mean > 0.0
            && floors
                .windows(2)
                .all(|pair| pair[0] - pair[1] >= MIN_QUARTER_SHARE * mean * quarter);
        if !is_steady {
            return None;
        }

        // A rising quarter has its floor at its start. With the trend taken out, the floor is
        // wherever growth lagged most, which shows at once if growth has just stopped.
        let floors = extremes(mean, f64::min);
        let rate_since = |back: usize| mean + (floors[0] - floors[back]) / (back as f64 * quarter);
        let rate = rate_since(1).min(rate_since(2));
        if rate < MIN_QUARTER_SHARE * mean {
            return None;
        }

        let peaks = extremes(rate, f64::max);
        let latest = history.reaching(0.0).ranges().next()?.low.bytes;
        // A peak is expected again only if both of the last two quarters point to it. But over most
        // of a day, what ends a leak is the next daily peak or nightly job.
        let spans_a_day = window >= LONGEST_DAILY_RISE;
        let expected_peak = if spans_a_day {
            peaks.into_iter().fold(0.0, f64::max)
        } else {
            peaks[0].min(peaks[1])
        };
        // A slow trend must not be credited with a recent rise that is larger than its own.
        if latest - expected_peak > rate * window {
            return None;
        }
        let highest = if spans_a_day { expected_peak } else { extremes(0.0, f64::max)[0] };
        let peak = expected_peak.min(highest).max(latest);
        Some(Self { rate, floor: floors[0], peak })
    }

    /// Returns the latest rate, and the share by which that rises each second if growth accelerates.
    /// The acceleration must show twice, because a single jump may be one step of a staircase.
    fn latest_rate(&self, history: &History, window: f64) -> (f64, Option<f64>) {
        if let Some(half) = Self::over(history, window / 2.0)
            && half.rate >= ACCELERATION_FACTOR * self.rate
            && let Some(quarter) = Self::over(history, window / 4.0)
            && quarter.rate >= ACCELERATION_FACTOR * half.rate
        {
            let lag = RATE_LAG_SHARE * window;
            let earlier = (half.rate / self.rate).ln() / (lag / 2.0);
            let later = (quarter.rate / half.rate).ln() / (lag / 4.0);
            (quarter.rate, Some(earlier.min(later)))
        } else {
            (self.rate, None)
        }
    }

    /// Whether the workload has climbed this high before and come down again, as a batch job or
    /// a slow collector does. A spike too brief to lift a bucket's low does not count.
    fn has_reached_level_before(&self, history: &History, window: f64, span: f64) -> bool {
        let scale = history.reaching((4.0 * window).max(MIN_LOOK_BACK).min(span));
        let earlier =
            scale.ranges().filter(|range| (0.75 * window..=span).contains(&range.high.age));
        let mut highest_low = f64::MIN;
        let mut highest_high = f64::MIN;
        for range in earlier {
            highest_low = highest_low.max(range.low.bytes);
            highest_high = highest_high.max(range.high.bytes);
        }

        // While the level climbs, a bucket's low lags behind it by the growth within the bucket.
        let sustained = highest_low + 2.0 * self.rate * scale.width;
        self.floor <= sustained.min(highest_high * (1.0 + NOISE_SHARE))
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
