//! Saves the tracks and the warnings for the next agent, and takes over those of the last.

use model::{
    checkpoint::{Entry, SavedTrack},
    forecast::{Pool, Warning},
};

use super::{Memory, track::Track};
use crate::cgroups::Cgroups;

/// The tracks share this much detail, so that a crowded node writes little more than a full one.
/// One unit is up to 28 readings.
const TOTAL_DETAIL: usize = 6000;
/// With less, a quarter of a window could have no reading.
const MIN_DETAIL: usize = 3;
const MAX_DETAIL: usize = 11;

impl Memory {
    pub fn save_warnings(&self, entries: &mut Vec<Entry>) {
        self.warnings.save(entries);
    }

    pub fn save_tracks(&self, cgroups: &Cgroups) -> Vec<Entry> {
        let detail = (TOTAL_DETAIL / self.known.tracks.len().max(1)).clamp(MIN_DETAIL, MAX_DETAIL);
        let living = self.known.tracks.iter().filter(|(pool, _)| cgroups.has_pool(**pool));
        living.map(|(pool, track)| Entry::Track(*pool, track.save(detail as u32).into())).collect()
    }

    pub fn restore_warning(&mut self, saved: Warning, cgroups: &Cgroups) {
        if cgroups.tree.workload(Some(saved.cgroup)).is_some() {
            self.warnings.restore(saved);
        }
    }

    pub fn restore_track(&mut self, pool: Pool, saved: SavedTrack, cgroups: &Cgroups) {
        if cgroups.has_pool(pool) {
            self.known.tracks.entry(pool).or_insert_with(|| Track::restore(saved).into());
        }
    }
}
