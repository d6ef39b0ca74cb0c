//! Decides how often a cgroup is sampled. The higher the risk of a kill, the faster the pace.

use std::time::Duration;

use model::{Bytes, Moment, Pace};

use super::limits::Fill;

/// A cgroup that would be full within this many seconds, at its latest rate, is urgent.
const URGENT_HORIZON: f64 = 60.0;
/// A cgroup stays urgent for this long, because growth comes in steps.
const MIN_URGENT_DURATION: Duration = Duration::from_secs(10);
/// Growth counts only above the highest reading of the last two such intervals, so that noise near
/// a limit is not urgent for ever.
const PEAK_INTERVAL: Duration = Duration::from_secs(15);

/// A cgroup is sampled at [`Pace::Close`] when a limit above it is this full.
const CLOSE_SHARE: f64 = 0.75;

#[derive(Default)]
pub struct Pacer {
    pub pace: Pace,
    last: Option<Moment>,
    /// The highest level in the current `PEAK_INTERVAL`.
    peak: Bytes,
    previous_peak: Bytes,
    /// The highest level between the last sample and the next.
    unsampled_peak: Bytes,
    interval_ends: Moment,
    urgent_until: Moment,
}

impl Pacer {
    /// Returns the new pace when it changes. `fills` are the limits above the cgroup.
    pub fn update(
        &mut self,
        at: Moment,
        level: Bytes,
        fills: impl Iterator<Item = Fill>,
        is_stalled: bool,
    ) -> Option<Pace> {
        let rise = (level - self.peak.max(self.previous_peak)).as_f64();
        let rate = self.last.map_or(0.0, |last| rise / (at - last).as_secs_f64());
        self.last = Some(at);

        if at >= self.interval_ends {
            self.previous_peak = self.peak;
            self.peak = Bytes::ZERO;
            self.interval_ends = at + PEAK_INTERVAL;
        }
        self.peak = self.peak.max(level).max(std::mem::take(&mut self.unsampled_peak));

        let mut is_close = is_stalled;
        for fill in fills {
            if rate * URGENT_HORIZON > fill.room().as_f64() {
                self.urgent_until = at + MIN_URGENT_DURATION;
            }
            // A limit that others have filled is no reason to watch a small cgroup.
            if fill.share() >= CLOSE_SHARE && level >= fill.room() {
                is_close = true;
            }
        }

        let pace = if at < self.urgent_until {
            Pace::Urgent
        } else if is_close {
            Pace::Close
        } else {
            Pace::Quiet
        };
        self.change_to(pace)
    }

    /// Notes a level from before the next sample.
    pub fn note(&mut self, level: Bytes) {
        self.unsampled_peak = self.unsampled_peak.max(level);
    }

    /// Returns `pace` if it is new.
    pub fn change_to(&mut self, pace: Pace) -> Option<Pace> {
        if pace == self.pace {
            return None;
        }
        self.pace = pace;
        Some(pace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pace after two minutes under a limit of 32 MiB. `level` gives the KiB in use at each
    /// second.
    fn pace(level: impl Fn(u64) -> u64) -> Pace {
        let mut pacer = Pacer::default();
        let limit = Bytes::mib(32);
        for second in 0..120 {
            let level = Bytes(level(second) << 10);
            let fill = Fill { limit, capacity: limit, level };
            pacer.update(Moment(0) + Duration::from_secs(second), level, [fill].into_iter(), false);
        }
        pacer.pace
    }

    #[test]
    fn a_leak_near_its_limit_is_urgent_and_noise_there_is_only_close() {
        assert_eq!(pace(|second| 240 * second), Pace::Urgent);
        assert_eq!(pace(|second| 28_000 + 500 * (second % 4)), Pace::Close);
        assert_eq!(pace(|second| 8_000 + 500 * (second % 4)), Pace::Quiet);
    }
}
