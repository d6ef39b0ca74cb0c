//! The clocks.

use std::time::SystemTime;

use model::{Fact, Moment, WallTime};
use rustix::time::{ClockId, clock_gettime};

/// The offset between the clocks only changes in steps. A smaller difference is reading error.
const STEP_NS: u64 = 1_000_000;

pub fn now() -> Moment {
    let time = clock_gettime(ClockId::Monotonic);
    Moment(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// Notices when the wall clock is set.
#[derive(Default)]
pub struct WallClock {
    offset_ns: Option<i64>,
}

impl WallClock {
    pub fn check(&mut self) -> Option<Fact> {
        let (before, wall, after) = (now(), WallTime::from(SystemTime::now()), now());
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
