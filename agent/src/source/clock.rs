//! The source that reports the offset between the wall clock and the monotonic clock.

use std::time::SystemTime;

use model::{Fact, Observation, WallTime};

use super::{Node, Source, Turn};
use crate::linux::clock;

/// The offset only changes when the wall clock is stepped. A smaller change is measurement error.
const MIN_STEP_NS: u64 = 1_000_000;

/// Notices when the wall clock is set.
#[derive(Default)]
pub struct WallClock {
    offset_ns: Option<i64>,
}

impl Source for WallClock {
    type Options = ();

    fn start((): (), _: &mut Node) -> Self {
        Self::default()
    }

    fn poll(&mut self, turn: Turn, _: &mut Node) -> Vec<Observation> {
        turn.stamp(self.check())
    }
}

impl WallClock {
    /// Returns the offset on the first call, and later whenever the offset has changed.
    fn check(&mut self) -> Option<Fact> {
        // The first measurement is retried until it succeeds. A later one waits for the next turn.
        let mut measured = measure_offset_ns();
        while measured.is_none() && self.offset_ns.is_none() {
            measured = measure_offset_ns();
        }
        let offset_ns = measured?;

        if self.offset_ns.is_some_and(|known| known.abs_diff(offset_ns) < MIN_STEP_NS) {
            return None;
        }
        self.offset_ns = Some(offset_ns);
        Some(Fact::Clock { offset_ns })
    }
}

/// Returns `None` if the thread was preempted between the readings, which would look like a step.
fn measure_offset_ns() -> Option<i64> {
    let before = clock::now();
    let wall = WallTime::from(SystemTime::now());
    let after = clock::now();
    if after.0 - before.0 > MIN_STEP_NS / 2 {
        return None;
    }
    Some(wall.0.wrapping_sub(before.0) as i64)
}
