//! How often a cgroup is sampled: faster as its risk rises.

use std::time::Duration;

use model::{Bytes, Moment, Pace};

use super::limits::Fill;

/// A cgroup that would be full within this many seconds, at its latest rate, is urgent.
const URGENT_HORIZON: f64 = 60.0;
/// It stays so for this long, since growth comes in steps.
const MIN_URGENT_DURATION: Duration = Duration::from_secs(10);
/// Growth counts only above the highest reading of the last two such spells, so that noise near a
/// limit is not urgent for ever.
const PEAK_INTERVAL: Duration = Duration::from_secs(15);

/// A limit that is this full is close.
const CLOSE_SHARE: f64 = 0.75;

#[derive(Default)]
pub struct Pacer {
    pace: Pace,
    last: Option<Moment>,
    /// Of this spell and the one before.
    highs: [Bytes; 2],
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
        is_strained: bool,
    ) -> Option<Pace> {
        let rise = (level - self.highs[0].max(self.highs[1])).as_f64();
        let rate = self.last.replace(at).map_or(0.0, |then| rise / (at - then).as_secs_f64());
        if at >= self.interval_ends {
            (self.highs, self.interval_ends) = ([Bytes::ZERO, self.highs[0]], at + PEAK_INTERVAL);
        }
        self.highs[0] = self.highs[0].max(level);
        let mut is_close = is_strained;
        for fill in fills {
            if rate * URGENT_HORIZON > fill.room().as_f64() {
                self.urgent_until = at + MIN_URGENT_DURATION;
            }
            // A limit that others have filled is no reason to watch a small cgroup.
            is_close |= fill.share() >= CLOSE_SHARE && level >= fill.room();
        }
        let pace = match is_close {
            _ if at < self.urgent_until => Pace::Urgent,
            true => Pace::Close,
            false => Pace::Quiet,
        };
        (std::mem::replace(&mut self.pace, pace) != pace).then_some(pace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After two minutes of readings, each in KiB of a limit of 32 MiB.
    fn pace(level: impl Fn(u64) -> u64) -> Pace {
        let (mut pacer, limit) = (Pacer::default(), Bytes::mib(32));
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
