//! A token bucket, for rate limits.

use std::time::Duration;

use super::Moment;

/// A token bucket. Its only state is the time at which it will be full again, so the caller passes
/// the rate with each call. The default bucket is full.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket(Moment);

impl Bucket {
    /// Takes a token, and returns whether there was one. The bucket holds `burst` tokens, and gains
    /// one every `interval`.
    pub fn admit(&mut self, interval: Duration, burst: u32, now: Moment) -> bool {
        let time_until_full = self.0 - now;
        let admitted = time_until_full <= interval * burst.saturating_sub(1);
        if admitted {
            self.0 = now.max(self.0) + interval;
        }
        admitted
    }

    /// A full bucket behaves like a new one, so the caller can discard it.
    pub fn is_full(self, now: Moment) -> bool {
        self.0 <= now
    }
}
