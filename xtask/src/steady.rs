//! Keeps a guest's kernel from rewriting its own code during the tests. This runs in the guest.
//!
//! The kernel patches its scheduler and its fault handler when the first perf event on page faults
//! opens, and when the last closes. On a busy guest, that brings out [`QemuBug`](crate::guest::QemuBug).

use std::{io, process::Command};

use anyhow::{Result, ensure};
use perf_event_open_sys::{bindings, perf_event_open};

/// Opens such an event, and leaves it to a process that outlives the tests.
pub fn run() -> Result<()> {
    let mut attributes = bindings::perf_event_attr {
        type_: bindings::PERF_TYPE_SOFTWARE,
        config: bindings::PERF_COUNT_SW_PAGE_FAULTS_MIN.into(),
        size: size_of::<bindings::perf_event_attr>() as u32,
        ..Default::default()
    };
    // SAFETY: the attributes are initialised.
    let descriptor = unsafe { perf_event_open(&raw mut attributes, 0, -1, -1, 0) };
    ensure!(descriptor >= 0, io::Error::last_os_error());
    Command::new("/run/busybox").args(["sleep", "1d"]).spawn()?;
    Ok(())
}
