//! Keeping the daemon's resident memory close to what it uses.

use std::time::Duration;

const TRIM_EVERY: Duration = Duration::from_secs(60);

/// Comes before any thread is started.
pub fn tune() {
    // SAFETY: these take only numbers, and a refusal changes nothing.
    unsafe {
        // A huge page for each thread's stack and heap would double the total.
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
        #[cfg(target_env = "gnu")]
        {
            libc::mallopt(libc::M_ARENA_MAX, 2);
            // Left alone, this rises to the size of the largest scrape, which is then never returned.
            libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        }
    }
}

/// Gives back what has been freed: first the kernel's BTF, which aya parses at the start.
pub async fn keep_trim() {
    loop {
        // SAFETY: it touches only free memory.
        #[cfg(target_env = "gnu")]
        let _ = unsafe { libc::malloc_trim(0) };
        tokio::time::sleep(TRIM_EVERY).await;
    }
}
