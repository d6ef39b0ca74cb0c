//! The last bytes of a name, found a word at a time. The helper that copies a string goes byte by
//! byte, which costs more than all the rest of turning an open away.

use aya_ebpf::helpers::bpf_probe_read_kernel;

/// How many reads of a cache line's worth are tried.
const READS: u64 = 4;

const ONES: u64 = u64::from_ne_bytes([1; 8]);

/// Up to eight bytes, with the last at the top and zeros before the name's start. `None` for a name
/// that is long or cannot be read this way.
#[inline(always)]
pub fn of(name: u64) -> Option<u64> {
    let mut before = 0u64;
    for read in 0..READS {
        // SAFETY: the helper checks the address, and any bytes make valid words.
        let words = unsafe { bpf_probe_read_kernel((name + 64 * read) as *const [u64; 8]) }.ok()?;
        for word in words {
            let zeros = word.wrapping_sub(ONES) & !word & ONES << 7;
            if zeros != 0 {
                // Only the lowest mark is sure to be a NUL. The product counts the bytes below it.
                let below = ((zeros - 1) & !zeros) >> 7 & ONES;
                let bits = 8 * (below.wrapping_mul(ONES) >> 56) as u32;
                return Some(before.wrapping_shr(bits) | word.wrapping_shl(63 - bits) << 1);
            }
            before = word;
        }
    }
    None
}
