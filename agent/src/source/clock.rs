//! The source that tells how the wall clock stands to the monotonic clock.

use std::time::SystemTime;

use model::{Fact, Observation, WallTime};

use super::{Node, Source, Turn};
use crate::linux::clock;

/// The offset between the clocks only changes in steps. A smaller difference is reading error.
const STEP_NS: u64 = 1_000_000;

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
    fn check(&mut self) -> Option<Fact> {
        let before = clock::now();
        let wall = WallTime::from(SystemTime::now());
        let after = clock::now();
        // Being preempted between the readings would look like a step.
        if after.0 - before.0 > STEP_NS / 2 {
            return if self.offset_ns.is_none() { self.check() } else { None };
        }
        let offset_ns = wall.0.wrapping_sub(before.0) as i64;
        if self.offset_ns.is_some_and(|known| known.abs_diff(offset_ns) < STEP_NS) {
            return None;
        }
        self.offset_ns = Some(offset_ns);
        Some(Fact::Clock { offset_ns })
    }
}
