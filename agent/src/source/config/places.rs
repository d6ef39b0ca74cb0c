//! The files and volumes whose changes the probes report.

use agent_common::change::KnownPlace;
use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use model::change::{Place, Version};

use crate::source::bpf::{Plain, take};

/// The kernel's map of the places that some process has loaded.
pub struct KnownPlaces(HashMap<MapData, u64, Plain<KnownPlace>>);

impl KnownPlaces {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        take(ebpf, "KNOWN_PLACES").map(Self)
    }

    pub fn contains(&self, place: Place) -> bool {
        self.0.get(&place.0, 0).is_ok()
    }

    pub fn all(&self) -> impl Iterator<Item = Place> {
        self.0.keys().flatten().map(Place)
    }

    /// Records a new version of a known place. Returns false if the place is unknown, if it already
    /// has this version, or if the write fails.
    pub fn update(&mut self, place: Place, Version(version): Version) -> bool {
        // Only the probes may add an entry, because they count each cgroup's share of the map.
        const IF_PRESENT: u64 = aya_obj::generated::BPF_EXIST as u64;

        let Ok(Plain(known)) = self.0.get(&place.0, 0) else { return false };
        if known.version == version {
            return false;
        }
        self.0.insert(place.0, Plain(KnownPlace { version, ..known }), IF_PRESENT).is_ok()
    }
}
