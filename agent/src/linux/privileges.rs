//! Reads the agent's capabilities, and drops those that it no longer needs.

use std::{
    fs, io,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

pub use rustix::thread::CapabilitySet;
use rustix::thread::{CapabilitySets, set_capabilities};

/// The capabilities that the signal handler keeps.
static KEPT: AtomicU64 = AtomicU64::new(0);

const MAX_ATTEMPTS: usize = 100;
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// Returns the effective capabilities of the calling thread.
pub fn effective() -> CapabilitySet {
    rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// Drops every capability except `wanted`, in all threads.
///
/// A thread can drop only its own capabilities, so each thread is sent a signal whose handler does
/// that.
pub fn keep_only(wanted: CapabilitySet) -> io::Result<()> {
    extern "C" fn drop_own(_: libc::c_int) {
        let kept = CapabilitySet::from_bits_retain(KEPT.load(SeqCst));
        let _ = set_capabilities(
            None,
            CapabilitySets {
                effective: kept,
                permitted: kept,
                inheritable: CapabilitySet::empty(),
            },
        );
    }

    let kept = effective() & wanted;
    KEPT.store(kept.bits(), SeqCst);
    // SAFETY: the handler makes one system call, and leaves errno alone. Nothing else uses this
    // signal.
    unsafe { libc::signal(libc::SIGRTMIN(), drop_own as extern "C" fn(libc::c_int) as usize) };

    // A thread may start another thread before it gets the signal, so this repeats until none is
    // left.
    for _ in 0..MAX_ATTEMPTS {
        let threads = fs::read_dir("/proc/self/task")?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let has_extra_capabilities = |id: &i32| {
            rustix::thread::capabilities(rustix::process::Pid::from_raw(*id))
                .is_ok_and(|sets| sets.permitted != kept)
        };
        let remaining: Vec<i32> = threads.filter(has_extra_capabilities).collect();
        if remaining.is_empty() {
            return Ok(());
        }
        for id in remaining {
            // SAFETY: `tgkill` takes only integers.
            unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id, libc::SIGRTMIN()) };
        }
        thread::sleep(RETRY_INTERVAL);
    }
    Err(io::ErrorKind::TimedOut.into())
}
