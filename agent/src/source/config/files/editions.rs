//! Numbers the contents of plain files and directories.

use std::collections::HashMap;

use model::{FairMap, Holder, change::Place};

use crate::source::config::examiner::History;

/// This is twice as many as the engine follows.
const MAX_FILES: usize = 16_384;

#[derive(Default)]
pub struct Editions {
    files: FairMap<Place, Known>,
    /// The edition of each content in `files`, and of some that have left them since the last cleanup.
    by_hash: HashMap<u64, u32>,
    last_edition: u32,
}

struct Known {
    history: History,
    /// Whether the file has been read since the last call of [`Editions::keep_only`].
    is_fresh: bool,
}

impl Editions {
    /// Returns the edition of the content that `place` holds, or `None` if there is no room to
    /// remember it. `former` is the place that the same path led to before.
    pub fn number(
        &mut self,
        holder: Holder,
        former: Place,
        place: Place,
        hash: u64,
    ) -> Option<u32> {
        // A symlink can be pointed at any other file, so equal content has one edition everywhere.
        let edition = *self.by_hash.entry(hash).or_insert_with(|| {
            self.last_edition = self.last_edition.wrapping_add(1);
            self.last_edition
        });

        let earlier = self.files.get(&place).or(self.files.get(&former));
        let mut history = earlier.map(|file| file.history.clone()).unwrap_or_default();
        history.push(hash, edition);
        self.files.insert(holder, place, Known { history, is_fresh: true });
        if self.files.evict_beyond(MAX_FILES).is_some() { None } else { Some(edition) }
    }

    /// Forgets the files that are not in `places`, which must be sorted.
    pub fn keep_only(&mut self, places: &[Place]) {
        // The engine may not know of a fresh file yet, so that stays until the next call.
        self.files.retain(|place, file| {
            std::mem::take(&mut file.is_fresh) || places.binary_search(place).is_ok()
        });
        self.by_hash = self.files.values().flat_map(|file| file.history.contents()).collect();
    }
}
