//! What was known of a limit's memory when a kill came.

use model::{
    Breakdown, Bytes, Moment,
    event::{AgedBreakdown, Cause, HistoryPoint},
};

use super::{track::Track, trend::Forecast};

/// How far back a kill's history reaches, in seconds, unless the growth began earlier.
const HISTORY_SECONDS: f64 = 600.0;

/// Taken at the first victim, before later samples show the memory freed.
#[derive(Default)]
pub struct Evidence {
    pub memory: Option<AgedBreakdown>,
    pub history: Vec<HistoryPoint>,
    pub forecast: Option<Forecast>,
}

impl Evidence {
    pub fn take(track: &Track, forecast: Option<Forecast>, killed: Moment) -> Self {
        let memory = track.before(killed).map(|(at, breakdown)| AgedBreakdown {
            breakdown,
            age_seconds: super::seconds(killed - at),
        });
        let history = &track.history;
        let reach = forecast
            .map_or(HISTORY_SECONDS, |forecast| HISTORY_SECONDS.max(1.5 * forecast.window))
            .min(history.span());
        // Ages count from the latest reading, which can lie on either side of the kill.
        let offset =
            (killed - history.end()).as_secs_f64() - (history.end() - killed).as_secs_f64();
        let peaks = history.reaching(reach).ranges().map(|range| range.high);
        let mut history: Vec<_> = peaks
            .filter(|peak| peak.age <= reach && peak.age + offset >= 0.0)
            .map(|peak| HistoryPoint {
                seconds_before: ((peak.age + offset) * 10.0).round() / 10.0,
                unreclaimable_bytes: Bytes(peak.bytes as u64),
            })
            .collect();
        history.reverse();
        Self { memory, history, forecast }
    }

    /// The largest unreclaimable kind. Each of the readings is a lower bound: one from before the
    /// kill misses the last growth, one from after misses the victims, and theirs misses the rest.
    pub fn cause(
        &self,
        after: Option<Breakdown>,
        of_victims: Breakdown,
        limit: Option<Bytes>,
    ) -> Option<Cause> {
        let readings = [self.memory.map(|aged| aged.breakdown), after, Some(of_victims)];
        let sizes = Cause::ALL.map(|cause| {
            (
                readings
                    .iter()
                    .flatten()
                    .map(|reading| cause.size_in(reading))
                    .max()
                    .unwrap_or_default(),
                cause,
            )
        });
        let (largest, cause) = sizes.into_iter().max_by_key(|(size, _)| *size)?;
        // If more is unaccounted for than that, the cause may well be there.
        let unexplained = limit? - sizes.into_iter().map(|(size, _)| size).sum();
        (largest >= unexplained).then_some(cause)
    }
}
