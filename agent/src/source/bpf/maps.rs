//! Helpers for reading and writing the probes' maps.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{HashMap, MapData, RingBuf},
};
use model::{Loss, Losses};
use zerocopy::IntoBytes;

/// The most records that one call takes from a ring, so that a flood cannot starve other work.
const MAX_BATCH: usize = 4096;

/// A ring buffer that the probes write records to.
pub struct Ring(RingBuf<MapData>);

impl Ring {
    pub fn take(ebpf: &mut Ebpf, name: &str) -> Result<Self> {
        take(ebpf, name).map(Self)
    }

    /// Takes the waiting records. A record that `decode` rejects is counted as lost.
    pub fn drain<T>(&mut self, losses: &Losses, decode: impl Fn(&[u8]) -> Option<T>) -> Vec<T> {
        let mut decoded = Vec::new();
        for _ in 0..MAX_BATCH {
            let Some(bytes) = self.0.next() else { break };
            match decode(&bytes) {
                Some(record) => decoded.push(record),
                None => losses.add(Loss::Undecodable, 1),
            }
        }
        decoded
    }
}

/// The descriptor is readable while the ring holds a record.
impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Inserts names into a set, each padded with NULs. Names that do not fit are skipped.
pub fn fill_set<'a, const LEN: usize>(
    ebpf: &mut Ebpf,
    map: &str,
    names: impl Iterator<Item = &'a [u8]>,
) -> Result<()> {
    let mut set: HashMap<_, [u8; LEN], u8> =
        ebpf.map_mut(map).context("no such map")?.try_into()?;
    for name in names.filter(|name| name.len() < LEN) {
        let mut key = [0; LEN];
        key[..name.len()].copy_from_slice(name);
        set.insert(key, 1, 0)?;
    }
    Ok(())
}

/// Takes a map out of the object.
pub fn take<T: TryFrom<aya::maps::Map, Error = aya::maps::MapError>>(
    ebpf: &mut Ebpf,
    name: &str,
) -> Result<T> {
    let map = ebpf.take_map(name).with_context(|| format!("there is no map `{name}`"))?;
    Ok(map.try_into()?)
}

/// Lets a struct that is proven to be plain bytes be a map's key or value.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `FromBytes` says that any bytes are a valid value, and `IntoBytes` that none is padding.
unsafe impl<T: zerocopy::FromBytes + IntoBytes + Copy + 'static> aya::Pod for Plain<T> {}
