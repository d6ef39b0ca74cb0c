//! The agent's capabilities, and giving up those that it has no more use for.

use std::{
    fs, io,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

pub use rustix::thread::CapabilitySet;
use rustix::thread::{CapabilitySets, set_capabilities};

static KEPT: AtomicU64 = AtomicU64::new(0);

pub fn held() -> CapabilitySet {
    rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// A thread can drop only its own, so each is sent a signal that has it do so.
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

    let kept = held() & wanted;
    KEPT.store(kept.bits(), SeqCst);
    // SAFETY: the handler makes one system call, and leaves errno alone. Nothing else uses this signal.
    unsafe { libc::signal(libc::SIGRTMIN(), drop_own as extern "C" fn(libc::c_int) as usize) };
    // A thread may start another before it gets the signal.
    for _ in 0..100 {
        let threads = fs::read_dir("/proc/self/task")?
            .flatten()
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let has_more = |id: &i32| {
            rustix::thread::capabilities(rustix::process::Pid::from_raw(*id))
                .is_ok_and(|sets| sets.permitted != kept)
        };
        let laggards: Vec<i32> = threads.filter(has_more).collect();
        if laggards.is_empty() {
            return Ok(());
        }
        for id in laggards {
            // SAFETY: it takes only numbers.
            unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), id, libc::SIGRTMIN()) };
        }
        thread::sleep(Duration::from_millis(10));
    }
    Err(io::ErrorKind::TimedOut.into())
}
