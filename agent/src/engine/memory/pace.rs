//! How often a cgroup is sampled: faster as its risk rises.

use std::time::Duration;

use super::limits::Fill;
use crate::model::{Bytes, Moment, Pace};

/// A cgroup that would be full within this many seconds, at its latest rate, is urgent.
const SOON: f64 = 60.0;
/// It stays so for this long, since growth comes in steps.
const LINGER: Duration = Duration::from_secs(10);
/// A limit that is this full is close.
const CLOSE: f64 = 0.75;

#[derive(Default)]
pub struct Pacer {
    pace: Pace,
    last: Option<(Moment, Bytes)>,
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
        let rate = self
            .last
            .replace((at, level))
            .map_or(0.0, |(then, before)| (level - before).as_f64() / (at - then).as_secs_f64());
        let mut is_close = is_strained;
        for fill in fills {
            if rate * SOON > fill.room().as_f64() {
                self.urgent_until = at + LINGER;
            }
            // A limit that others have filled is no reason to watch a small cgroup.
            is_close |= fill.share() >= CLOSE && level >= fill.room();
        }
        let pace = match is_close {
            _ if at < self.urgent_until => Pace::Urgent,
            true => Pace::Close,
            false => Pace::Quiet,
        };
        (std::mem::replace(&mut self.pace, pace) != pace).then_some(pace)
    }
}
