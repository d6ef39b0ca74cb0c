//! Finds the binaries of short programs, such as those that a script or a build runs.
//!
//! Such a program has ended before the agent may read its binary. So the binary never becomes known,
//! and each start would wake the agent for nothing.

use std::{collections::HashMap, time::Duration};

use agent_common::parse::BinaryKey;
use model::Moment;

/// A binary is *fleeting* once the [`Miss`]es in a row add up to this, in one period.
const MISSES: u8 = 4;
const PERIOD: Duration = Duration::from_secs(10);
/// The reports of a fleeting binary are put off for this long, and then it gets another chance.
pub const DEFERRAL: Duration = Duration::from_mins(1);

/// Why an inspection could not read a binary, and how much that counts.
#[derive(Clone, Copy)]
pub enum Miss {
    /// The agent may be quicker the next time.
    HasEnded = 1,
    /// The binary's mount makes the agent wait, however quick it is.
    TooYoung = 2,
}

#[derive(Default)]
pub struct Fleeting {
    misses: HashMap<[u64; 4], u8>,
    period_ends: Moment,
}

impl Fleeting {
    /// Counts an inspection that could not read a binary. Returns whether that makes it fleeting.
    pub fn missed(&mut self, binary: BinaryKey, miss: Miss, now: Moment) -> bool {
        if now >= self.period_ends {
            *self = Self { misses: HashMap::new(), period_ends: now + PERIOD };
        }
        let misses = self.misses.entry(zerocopy::transmute!(binary)).or_default();
        *misses = misses.saturating_add(miss as u8);
        *misses >= MISSES
    }

    pub fn was_read(&mut self, binary: BinaryKey) {
        let key: [u64; 4] = zerocopy::transmute!(binary);
        self.misses.remove(&key);
    }
}

#[test]
fn a_binary_is_fleeting_only_if_it_is_missed_often_and_never_read() {
    let binary = BinaryKey { file_system: 1, inode: 2, size: 3, modified: 4 };
    let is_ever_fleeting = |seconds_apart: u64, read_every: u64| {
        let mut fleeting = Fleeting::default();
        (1..100).any(|run| {
            if run % read_every == 0 {
                fleeting.was_read(binary);
            }
            fleeting.missed(
                binary,
                Miss::HasEnded,
                Moment(0) + Duration::from_secs(run * seconds_apart),
            )
        })
    };
    assert!(is_ever_fleeting(1, 100));
    assert!(!is_ever_fleeting(10, 100), "a crash loop");
    assert!(!is_ever_fleeting(1, 3));
}
