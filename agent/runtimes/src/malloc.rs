//! Finds the memory that a program has freed, and that glibc's allocator has kept.
//!
//! Each arena has 127 bins, which are rings of free chunks. The arenas form a ring too, and the first is in
//! the library's data. No symbol names it, and the fields before the bins change between releases. But
//! the last bin is never used, and an empty bin points to itself. That marks the place.

use std::ops::Range;

use crate::holders::Pages;

const BINS: u64 = 127;
const BIN_BYTES: u64 = 16;
/// The offsets in a chunk. A bin has only the two links, so it is addressed as if it had the rest too.
const SIZE: u64 = 8;
const FORWARD: u64 = 16;
const BACK: u64 = 24;
const SIZE_FLAGS: u64 = 7;
/// The link to the next arena follows the last bin, and a bitmap of the bins.
const NEXT_ARENA: u64 = FORWARD + BIN_BYTES + 16;
/// Two more words follow that link, and then what the arena has taken from the kernel.
const ARENA_SIZE: u64 = NEXT_ARENA + 24;
const MAX_ARENA_BYTES: u64 = 0x900;
const MAX_LIBRARY_DATA_BYTES: u64 = 64 << 10;
const MAX_TOP_BYTES: u64 = 128 << 20;
const MAX_ARENAS: usize = 256;
/// Each chunk costs a read of a page. The largest are taken first.
const MAX_CHUNKS: usize = 8192;

pub struct Arena {
    /// Its chunks have this size together, whether they are free or in use.
    pub bytes: u64,
    pub free_chunks: Vec<Range<u64>>,
}

/// `data` is where the library's initialised variables are.
pub fn arenas(memory: &Pages, data: &Range<u64>) -> Vec<Arena> {
    let data = data.start..data.end.min(data.start.saturating_add(MAX_LIBRARY_DATA_BYTES));
    let next = |last_bin: &u64| {
        let arena = memory.pointer(*last_bin, NEXT_ARENA).filter(|arena| !data.contains(arena))?;
        find_last_bin(memory, arena..arena + MAX_ARENA_BYTES)
    };
    let mut last_bins: Vec<_> =
        std::iter::successors(find_last_bin(memory, data.clone()), next).take(MAX_ARENAS).collect();
    last_bins.sort_unstable();
    last_bins.dedup();

    let share = MAX_CHUNKS / last_bins.len().max(1);
    let of_arena = |last_bin: u64| {
        let bin = |number: u64| last_bin.wrapping_sub((BINS - number) * BIN_BYTES);
        // The first bin has the chunks that are not sorted by size yet.
        let large_first = [1].into_iter().chain((2..BINS).rev());
        let in_bins = large_first.flat_map(|number| chunks_in(memory, bin(number)));
        Arena {
            bytes: memory.word(last_bin, ARENA_SIZE).unwrap_or(0),
            free_chunks: top_chunk(memory, bin(1)).into_iter().chain(in_bins).take(share).collect(),
        }
    };
    last_bins.into_iter().map(of_arena).collect()
}

fn find_last_bin(memory: &Pages, range: Range<u64>) -> Option<u64> {
    let is_empty_bin = |bin: &u64| memory.get(*bin, FORWARD) == Some([*bin, *bin]);
    (range.start / 8..range.end / 8).rev().map(|word| word * 8).find(is_empty_bin)
}

/// The free end of an arena is in no bin. Its pointer is two words before the links of the first bin. After
/// a large block has been freed, glibc keeps up to 64 MiB there.
fn top_chunk(memory: &Pages, first_bin: u64) -> Option<Range<u64>> {
    let top = memory.pointer(first_bin, 0)?;
    let size = memory.word(top, SIZE)? & !SIZE_FLAGS;
    (size <= MAX_TOP_BYTES).then(|| top..top.saturating_add(size))
}

/// The program may change the ring meanwhile, so this ends at any chunk that does not link back.
fn chunks_in<'a>(memory: &'a Pages, bin: u64) -> impl Iterator<Item = Range<u64>> + 'a {
    let next = move |chunk: &u64| {
        let next = memory.pointer(*chunk, FORWARD).filter(|next| *next != bin)?;
        (memory.word(next, BACK) == Some(*chunk)).then_some(next)
    };
    std::iter::successors(next(&bin), next).map_while(|chunk| {
        let size = memory.word(chunk, SIZE)? & !SIZE_FLAGS;
        // The chunk behind a free one repeats its size.
        (memory.word(chunk, size) == Some(size)).then(|| chunk..chunk.saturating_add(size))
    })
}

#[cfg(test)]
mod tests {
    use std::io;

    use binary::Source;
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;

    const BASE: u64 = 1 << 20;
    const WORDS: u64 = 1024;

    struct Words(Vec<u64>);

    impl Source for Words {
        fn fill(&self, buffer: &mut [u8], address: u64) -> io::Result<usize> {
            let rest = self.0.as_bytes().get(address.wrapping_sub(BASE) as usize..);
            io::Read::read(&mut rest.unwrap_or_default(), buffer)
        }
    }

    proptest! {
        #[test]
        fn no_links_make_the_walk_endless(links in prop::collection::vec(0..WORDS, WORDS as usize), last in 300..WORDS - 8) {
            let mut words: Vec<_> = links.into_iter().map(|word| BASE + 8 * (word % 16)).collect();
            words[last as usize + 2..][..2].fill(BASE + 8 * last);
            let arenas = arenas(&Pages::new(&Words(words)), &(BASE..BASE + 8 * WORDS));
            let chunks: usize = arenas.iter().map(|arena| arena.free_chunks.len()).sum();
            prop_assert!(!arenas.is_empty() && chunks <= MAX_CHUNKS);
        }
    }
}
