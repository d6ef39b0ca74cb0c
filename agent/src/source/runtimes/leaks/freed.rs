//! Measures how much of a process's resident memory its allocator holds free.

use std::ops::Range;

use binary::Source;
use model::survey::Freed;
use runtimes::{holders::Pages, malloc};

use super::outside::resident_bytes;
use crate::{linux::pagemap::Pagemap, source::process::mapping};

/// Most of a smaller chunk is on the pages that hold its two ends, which are resident.
const MIN_CHECKED_BYTES: u64 = 16 << 10;
const MIN_NOTABLE_BYTES: u64 = 1 << 20;

/// The last mapping of the library's file holds its variables. Returns `None` unless the process uses glibc.
pub fn find_library_data(pid: u32) -> Option<Range<u64>> {
    let is_glibc = |mapping: &mapping::Mapping| {
        let name = mapping.path.file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(b"libc.so.6") || name.starts_with(b"libc-2.")
    };
    Some(mapping::all(pid).filter(is_glibc).last()?.range)
}

/// Returns `None` if glibc's arenas are too small a part of the process's `private_bytes`. The process then
/// has another allocator, such as jemalloc or Python's own, and nothing shows what that holds free.
pub fn read(
    library_data: &Range<u64>,
    memory: &dyn Source,
    pagemap: &Pagemap,
    private_bytes: f64,
) -> Option<Freed> {
    let arenas = malloc::arenas(&Pages::new(memory), library_data);
    if arenas.iter().map(|arena| arena.bytes as f64).sum::<f64>() < Freed::MUCH * private_bytes {
        return None;
    }
    // `malloc_trim` gives the pages of a chunk back, and leaves the chunk in its bin.
    let resident = |chunk: &Range<u64>| match chunk.end - chunk.start {
        bytes @ ..MIN_CHECKED_BYTES => bytes,
        _ => resident_bytes(pagemap, chunk),
    };
    let mut freed = Freed::default();
    for arena in arenas {
        let bytes = arena.free_chunks.iter().map(resident).fold(0, u64::saturating_add);
        freed.bytes = freed.bytes.saturating_add(bytes);
        freed.arenas += u32::from(bytes >= MIN_NOTABLE_BYTES);
    }
    Some(freed)
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        process::{Command, Stdio},
    };

    use super::{
        super::{super::memory::Memory, search::private_bytes},
        *,
    };

    /// Each of three threads frees 8 MiB in front of a block that it keeps, or at the end of its arena. The end
    /// stays once the program has freed a larger block. Small objects come from Python's own allocator.
    const PROGRAM: &str = "
import ctypes, sys, threading
def work():
    size, count = (256, 32768) if sys.argv[1] == 'small' else (32768, 257)
    blocks = [b'x' * size for _ in range(count)]
    if sys.argv[1] == 'small':
        kept.extend(blocks[::100])
    if sys.argv[1] != 'end':
        kept.append(blocks.pop())
    del blocks
    together.wait()
if sys.argv[1] == 'end':
    len(b'x' * (int(sys.argv[2]) << 20))
kept, together = [], threading.Barrier(4)
for _ in range(3):
    threading.Thread(target=work).start()
together.wait()
if sys.argv[1] == 'trim':
    ctypes.CDLL(None).malloc_trim(0)
print(flush=True)
input()";

    fn freed_mib_and_arenas(argument: &str) -> Option<(u64, u32)> {
        let mut python = Command::new("python3");
        python.args(["-c", PROGRAM, argument, "16"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = python.spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let memory = Memory::open(child.id()).unwrap();
        let data = find_library_data(child.id()).unwrap();
        let private_bytes = private_bytes(child.id()).unwrap();
        let freed = read(&data, &memory.visit(), &memory.pagemap, private_bytes);
        child.kill().unwrap();
        child.wait().unwrap();
        freed.map(|freed| (freed.bytes >> 20, freed.arenas))
    }

    #[test]
    fn freed_memory_counts_until_it_is_given_back() {
        assert!(matches!(freed_mib_and_arenas("keep"), Some((23..=25, 3))));
        assert!(matches!(freed_mib_and_arenas("end"), Some((23..=25, 3))));
        assert_eq!(freed_mib_and_arenas("trim"), Some((0, 0)));
    }

    #[test]
    fn what_another_allocator_holds_free_is_unknown_and_not_zero() {
        assert_eq!(freed_mib_and_arenas("small"), None);
    }
}
