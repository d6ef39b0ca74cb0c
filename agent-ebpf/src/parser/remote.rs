//! Reports viper's reads from Consul and etcd as loads.

use agent_common::{
    load::{Load, LoadRecord, REMOTE_ENDPOINT_AT, REMOTE_ERRNO, REMOTE_PATH_AT},
    parse::{Site, outcome},
};
use aya_ebpf::{helpers::bpf_probe_read_user_buf, macros::map, maps::LruHashMap};

use super::{
    call::Caller,
    function::outcome_of,
    registers::{Registers, user},
    tie::{self, LoadKey},
};
use crate::{
    file::report,
    kernel::{now, opaque},
    shared::Lookup,
    task::Task,
};

/// The reads in progress, by goroutine.
#[map]
static REMOTE_LOADS: LruHashMap<LoadKey, LoadRecord> = LruHashMap::with_max_entries(256, 0);

/// Starts a remote load.
///
/// The probed function takes a provider, whose first three members are strings: its kind, its
/// endpoint and the key's path. The fourth member, a keyring, is not read.
#[inline(never)]
pub fn enter(registers: &Registers, caller: &Caller, cgroup: u64) {
    // SAFETY: all zeros is a valid value of a struct of integers.
    static EMPTY: LoadRecord = unsafe { core::mem::zeroed() };
    let _ = REMOTE_LOADS.insert(&caller.actor, &EMPTY, 0);
    let Some(record) = REMOTE_LOADS.find(&caller.actor) else { return };
    // SAFETY: only this goroutine uses the entry.
    let load = unsafe { &mut record.borrow().load };

    let provider = registers.argument(2);
    copy_go_string::<REMOTE_ENDPOINT_AT>(load, 0, provider);
    copy_go_string::<128>(load, REMOTE_ENDPOINT_AT, provider + 16);
    copy_go_string::<256>(load, REMOTE_PATH_AT, provider + 32);

    Task::current().describe(cgroup, &mut load.process);
    load.global_pid = caller.actor.process;
    load.goroutine = caller.actor.value;
    load.is_remote = 1;
    load.started = now();
    report::admit(load);
    tie::opened(load);
}

/// Copies a Go string to offset `at` of the load's path. `ROOM` must be a power of two, and
/// includes one byte for the NUL.
#[inline(always)]
fn copy_go_string<const ROOM: usize>(load: &mut Load, at: usize, string: u64) {
    let [text, len] = user::<[u64; 2]>(string).unwrap_or_default();
    load.path_cut |= u8::from(len >= ROOM as u64);
    load.path_len = len.min(ROOM as u64 - 1) as u32;
    let room = &mut load.path[at..at + opaque(&load.path_len) as usize % ROOM];
    // SAFETY: the helper checks the address.
    let _ = unsafe { bpf_probe_read_user_buf(text as *const u8, room) };
}

#[inline(never)]
pub fn leave(site: &Site, registers: &Registers, caller: &Caller) {
    let Some(record) = REMOTE_LOADS.find(&caller.actor) else { return };
    // SAFETY: only this goroutine uses the entry.
    let record = unsafe { record.borrow() };
    let load = &mut record.load;
    load.ended = now();
    load.opened = load.started;
    // If the parse ran, an error is reported as a parse failure and not as a failed load.
    let has_parsed =
        tie::of(&caller.actor, load.started).is_some_and(|recent| field!(recent.parses).get() > 0);
    if outcome_of(site, registers) == outcome::FAILED && !has_parsed {
        load.errno = REMOTE_ERRNO;
    }
    tie::released(load);
    report::send(record);
    let _ = REMOTE_LOADS.remove(&caller.actor);
}
