//! Go's own table of functions, which survives stripping. This reads the format of Go 1.18 on.

use std::ops::Range;

use object::{LittleEndian as Le, U32, U64};

use super::{
    Symbol,
    elf::{Elf, Section},
    reader::{Error, Reader, name_at},
};

/// Words of the header.
const FUNCTION_COUNT: usize = 1;
const TEXT_START: u64 = 3;
const NAMES: usize = 4;
const AFTER_NAMES: usize = 5;
const FUNCTIONS: usize = 8;
const HEADER_LEN: u64 = 72;
/// From Go 1.26 the start of the text is only in the module's data, at this offset.
const MODULE_TEXT_START: u64 = 176;
/// How many table entries are read before the records that they point to.
const BATCH: u64 = 8192;

/// A header's first bytes: its magic, the size of an instruction's unit, and of a pointer.
fn signatures() -> [Vec<u8>; 2] {
    let quantum = if cfg!(target_arch = "aarch64") { 4 } else { 1 };
    [0xf0, 0xf1].map(|version| vec![version, 0xff, 0xff, 0xff, 0, 0, quantum, 8])
}

pub fn find(reader: &mut Reader, elf: &Elf, names: &[&str]) -> Result<Vec<Symbol>, Error> {
    let Some(table) = locate(reader, elf)? else { return Ok(Vec::new()) };
    let text = match (elf.pointer(reader, &table, 8 * TEXT_START)?, elf.section(".go.module")) {
        (0, Some(module)) => elf.pointer(reader, &module, MODULE_TEXT_START)?,
        (text, _) => text,
    };
    if elf.code_offset(text, 1).is_none() {
        return Err(Error::Malformed);
    }
    functions(reader, table.range, text, names)
}

/// An external linker merges the table into the rest of a PIE's relocated data.
fn locate(reader: &mut Reader, elf: &Elf) -> Result<Option<Section>, Error> {
    let Some(section) = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"]
        .into_iter()
        .find_map(|name| elf.section(name))
    else {
        return Ok(None);
    };
    let mut from = section.range.start;
    loop {
        let mut next = None;
        reader
            .search(from..section.range.end, &signatures(), |at, _| next.replace(at).is_some())?;
        let Some(at) = next else { return Ok(None) };
        // The names follow the header, allowing for alignment.
        if (HEADER_LEN..=2 * HEADER_LEN).contains(&header(reader, at)?[NAMES]) {
            return Ok(Some(Section {
                address: section.address.wrapping_add(at - section.range.start),
                range: at..section.range.end,
            }));
        }
        from = at + 1;
    }
}

fn header(reader: &mut Reader, at: u64) -> Result<[u64; 9], Error> {
    Ok(reader.value::<[U64<Le>; 9]>(at)?.map(|word| word.get(Le)))
}

/// Looks for `names` in the table that occupies `table`, whose functions start at `text`.
pub fn functions(
    reader: &mut Reader,
    table: Range<u64>,
    text: u64,
    names: &[&str],
) -> Result<Vec<Symbol>, Error> {
    let header = header(reader, table.start)?;
    let inside = |offset: u64| {
        table.start.checked_add(offset).filter(|at| *at <= table.end).ok_or(Error::Malformed)
    };
    let places = reader.find_names(inside(header[NAMES])?..inside(header[AFTER_NAMES])?, names)?;
    let (list, count) = (inside(header[FUNCTIONS])?, header[FUNCTION_COUNT]);
    inside(count.saturating_mul(8).saturating_add(header[FUNCTIONS]))?;

    let mut found = Vec::<Symbol>::new();
    for first in (0..count).step_by(BATCH as usize).take_while(|_| !places.is_empty()) {
        // Each entry is a function's start and its record. One more gives the last one's end.
        let entries = list + 8 * first..(list + 8 * count.min(first + BATCH)).saturating_add(8);
        let entries: Vec<[U32<Le>; 2]> = reader.table(entries).collect::<Result<_, _>>()?;
        for pair in entries.windows(2) {
            let ([start, record], end) = (pair[0].map(|word| word.get(Le)), pair[1][0].get(Le));
            let [own_start, name] = reader
                .value::<[U32<Le>; 2]>(list.saturating_add(record.into()))?
                .map(|word| word.get(Le));
            if own_start != start || end < start {
                return Err(Error::Malformed);
            }
            // A wrapper for assembly callers has its function's name, and comes after it.
            if let Some(name) =
                name_at(&places, name).filter(|name| found.iter().all(|known| known.name != *name))
            {
                found.push(Symbol {
                    name,
                    address: text.wrapping_add(start.into()),
                    size: (end - start).into(),
                });
            }
        }
    }
    Ok(found)
}
