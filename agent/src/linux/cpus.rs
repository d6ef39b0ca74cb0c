//! Counts CPUs.

use std::fs;

pub fn online() -> Option<u32> {
    count(&fs::read_to_string("/sys/devices/system/cpu/online").ok()?)
}

/// Counts the CPUs in a list such as `0-3,8`. Returns `None` if the list is malformed.
pub fn count(cpu_list: &str) -> Option<u32> {
    let mut total = 0u32;
    for range in cpu_list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: u32 = first.parse().ok()?;
        let last: u32 = last.parse().ok()?;
        let in_range = last.checked_sub(first)?.checked_add(1)?;
        total = total.checked_add(in_range)?;
    }
    Some(total)
}
