//! Perf events that run an eBPF program on one thread's page faults, or on its writes to an address.
//!
//! They have no buffer, and send no signal. The kernel removes one when its descriptor is closed.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use perf_event_open_sys::{bindings, bindings::perf_event_attr, ioctls, perf_event_open};

pub struct Event(OwnedFd);

impl Event {
    /// `in_full` adds the faults in system calls, and the threads that this one starts. That needs
    /// Linux 5.13.
    pub fn on_faults(thread: u32, program: BorrowedFd, in_full: bool) -> io::Result<Self> {
        let mut attributes = perf_event_attr {
            type_: bindings::PERF_TYPE_SOFTWARE,
            config: bindings::PERF_COUNT_SW_PAGE_FAULTS_MIN.into(),
            ..perf_event_attr::default()
        };
        attributes.set_exclude_kernel((!in_full).into());
        attributes.set_inherit(in_full.into());
        attributes.set_inherit_thread(in_full.into());
        let event = Self::open(attributes, thread, program)?;
        // SAFETY: the request takes an integer.
        check(unsafe { ioctls::ENABLE(event.0.as_raw_fd(), 0) })?;
        Ok(event)
    }

    /// Watches eight bytes with a debug register. The kernel turns the event off after `max_hits`.
    pub fn on_writes(
        thread: u32,
        program: BorrowedFd,
        address: u64,
        max_hits: u16,
    ) -> io::Result<Self> {
        let mut attributes = perf_event_attr {
            type_: bindings::PERF_TYPE_BREAKPOINT,
            bp_type: bindings::HW_BREAKPOINT_W,
            ..perf_event_attr::default()
        };
        attributes.bp_addr = address;
        attributes.bp_len = bindings::HW_BREAKPOINT_LEN_8.into();
        let event = Self::open(attributes, thread, program)?;
        // SAFETY: the request takes an integer.
        check(unsafe { ioctls::REFRESH(event.0.as_raw_fd(), max_hits.into()) })?;
        Ok(event)
    }

    fn open(mut attributes: perf_event_attr, thread: u32, program: BorrowedFd) -> io::Result<Self> {
        const ANY_CPU: i32 = -1;
        const NO_GROUP: i32 = -1;
        attributes.size = size_of::<perf_event_attr>() as u32;
        attributes.sample_period = 1;
        attributes.set_disabled(1);
        let flags = bindings::PERF_FLAG_FD_CLOEXEC.into();
        // SAFETY: the attributes are initialised, and nothing else owns the new descriptor.
        let event = unsafe {
            let opened =
                perf_event_open(&raw mut attributes, thread as i32, ANY_CPU, NO_GROUP, flags);
            OwnedFd::from_raw_fd(check(opened)?)
        };
        // SAFETY: the request takes an integer.
        check(unsafe { ioctls::SET_BPF(event.as_raw_fd(), program.as_raw_fd() as u32) })?;
        Ok(Self(event))
    }
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
