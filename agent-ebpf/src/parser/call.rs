//! Calls in progress, and reporting them.

use agent_common::{
    Loss,
    parse::{ParseRecord, outcome},
};
use aya_ebpf::{macros::map, maps::LruHashMap};

use super::tie::{self, Clue, MAX_PARSES};
use crate::{
    file::report,
    kernel::{entry, now, read},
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
    pub fn call(&self) -> Option<&'static mut Call> {
        entry(PARSER_CALLS.get_ptr_mut(self))
    }

    #[inline(always)]
    pub fn forget(&self) {
        let _ = PARSER_CALLS.remove(self);
    }

    /// Starts a call that belongs to no load yet.
    #[inline(always)]
    pub fn begin(&self, function: u8, place: u64) -> Option<&'static mut Call> {
        // SAFETY: all zeros is a valid value of a struct of integers.
        static EMPTY: Call = unsafe { core::mem::zeroed() };
        PARSER_CALLS.insert(self, &EMPTY, 0).ok()?;
        let call = self.call()?;
        (call.place, call.is_reported) = (place, 1);
        // Goroutines share a thread, so its time is not theirs.
        if self.actor.kind == tie::THREAD {
            call.cpu_ns = cpu_time();
        }
        call.record.pid = Task::current().visible_pid();
        (call.record.actor, call.record.function, call.record.started) =
            (self.actor.value, function, now());
        Some(call)
    }
}

impl Call {
    #[inline(always)]
    pub fn tie(&mut self, clue: Clue, recent: &mut tie::Recent) {
        recent.parses += 1;
        (self.clue, self.record.load) = (clue, recent.load);
        self.is_reported = (recent.is_reported != 0 && recent.parses <= MAX_PARSES).into();
    }

    #[inline(never)]
    pub fn announce(&self) {
        if self.is_reported != 0
            && report::LOAD_RECORDS.output::<ParseRecord>(&self.record, 0).is_err()
        {
            lose(Loss::LoadRingFull);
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
            Some(recent) if fails_load && recent.has_failed == 0 => {
                recent.has_failed = 1;
                self.is_reported = recent.is_reported.into();
                report::count_parse_failure(recent.cgroup);
                recent.prolong();
            }
            Some(recent) => recent.prolong(),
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
