//! Calls in progress, and reporting them.

use agent_common::{
    Loss,
    parse::{ParseRecord, outcome},
};
use aya_ebpf::{macros::map, maps::LruHashMap};

use super::tie::{self, Clue, MAX_PARSES};
use crate::{
    file::report,
    kernel::{now, read},
    shared::{Lookup, Shared},
    tally::lose,
    task::Task,
};

/// A goroutine or thread, and the kind of step. Each has at most one call: the outermost.
#[repr(C)]
pub struct Caller {
    pub actor: Clue,
    pub step: u64,
}

#[repr(C)]
pub struct Call {
    /// How far down the stack it is. For libyaml, the parser's address.
    pub place: u64,
    /// What it will return to.
    pub return_address: u64,
    /// The thread's CPU time at its start; 0 when that says nothing of the call.
    pub cpu_ns: u64,
    /// How its load was found.
    pub clue: Clue,
    pub is_reported: u64,
    pub record: ParseRecord,
}

/// A call that never returns, as after a panic, ages out.
#[map]
static PARSER_CALLS: LruHashMap<Caller, Call> = LruHashMap::with_max_entries(2048, 0);

/// The scheduler brings CPU time up to date only at its tick.
const LEAST_FOR_CPU_TIME_NS: u64 = 50_000_000;

impl Caller {
    #[inline(always)]
    pub fn call(&mut self) -> Option<&mut Call> {
        // SAFETY: only this thread or goroutine uses it, and the reference borrows the caller.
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
        let Clue { kind, value, .. } = self.actor;
        let call = self.call()?;
        (call.place, call.is_reported) = (place, 1);
        // Goroutines share a thread, so its time is not theirs.
        if kind == tie::THREAD {
            call.cpu_ns = cpu_time();
        }
        call.record.pid = Task::current().visible_pid();
        (call.record.actor, call.record.function, call.record.started) = (value, function, now());
        Some(call)
    }
}

impl Call {
    #[inline(always)]
    pub fn tie(&mut self, clue: Clue, recent: Shared<tie::Recent>) {
        let parses = field!(recent.parses).get() + 1;
        field!(recent.parses).set(parses);
        self.clue = clue;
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

    /// `is_parse` says whether a failure is its load's.
    #[inline(never)]
    pub fn end(&mut self, how: u8, is_parse: bool) {
        (self.record.ended, self.record.outcome) = (now(), how);
        if self.cpu_ns != 0 && self.record.ended - self.record.started >= LEAST_FOR_CPU_TIME_NS {
            self.record.cpu_ns = cpu_time() - self.cpu_ns;
        }
        let fails_load = is_parse && how == outcome::FAILED && self.record.load != 0;
        match tie::of(&self.clue, self.record.load) {
            Some(recent) if fails_load && field!(recent.has_failed).get() == 0 => {
                field!(recent.has_failed).set(1);
                self.is_reported = field!(recent.is_reported).get().into();
                report::count_parse_failure(field!(recent.cgroup).get());
                tie::prolong(recent);
            }
            Some(recent) => tie::prolong(recent),
            // A later load has taken its place.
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
