//! The node's filter in the kernel, and replacing it while opens go on.
//!
//! Every walk starts at row 0 and never comes back to it. So a new automaton is written beside the
//! old one, and rewriting that one row moves all later walks over.

use agent_common::load::FilterRow;
use anyhow::{Context, Result};
use aya::{
    Ebpf,
    maps::{Array, MapData},
};

use super::filter::Filter;
use crate::source::{bpf, bpf::Plan};

const MAP: &str = "FILTER";

pub struct FilterTable {
    rows: Array<MapData, FilterRow>,
    /// Which half of the table the next automaton goes in.
    free_half: usize,
}

impl FilterTable {
    /// Has `filter` in place before the probes attach. A fixed one leaves no room for a successor.
    pub fn plan(filter: &Filter, is_fixed: bool, plan: &mut Plan) {
        let states = if is_fixed { filter.rows.len() } else { 2 * Filter::MAX_STATES };
        plan.size_map(MAP, 1 + states as u32);
        let filter = filter.clone();
        plan.fill_maps(move |ebpf| {
            let mut rows: Array<_, FilterRow> =
                ebpf.map_mut(MAP).context("no such map")?.try_into()?;
            for (index, row) in placed(&filter, 0) {
                rows.set(index, row, 0)?;
            }
            Ok(())
        });
    }

    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self { rows: bpf::take(ebpf, MAP)?, free_half: 1 })
    }

    pub fn replace(&mut self, filter: &Filter) -> Result<()> {
        for (index, row) in placed(filter, self.free_half) {
            self.rows.set(index, row, 0)?;
        }
        self.free_half = 1 - self.free_half;
        Ok(())
    }
}

/// The rows to write for a filter in one half of the table, each with its index. Row 0 comes last.
fn placed(filter: &Filter, half: usize) -> impl Iterator<Item = (u32, FilterRow)> {
    let first = 1 + half * Filter::MAX_STATES;
    let rows = (first..).zip(&filter.rows).chain([(0, &filter.rows[0])]);
    rows.map(move |(index, row)| (index as u32, row.map(|step| step + first as u16)))
}
