//! Works out the flame graph of the growth. The outermost call, or the root that holds the memory, is at the top.

use model::{
    Bytes,
    event::{Site, SiteKind, Sites},
};

use super::name;

/// A deeper stack loses its outermost calls, which say least.
const MAX_DEPTH: usize = 12;
const MAX_SITES: usize = 8;

pub struct Flame {
    /// What the rows are.
    pub caption: &'static str,
    pub total: Bytes,
    pub rows: usize,
    pub cells: Vec<Cell>,
}

/// `left` and `width` are percentages.
pub struct Cell {
    pub name: String,
    pub bytes: Bytes,
    pub row: usize,
    pub left: f64,
    pub width: f64,
    /// The story names this function, type or holder.
    pub is_site: bool,
}

impl Flame {
    pub fn of(found: &Sites) -> Option<Self> {
        // Sites of different kinds can describe the same memory, so only one kind may be added up.
        let kind = found.sites.iter().find(|site| site.stack.len() > 1).or(found.lead())?.kind;
        let sites = found.sites.iter().filter(|site| site.kind == kind).take(MAX_SITES);
        let mut paths: Vec<_> = sites.map(|site| (steps_of(site), site)).collect();
        paths.sort_by(|(a, _), (b, _)| a.cmp(b));

        let total: Bytes = paths.iter().map(|(_, site)| site.growth_bytes).sum();
        let rows = paths.iter().map(|(steps, _)| steps.len()).max()?;
        // One site with no stack would be one bar, which its sentence says better.
        if total == Bytes::ZERO || (paths.len() == 1 && (rows == 1 || kind == SiteKind::Holder)) {
            return None;
        }
        let caption = match kind {
            SiteKind::Holder => "The paths from the roots to what holds the growth",
            _ if rows == 1 => "The parts of the growth",
            _ => "The calls that led to the growth, with the outermost at the top",
        };
        let mut flame = Self { caption, total, rows, cells: Vec::new() };
        flame.add_row(&paths, 0, Bytes::ZERO);
        Some(flame)
    }

    /// Adds the cells of some paths that agree above `row`, and all cells below those.
    fn add_row(&mut self, paths: &[(Vec<&str>, &Site)], row: usize, mut left: Bytes) {
        for group in paths.chunk_by(|(a, _), (b, _)| a.get(row) == b.get(row)) {
            let bytes: Bytes = group.iter().map(|(_, site)| site.growth_bytes).sum();
            if let Some(step) = group[0].0.get(row) {
                let percent =
                    |size: Bytes| (1e4 * size.as_f64() / self.total.as_f64()).round() / 100.0;
                let is_named = |(steps, site): &(Vec<&str>, &Site)| match &site.caller {
                    Some(caller) => caller.function == *step,
                    None => site.name == *step || (site.stack.is_empty() && steps.len() == row + 1),
                };
                self.cells.push(Cell {
                    name: name(step),
                    bytes,
                    row,
                    left: percent(left),
                    width: percent(bytes),
                    is_site: group.iter().any(is_named),
                });
                self.add_row(group, row + 1, left);
            }
            left = left + bytes;
        }
    }
}

/// The way to a site, from the outside in.
pub fn steps_of(site: &Site) -> Vec<&str> {
    let mut steps: Vec<_> = match site.kind {
        SiteKind::Holder => site.name.split(" > ").collect(),
        _ => site.stack.iter().rev().map(|frame| frame.function.as_str()).collect(),
    };
    if site.kind != SiteKind::Holder && !steps.contains(&site.name.as_str()) {
        steps.push(&site.name);
    }
    steps.split_off(steps.len().saturating_sub(MAX_DEPTH))
}
