//! Tunes the allocator to keep the daemon's resident memory close to what it really uses.

use std::time::Duration;

const SHRINK_INTERVAL: Duration = Duration::from_mins(1);

/// Sets the options of the allocator. Call this before starting any thread.
pub fn tune() {
    // SAFETY: These calls take only integers, and a call that fails changes nothing.
    unsafe {
        // A huge page for each thread's stack and heap would double the resident memory.
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
        #[cfg(target_env = "gnu")]
        {
            libc::mallopt(libc::M_ARENA_MAX, 2);
            // By default glibc raises this threshold to the size of the largest scrape, and then
            // never returns that much memory to the kernel.
            libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        }
    }
}

/// Gives back the memory and the code that a step of the start-up, or some rare work, has used.
pub fn shrink() {
    trim();
    release_code();
}

/// Unmaps the program's code and constants, so that only what runs from now on comes back. The kernel
/// would otherwise count code that has run once as in use, and reclaim it last.
fn release_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let start = &raw const __executable_start;
    let len = (&raw const etext).addr() - start.addr();
    // SAFETY: The linker puts nothing writable between these symbols, so each page is read from the
    // file again as it was. The length is rounded down, to leave a page that data may share.
    unsafe {
        libc::madvise(
            start.cast_mut().cast(),
            len - len % rustix::param::page_size(),
            libc::MADV_DONTNEED,
        )
    };
}

/// Returns freed memory to the kernel.
fn trim() {
    // SAFETY: `malloc_trim` touches only free memory.
    #[cfg(target_env = "gnu")]
    let _ = unsafe { libc::malloc_trim(0) };
}

pub async fn shrink_periodically() {
    loop {
        shrink();
        tokio::time::sleep(SHRINK_INTERVAL).await;
    }
}
