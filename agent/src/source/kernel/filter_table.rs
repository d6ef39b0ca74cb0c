//! The node's filter in the kernel, and replacing it while opens go on.
//!
//! Every walk starts at row 0 and never comes back to it. So a new automaton is written beside the
//! old one, and rewriting that one row moves all later walks over.

use agent_common::load::FilterRow;
use anyhow::{Context, Result};
use aya::{Ebpf, maps::Array};

use super::{Filter, Options};

#[derive(Default)]
pub struct FilterTable {
    /// Which half of the table the next automaton goes in.
    half: usize,
}

impl FilterTable {
    pub fn rows_needed(options: &Options) -> u32 {
        1 + if options.is_filter_fixed { options.filter.rows.len() } else { 2 * Filter::MAX_STATES }
            as u32
    }

    pub fn install(&mut self, ebpf: &mut Ebpf, filter: &Filter) -> Result<()> {
        let mut rows: Array<_, FilterRow> =
            ebpf.map_mut("FILTER").context("no such map")?.try_into()?;
        let first = 1 + self.half * Filter::MAX_STATES;
        for (index, row) in (first..).zip(&filter.rows).chain([(0, &filter.rows[0])]) {
            rows.set(index as u32, row.map(|step| step + first as u16), 0)?;
        }
        self.half ^= 1;
        Ok(())
    }
}
