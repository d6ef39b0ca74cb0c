//! Counts CPUs.

use std::fs;

pub fn online() -> Option<u32> {
    count(&fs::read_to_string("/sys/devices/system/cpu/online").ok()?)
}

/// How many CPUs a list such as `0-3,8` names.
pub fn count(list: &str) -> Option<u32> {
    list.trim().split(',').try_fold(0u32, |count, range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        count
            .checked_add(last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?)?
            .checked_add(1)
    })
}
