//! The level of memory over time, which every chart of a story shows.

use model::{
    Bytes, READING_DELAY,
    event::{Death, DeathBy, Scope, Situation},
};

/// A last reading that is nearer to the limit than this share of it already shows how the story ended.
const MIN_JUMP_SHARE: f64 = 0.05;

pub struct Levels {
    pub title: &'static str,
    /// Each has its seconds before the event. The oldest comes first.
    pub readings: Vec<(f64, Bytes)>,
    /// The level at a kill, if memory got there after the last reading.
    pub jump_to: Option<Bytes>,
    /// How many of `readings` were taken. One more may have been inferred, to end just before a jump.
    taken: usize,
}

impl Levels {
    pub fn of(situation: Situation, death: Option<&Death>) -> Self {
        let title = match (situation.by, death) {
            (Some(DeathBy::Eviction), _) => "The working set, as kubelet measures it",
            (Some(DeathBy::Runtime), Some(_)) => "Unreclaimable memory of the workload",
            (Some(DeathBy::Runtime), None) => "The old generation of the heap",
            (_, Some(_)) => "Unreclaimable memory under the limit",
            (_, None) => "Unreclaimable memory",
        };
        let mut readings: Vec<_> = match death {
            Some(death) => {
                let points = death.history.iter();
                points.map(|point| (point.seconds_before, point.unreclaimable_bytes)).collect()
            }
            None => situation.timeline.map(|timeline| timeline.levels.clone()).unwrap_or_default(),
        };
        let taken = readings.len();
        let jump_to = death.and_then(jump_to);
        // An earlier jump would have been read.
        if let (Some(_), Some(&(age, level))) = (jump_to, readings.last())
            && age > READING_DELAY
        {
            readings.push((READING_DELAY, level));
        }
        Self { title, readings, jump_to, taken }
    }

    pub fn taken(&self) -> &[(f64, Bytes)] {
        &self.readings[..self.taken]
    }

    /// The readings, and then the level at the kill.
    pub fn all(&self) -> Vec<(f64, Bytes)> {
        self.readings.iter().copied().chain(self.jump_to.map(|level| (0.0, level))).collect()
    }
}

/// The kernel kills in a cgroup only when that is at its limit and nothing can be reclaimed. Any other death can
/// come at any level.
fn jump_to(death: &Death) -> Option<Bytes> {
    let limit = death.limit_bytes.filter(|_| death.by.is_none() && death.scope == Scope::Cgroup)?;
    let last = death.history.last()?.unreclaimable_bytes;
    (last.as_f64() < (1.0 - MIN_JUMP_SHARE) * limit.as_f64()).then_some(limit)
}
