//! Giving a pod's own globs an automaton of their own in the kernel.

use std::collections::HashMap;

use agent_common::load::{FilterRow, POD_FILTER_STATES, POD_FILTERS};
use anyhow::{Context, Result, anyhow, ensure};
use aya::{
    Ebpf,
    maps::{self, Array, MapData},
};

use super::{Filter, Glob, load::take};
use crate::model::CgroupId;

const MAX_TEXT: usize = 1024;

pub struct PodGlobs {
    rows: Array<MapData, FilterRow>,
    slots: maps::HashMap<MapData, u64, u32>,
    in_use: Array<MapData, u32>,
    /// Replicas have the same globs, and share a slot.
    pods: HashMap<CgroupId, (Vec<String>, u32)>,
    /// The operator's, which no pod may override.
    exclude: Vec<Glob>,
}

impl PodGlobs {
    pub(super) fn take(ebpf: &mut Ebpf, exclude: Vec<Glob>) -> Result<Self> {
        Ok(Self {
            rows: take(ebpf, "POD_FILTER")?,
            slots: take(ebpf, "POD_SLOTS")?,
            in_use: take(ebpf, "POD_SLOTS_IN_USE")?,
            pods: HashMap::new(),
            exclude,
        })
    }

    pub fn set(&mut self, pod: CgroupId, globs: Vec<String>) -> Result<()> {
        if self.pods.get(&pod).map_or(&[][..], |(known, _)| known) == globs {
            return Ok(());
        }
        if self.pods.remove(&pod).is_some() {
            self.slots.remove(&pod.0)?;
        }
        if !globs.is_empty() {
            let shared =
                self.pods.values().find(|(others, _)| *others == globs).map(|(_, slot)| *slot);
            let slot = shared.map_or_else(|| self.install(&globs), Ok)?;
            self.slots.insert(pod.0, slot, 0)?;
            self.pods.insert(pod, (globs, slot));
        }
        Ok(self.in_use.set(0, self.pods.len() as u32, 0)?)
    }

    /// Builds every pod's automaton again. One that no longer fits is left without.
    pub(super) fn set_exclude(&mut self, exclude: Vec<Glob>) -> Result<()> {
        self.exclude = exclude;
        let pods = std::mem::take(&mut self.pods);
        pods.keys().try_for_each(|pod| self.slots.remove(&pod.0))?;
        for (pod, (globs, _)) in pods {
            if let Err(error) = self.set(pod, globs) {
                tracing::warn!("ignoring a pod's nodescope/include: {error}");
            }
        }
        Ok(())
    }

    fn install(&mut self, globs: &[String]) -> Result<u32> {
        ensure!(globs.concat().len() <= MAX_TEXT, "the globs are longer than {MAX_TEXT} bytes");
        let free = (0..POD_FILTERS).find(|slot| self.pods.values().all(|(_, used)| used != slot));
        let slot = free.with_context(|| {
            format!("the node's pods already have {POD_FILTERS} different lists")
        })?;
        let include: Result<Vec<Glob>, _> = globs.iter().map(|glob| glob.parse()).collect();
        let rows = Filter::of_pod(&include.map_err(|problem| anyhow!(problem))?, &self.exclude);
        let rows = rows.filter(|rows| rows.len() <= POD_FILTER_STATES as usize);
        let rows = rows.context("the globs are too complex; use fewer or shorter ones")?;
        for (state, row) in (slot * POD_FILTER_STATES..).zip(rows) {
            self.rows.set(state, row, 0)?;
        }
        Ok(slot)
    }
}
