//! Saves what was known of a pool's memory at the time of a kill.

use model::{
    Breakdown, Bytes, Moment,
    event::{AgedBreakdown, Cause, HistoryPoint},
    forecast::Forecast,
};

use super::{
    history::{History, Range},
    track::Track,
};
use crate::events::seconds;

/// How far back a kill's history reaches, in seconds, unless the growth began earlier.
const HISTORY_SECONDS: f64 = 600.0;

/// The evidence is taken at the first victim, before later samples show the memory as freed.
#[derive(Default)]
pub struct Evidence {
    pub memory: Option<AgedBreakdown>,
    pub history: Vec<HistoryPoint>,
    pub forecast: Option<Forecast>,
}

impl Evidence {
    pub fn take(track: &Track, forecast: Option<Forecast>, killed: Moment) -> Self {
        let memory = track
            .before(killed)
            .map(|(at, breakdown)| AgedBreakdown { breakdown, age_seconds: seconds(killed - at) });
        Self { memory, history: peaks_before(&track.history, forecast, killed), forecast }
    }

    /// The largest kind of unreclaimable memory.
    ///
    /// Each reading is only a lower bound. The one from before the kill misses the last growth, the
    /// one from `after` misses the victims, and the one `of_victims` misses the other processes.
    pub fn cause(
        &self,
        after: Option<Breakdown>,
        of_victims: Breakdown,
        limit: Option<Bytes>,
    ) -> Option<Cause> {
        let readings = [self.memory.map(|aged| aged.breakdown), after, Some(of_victims)];
        let size_of = |cause: Cause| {
            let sizes = readings.iter().flatten().map(|reading| cause.size_in(reading));
            sizes.max().unwrap_or_default()
        };
        let largest = Cause::ALL.into_iter().max_by_key(|cause| size_of(*cause))?;

        // If more memory is unexplained than the largest kind holds, the cause may well be there.
        let explained: Bytes = Cause::ALL.into_iter().map(size_of).sum();
        let unexplained = limit? - explained;
        if size_of(largest) >= unexplained { Some(largest) } else { None }
    }
}

/// The highest level in each bucket of the history up to `time`, oldest first. A fall to less than half
/// follows its peak, so that a chart shows when nothing ran.
pub fn peaks_before(
    history: &History,
    forecast: Option<Forecast>,
    time: Moment,
) -> Vec<HistoryPoint> {
    let wanted = match forecast {
        Some(forecast) => HISTORY_SECONDS.max(1.5 * forecast.window),
        None => HISTORY_SECONDS,
    };
    let reach = wanted.min(history.span());
    // Ages count from the latest reading, which can lie on either side of `time`. Subtraction
    // saturates, so one of these two terms is zero.
    let offset = (time - history.end()).as_secs_f64() - (history.end() - time).as_secs_f64();

    let mut points = Vec::new();
    let newest_first = history.reaching(reach).ranges().flat_map(|Range { low, high }| {
        let has_fallen = low.age <= high.age && low.bytes < high.bytes / 2.0;
        has_fallen.then_some(low).into_iter().chain([high])
    });
    for peak in newest_first {
        let seconds_before = peak.age + offset;
        if peak.age <= reach && seconds_before >= 0.0 {
            points.push(HistoryPoint {
                seconds_before: (seconds_before * 10.0).round() / 10.0,
                unreclaimable_bytes: Bytes(peak.bytes as u64),
            });
        }
    }
    points.reverse();
    points
}
