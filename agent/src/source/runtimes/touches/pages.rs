//! The sampled pages that a process still holds, each with the calls that touched it first.

use std::{collections::BTreeMap, fs::File};

use agent_common::touch::{HUGE_PAGE_BYTES, is_sampled};
use model::Moment;

use super::{stacks::Stack, witness::Witness};
use crate::linux::pagemap::Pagemap;

const MAX_PAGES: usize = 512;

#[derive(Default)]
pub struct Pages(pub BTreeMap<u64, Page>);

pub struct Page {
    pub stack: Stack,
    pub touched: Moment,
    pub thread: u32,
    pub witness: Witness,
    /// How much memory this sample stands for.
    pub bytes: u64,
    /// The shift at which it was sampled. `None` for a huge page, which all are.
    pub shift: Option<u32>,
}

/// Returns the [`Page::bytes`] and the [`Page::shift`] of a fault, if it is a sample of held memory.
pub fn weigh(address: u64, shift: u32, pagemap: &Pagemap) -> Option<(u64, Option<u32>)> {
    if !pagemap.page(address).is_held_alone() {
        return None;
    }
    if pagemap.is_huge(huge_start(address), HUGE_PAGE_BYTES) {
        return Some((HUGE_PAGE_BYTES, None));
    }
    is_sampled(address, shift.into()).then(|| (procfs::page_size() << shift, Some(shift)))
}

fn huge_start(address: u64) -> u64 {
    address & !(HUGE_PAGE_BYTES - 1)
}

impl Pages {
    pub fn insert(&mut self, address: u64, page: Page) {
        let address = if page.shift.is_some() { address } else { huge_start(address) };
        // The kernel may have merged small pages that were sampled into this huge one.
        if page.shift.is_none() {
            self.0.extract_if(address..address + HUGE_PAGE_BYTES, |_, _| true).for_each(drop);
        }
        self.0.insert(address, page);
    }

    /// Forgets the pages that the process has given back.
    pub fn check(&mut self, pagemap: &Pagemap, memory: &File) {
        self.0.retain(|address, own| {
            let page = pagemap.page(*address);
            if page.is_in_memory() {
                own.witness.check(memory);
            }
            page.is_held()
        });
        if self.0.len() > MAX_PAGES {
            let mut is_kept = false;
            self.0.retain(|_, page| {
                page.bytes *= 2;
                is_kept = !is_kept;
                is_kept
            });
        }
    }

    /// Keeps only the pages whose next fault will still be seen, and lets them stand for the others.
    pub fn thin_to(&mut self, new: u32) {
        self.0.retain(|address, page| match page.shift {
            Some(old) if old < new => {
                page.bytes <<= new - old;
                page.shift = Some(new);
                is_sampled(*address, new.into())
            }
            _ => true,
        });
    }

    /// Picks an address near the page at `address` that the process will soon grow into. A heap grows
    /// upwards, but new mappings are placed below the older ones.
    pub fn frontier(&self, address: u64, pagemap: &Pagemap, random: u64) -> Option<u64> {
        const SEARCHED_BYTES: u64 = 16 << 20;
        const MARGIN_BYTES: u64 = 64 << 10;
        let touched = self.0.get(&address)?.touched;
        let older = |range| self.0.range(range).filter(|(_, own)| own.touched < touched).count();
        let lowest = address.checked_sub(SEARCHED_BYTES)?;
        let is_downwards = older(address..address + SEARCHED_BYTES) > older(lowest..address);

        let page_bytes = procfs::page_size();
        let count = (SEARCHED_BYTES / page_bytes) as usize;
        // The process may grow a little further before the watchpoint is set.
        let margin = (MARGIN_BYTES / 8 + random % MARGIN_BYTES) & !7;
        let chosen = if is_downwards {
            let free = pagemap.pages(lowest, count).iter().rposition(|page| !page.is_held())?;
            (lowest + free as u64 * page_bytes).checked_sub(margin)?
        } else {
            let free = pagemap.pages(address, count).iter().position(|page| !page.is_held())?;
            address + free as u64 * page_bytes + margin
        };
        (!pagemap.page(chosen).is_held()).then_some(chosen)
    }
}
