//! Finds the last bytes of a name by reading a word at a time. The BPF helper that copies a string
//! works byte by byte, which costs more than all the other work of rejecting an open.
//!
//! A *tail* is a `u64` with up to eight bytes of the name. The last byte is the most significant,
//! and the bytes before the name's start are zero. The functions return `None` for a name that is
//! too long or cannot be read in this way.

use aya_ebpf::helpers::bpf_probe_read_kernel;

use crate::kernel::{Access, Direct};

/// The most 64-byte reads for one name.
const MAX_READS: u64 = 4;
/// The most words that are read directly. From Linux 7.0, a `struct filename` holds little more.
const MAX_WORDS_IN_PLACE: u64 = 20;

const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// Returns the tail of the string at a kernel address.
#[inline(always)]
pub fn of(name: u64) -> Option<u64> {
    let mut before = 0;
    for read in 0..MAX_READS {
        // SAFETY: the helper checks the address, and any bytes make valid words.
        let words = unsafe { bpf_probe_read_kernel((name + 64 * read) as *const [u64; 8]) }.ok()?;
        if let Some(tail) = words.into_iter().find_map(|word| ending_in(word, &mut before)) {
            return Some(tail);
        }
    }
    None
}

/// Returns the tail without calling a helper, from the array that ends a `struct filename`. If the name
/// is too long to be there, that array is empty or has no end.
#[inline(always)]
pub fn in_place(filename: u64) -> Option<u64> {
    let name = filename + at!(file.name_in_place);
    let mut before = 0;
    (0..MAX_WORDS_IN_PLACE)
        .find_map(|index| ending_in(Direct::get(name + 8 * index), &mut before))
        .filter(|tail| *tail != 0)
}

/// Returns the byte that is `back` bytes before the last one, or `None` before the name's start.
#[inline(always)]
pub fn byte_from_end(tail: u64, back: u32) -> Option<u8> {
    let byte = ((tail << (8 * back)) >> 56) as u8;
    if byte == 0 { None } else { Some(byte) }
}

/// Returns the tail if the name ends in `word`. `before` carries the previous word between calls.
#[inline(always)]
fn ending_in(word: u64, before: &mut u64) -> Option<u64> {
    let before = core::mem::replace(before, word);
    let zeros = word.wrapping_sub(ONES) & !word & (ONES << 7);
    if zeros == 0 {
        return None;
    }

    // `zeros` marks each NUL byte, but only its lowest mark is reliable. The multiplication
    // counts the bytes below that mark.
    let below = (((zeros - 1) & !zeros) >> 7) & ONES;
    let bits = 8 * (below.wrapping_mul(ONES) >> 56) as u32;
    Some(before.wrapping_shr(bits) | (word.wrapping_shl(63 - bits) << 1))
}
