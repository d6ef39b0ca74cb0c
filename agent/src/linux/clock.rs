//! The monotonic clock, which the probes read too.

use model::Moment;
use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Moment {
    let time = clock_gettime(ClockId::Monotonic);
    Moment(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
