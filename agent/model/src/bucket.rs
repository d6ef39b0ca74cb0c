//! A token bucket, kept as the time at which it will be full again.

use std::time::Duration;

use super::Moment;

#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket(Moment);

impl Bucket {
    /// Allows `burst` at once, and then one each `interval`.
    pub fn admit(&mut self, interval: Duration, burst: u32, now: Moment) -> bool {
        let admitted = self.0 - now <= interval * burst.saturating_sub(1);
        if admitted {
            self.0 = now.max(self.0) + interval;
        }
        admitted
    }

    pub fn is_full(self, now: Moment) -> bool {
        self.0 <= now
    }
}
