//! The last bytes of a name, found a word at a time. The helper that copies a string goes byte by
//! byte, which costs more than all the rest of turning an open away.
//!
//! A tail is up to eight bytes, with the last at the top and zeros before the name's start. A name
//! that is long, or cannot be read this way, has none.

use aya_ebpf::helpers::bpf_probe_read_kernel;

use crate::kernel::{Access, Direct};

/// How many reads of a cache line's worth are tried.
const READS: u64 = 4;
/// From Linux 7.0, a `struct filename` has room for little more.
const WORDS_IN_PLACE: u64 = 20;

const ONES: u64 = u64::from_ne_bytes([1; 8]);

#[inline(always)]
pub fn of(name: u64) -> Option<u64> {
    let mut before = 0;
    for read in 0..READS {
        // SAFETY: the helper checks the address, and any bytes make valid words.
        let words = unsafe { bpf_probe_read_kernel((name + 64 * read) as *const [u64; 8]) }.ok()?;
        if let Some(tail) = words.into_iter().find_map(|word| ending_in(word, &mut before)) {
            return Some(tail);
        }
    }
    None
}

/// With no helper at all, from the array that ends a `struct filename`.
#[inline(always)]
pub fn in_place(filename: u64) -> Option<u64> {
    if Direct::get::<u64>(filename + at!(file.name)) != filename + at!(file.name_in_place) {
        return None;
    }
    let (name, mut before) = (filename + at!(file.name_in_place), 0);
    (0..WORDS_IN_PLACE).find_map(|index| ending_in(Direct::get(name + 8 * index), &mut before))
}

/// The tail, if the name ends in this word.
#[inline(always)]
fn ending_in(word: u64, before: &mut u64) -> Option<u64> {
    let before = core::mem::replace(before, word);
    let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
    (zeros != 0).then(|| {
        // Only the lowest mark is sure to be a NUL. The product counts the bytes below it.
        let below = ((zeros - 1) & !zeros) >> 7 & ONES;
        let bits = 8 * (below.wrapping_mul(ONES) >> 56) as u32;
        before.wrapping_shr(bits) | word.wrapping_shl(63 - bits) << 1
    })
}
