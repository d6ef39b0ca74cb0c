//! Tracks the parser calls in progress, and reports them.

use agent_common::{
    Loss,
    parse::{ParseRecord, outcome},
};
use aya_ebpf::{macros::map, maps::LruHashMap};

use super::tie::{self, LoadKey, MAX_PARSES};
use crate::{
    file::report,
    kernel::{now, read},
    shared::{Lookup, Shared},
    tally::lose,
    task::Task,
};

/// A goroutine or thread, and the kind of step. Only its outermost call is tracked.
#[repr(C)]
pub struct Caller {
    pub actor: LoadKey,
    pub step: u64,
}

#[repr(C)]
pub struct Call {
    /// The call's depth on the stack. For libyaml, this is the parser's address instead.
    pub place: u64,
    /// The address that the call will return to.
    pub return_address: u64,
    /// The thread's CPU time when the call began; 0 for a goroutine, whose CPU time is unknown.
    pub cpu_ns: u64,
    /// The key under which the call's load was found.
    pub load_key: LoadKey,
    pub is_reported: u64,
    pub record: ParseRecord,
}

/// The calls in progress. The LRU map evicts a call that never returns, as after a panic.
#[map]
static PARSER_CALLS: LruHashMap<Caller, Call> = LruHashMap::with_max_entries(2048, 0);

/// Shorter calls get no CPU time, because the scheduler updates that time only at each tick.
const MIN_DURATION_FOR_CPU_TIME_NS: u64 = 50_000_000;

impl Caller {
    #[inline(always)]
    pub fn call(&mut self) -> Option<&mut Call> {
        // SAFETY: only this thread or goroutine uses the entry, and the reference borrows `self`.
        PARSER_CALLS.find(self).map(|call| unsafe { call.borrow() })
    }

    #[inline(always)]
    pub fn forget(&self) {
        let _ = PARSER_CALLS.remove(self);
    }

    /// Starts a call that belongs to no load yet.
    #[inline(always)]
    pub fn begin(&mut self, function: u8, place: u64) -> Option<&mut Call> {
        // SAFETY: all zeros is a valid value of a struct of integers.
        static EMPTY: Call = unsafe { core::mem::zeroed() };
        if PARSER_CALLS.insert(&*self, &EMPTY, 0).is_err() {
            lose(Loss::TrackingFull);
            return None;
        }

        let LoadKey { kind, value, .. } = self.actor;
        let call = self.call()?;
        call.place = place;
        call.is_reported = 1;
        // Goroutines share threads, so a thread's CPU time says nothing about one goroutine.
        if kind == tie::THREAD {
            call.cpu_ns = cpu_time();
        }
        call.record.pid = Task::current().visible_pid();
        call.record.started = now();
        call.record.actor = value;
        call.record.function = function;
        Some(call)
    }
}

impl Call {
    /// Links this call to a load, and counts it among that load's parses.
    #[inline(always)]
    pub fn tie(&mut self, load_key: LoadKey, recent: Shared<tie::Recent>) {
        let parses = field!(recent.parses).get() + 1;
        field!(recent.parses).set(parses);
        self.load_key = load_key;
        self.record.load = field!(recent.load).get();
        self.is_reported = field!(recent.is_reported).get().into();
        if self.is_reported != 0 && parses > MAX_PARSES {
            self.is_reported = 0;
            lose(Loss::TooManyParses);
        }
    }

    #[inline(never)]
    pub fn announce(&self) {
        if self.is_reported != 0 {
            report::send_parse(Task::current().watched_cgroup(), &self.record);
        }
    }

    /// Ends and reports the call. If `is_parse` is true, a failure counts as a failure of its load.
    #[inline(never)]
    pub fn end(&mut self, how: u8, is_parse: bool) {
        self.record.ended = now();
        self.record.outcome = how;
        if self.cpu_ns != 0
            && self.record.ended - self.record.started >= MIN_DURATION_FOR_CPU_TIME_NS
        {
            self.record.cpu_ns = cpu_time() - self.cpu_ns;
        }

        let fails_load = is_parse && how == outcome::FAILED && self.record.load != 0;
        match tie::of(&self.load_key, self.record.load) {
            Some(recent) if fails_load && field!(recent.has_failed).get() == 0 => {
                field!(recent.has_failed).set(1);
                self.is_reported = field!(recent.is_reported).get().into();
                report::count_parse_failure(field!(recent.cgroup).get());
                tie::extend_deadline(recent);
            }
            Some(recent) => tie::extend_deadline(recent),
            // A later load has replaced this call's load in the map.
            None if fails_load => report::count_parse_failure(Task::current().watched_cgroup()),
            None => {}
        }
        self.announce();
    }
}

#[inline(always)]
fn cpu_time() -> u64 {
    read::<u64>(Task::current().0 + at!(parser.cpu_time)).max(1)
}
