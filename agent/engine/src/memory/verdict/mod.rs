//! Decides what filled a limit, and who filled it. `docs/internals/memory-methods.md` explains the rules to
//! operators.
//!
//! The questions are asked in this order, and the first answer stands:
//!
//! 1. `neighbours`: under a shared limit, which workload rose? The rest looks only at that one.
//! 2. `kinds`: did anything other than anonymous memory rise?
//! 3. `families`: was it a fork, many processes, or a new process?
//! 4. `allocator` and `heap`: was it memory that had been freed, or a runtime's garbage?
//! 5. `need`: has the workload's need a bound?
//! 6. `single`: did one process fill it at its start, at once, or over time?
//!
//! A runtime that has reached a limit of its own goes to `own_limit` instead.
//!
//! Then `confidence` says how sure that answer is, and `replicas` adds what the owner's other runs have shown.
//!
//! A `case` gathers what is known of the workload: its `timeline` and its `suspect`s. In all these
//! modules, an *age* is the number of seconds before the event, and sizes are in bytes.

mod allocator;
mod case;
mod confidence;
mod counts;
mod families;
mod heap;
mod kinds;
mod live;
mod need;
mod neighbours;
mod own_limit;
mod replicas;
mod single;
mod suspect;
#[cfg(test)]
mod tests;
mod timeline;

use model::{
    Bytes, CgroupId, Moment, ProcessSample, Thrown,
    event::{Cause, Culprit, Diagnosis, Verdict},
    forecast::Pool,
};

use self::{case::Case, neighbours::Filler};
use super::{processes::Processes, search::Searches, track::Tracks};
use crate::{cgroups::Cgroups, runtime::Runtimes};

/// What the engine has recorded, as far as a diagnosis needs it.
#[derive(Clone, Copy)]
pub struct Records<'a> {
    pub tracks: &'a Tracks,
    pub processes: &'a Processes,
    pub searches: &'a Searches,
    pub runtimes: &'a Runtimes,
    pub cgroups: &'a Cgroups,
}

/// The event to diagnose.
pub struct Inquiry<'a> {
    pub shortage: Shortage,
    pub time: Moment,
    pub pool: Pool,
    /// The topmost cgroup of the workload that died, or that is warned.
    pub workload: CgroupId,
    /// What the probes read of the victims and the trigger, each with its workload's topmost cgroup.
    pub witnessed: &'a [(CgroupId, ProcessSample)],
    /// The pid of the process whose allocation failed.
    pub trigger: Option<u32>,
    /// What the runtime said of its own shortage.
    pub thrown: Option<Thrown>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shortage {
    /// The pool will have no `room` left in `eta` seconds.
    Warning { eta: f64, room: f64 },
    /// The kernel found a cgroup full at this level.
    Full(f64),
    /// The workload is waiting for memory, and may hold this much.
    Stalled { capacity: f64, is_thrashing: bool },
    /// The pool was short of memory, at a level that only its readings show.
    Unmeasured,
}

#[derive(Default)]
pub struct Conclusion {
    pub diagnosis: Diagnosis,
    /// The kind of memory that rose, if that is known.
    pub kind: Option<Cause>,
    /// The rate and the seconds of the growth, if the evidence states them.
    pub growth: Option<(f64, f64)>,
    /// For how long the workload has run, and what it holds.
    pub life_seconds: f64,
    pub level: Bytes,
}

pub fn diagnose(inquiry: &Inquiry, records: Records) -> Conclusion {
    let (case, is_shared) = match neighbours::find_filler(inquiry, records) {
        Filler::Alone(case) => (case, false),
        Filler::Itself(case) => (case, true),
        Filler::Neighbour(case, diagnosis) => {
            let (kind, _) = kinds::risen(&case).unwrap_or_default();
            let growth = case.climb().map(|climb| (climb.rate, climb.seconds));
            return Conclusion { diagnosis, kind, growth, ..Conclusion::default() };
        }
        Filler::Unclear(diagnosis) => return Conclusion { diagnosis, ..Conclusion::default() },
    };
    let (kind, _) = kinds::risen(&case).unwrap_or_default();
    let mut diagnosis = match inquiry.pool {
        Pool::Heap(_, pid) => own_limit::diagnose(&case, pid),
        _ => need::if_stalled(&case, within_workload(&case)),
    };
    diagnosis.settings = case.settings_of(diagnosis.culprit.as_ref());
    replicas::add_settled_level(&case, &mut diagnosis);
    confidence::judge(&case, &mut diagnosis);
    let diagnosis = replicas::agree_with_earlier_death(&case, diagnosis);

    // A shared pool's forecast mixes the workloads, so the rate of the one that filled it counts.
    let growth = match case.climb() {
        Some(_) if diagnosis.verdict == Verdict::Growth => Some(case.rise().rate_and_seconds()),
        Some(climb) if is_shared => Some((climb.rate, climb.seconds)),
        _ => None,
    };
    Conclusion { diagnosis, kind, growth, life_seconds: case.life(), level: size(case.top()) }
}

fn within_workload(case: &Case) -> Diagnosis {
    let risen = kinds::risen(case);
    match risen {
        Some((Some(Cause::Shmem), gain)) if !heap::is_in_shared_memory(case) => {
            return kinds::shared(case, gain);
        }
        Some((Some(Cause::Kernel), gain)) => {
            return families::more_processes(case)
                .or_else(|| single::more_threads(case, gain))
                .unwrap_or_else(|| kinds::kernel(case, gain));
        }
        Some((Some(Cause::Socket), gain)) => return kinds::socket(case, gain),
        Some((None, gain)) => return kinds::unnamed(gain),
        Some((Some(Cause::Anon | Cause::Shmem), _)) | None => {}
    }

    if case.suspects.is_empty() {
        return unknown("No process of the workload was sampled in time.");
    }
    let found = families::newcomer_beside_forks(case)
        .or_else(|| families::fork_copy(case))
        .or_else(|| families::more_processes(case))
        .or_else(|| families::large_job(case))
        .or_else(|| families::newcomer(case))
        .or_else(|| families::same_newcomer(case));
    if let Some(diagnosis) = found {
        return diagnosis;
    }
    if risen.is_none() {
        return kinds::unseen(case);
    }
    allocator::kept(case)
        .or_else(|| heap::heap_limit(case))
        .or_else(|| families::busy_pool(case))
        .or_else(|| need::bounded(case))
        .unwrap_or_else(|| single::diagnose(case))
}

/// A diagnosis that advises no value.
fn found(verdict: Verdict, culprit: Option<Culprit>, evidence: Vec<String>) -> Diagnosis {
    Diagnosis { verdict, culprit, evidence, ..Diagnosis::default() }
}

/// `missing` says what evidence was missing, or why it did not decide.
pub fn unknown(missing: impl Into<String>) -> Diagnosis {
    found(Verdict::Unknown, None, vec![missing.into()])
}

fn size(bytes: f64) -> Bytes {
    Bytes(bytes as u64)
}

/// Rounds down to whole MiB.
fn whole_mib(bytes: f64) -> Bytes {
    Bytes::mib(bytes as u64 >> 20)
}
