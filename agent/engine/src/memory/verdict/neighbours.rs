//! Finds the workload that filled a limit which several workloads share.

use std::collections::BTreeSet;

use model::{
    CgroupId, READING_DELAY,
    event::{Cause, Confidence, Diagnosis, Scope, Verdict},
    forecast::Pool,
    words::{duration, rate},
};

use super::{
    Inquiry, Records, Shortage,
    case::{Case, index_of, least_kinds},
    found, single, size,
    timeline::{MIN_RISE_SHARE, Timeline},
    unknown, whole_mib,
};

/// The workloads are compared over at most the last this share of the pool's rise to its top.
const COMPARED_SHARE: f64 = 0.2;
/// A workload filled the pool if it has this share of all workloads' gains,
const MIN_SHARE_OF_GAINS: f64 = 0.5;
/// and this share of the pool's own rise.
const MIN_SHARE_OF_RISE: f64 = 1.0 / 3.0;
/// A living workload is no bystander if it has this share of the gains.
const MIN_SHARE_OF_WARNED: f64 = 0.2;
/// The advised limit for a neighbour leaves this share of the pool free.
const FREE_SHARE: f64 = 0.1;

pub enum Filler<'a> {
    /// The workload has the limit to itself.
    Alone(Case<'a>),
    Itself(Case<'a>),
    Neighbour(Case<'a>, Diagnosis),
    Unclear(Diagnosis),
}

pub fn find_filler<'a>(inquiry: &'a Inquiry<'a>, records: Records<'a>) -> Filler<'a> {
    let mut own = Case::new(inquiry.workload, inquiry, records);
    let mut others: Vec<_> = neighbours(inquiry, records)
        .into_iter()
        .map(|id| Case::new(id, inquiry, records))
        .collect();
    for other in &mut others {
        other.settle(None);
    }
    own.left_behind = left_behind(&own, &others);
    let held_by_others = own.left_behind + others.iter().map(Case::top).sum::<f64>();
    let full = match inquiry.shortage {
        Shortage::Full(level) => Some(level),
        Shortage::Warning { .. } | Shortage::Stalled { .. } | Shortage::Unmeasured => None,
    };
    let is_node = records.cgroups.scope(inquiry.pool) == Scope::Node;

    if !is_node && others.iter().all(|other| other.top() < MIN_RISE_SHARE * held(&own, full)) {
        own.settle(full.map(|full| (full - held_by_others).max(0.0)));
        return Filler::Alone(own);
    }
    own.settle(None);

    let track = records.tracks.get(&inquiry.pool.charged()).map(Box::as_ref);
    let mut pool = Timeline::new(track, inquiry.time);
    let unread: f64 =
        others.iter().chain([&own]).map(|case| case.top() - case.timeline.level_at(0.0)).sum();
    pool.top = full.unwrap_or(pool.top + unread);
    compare(own, others, &pool)
}

fn held(own: &Case, full: Option<f64>) -> f64 {
    full.unwrap_or(own.top())
}

fn compare<'a>(own: Case<'a>, others: Vec<Case<'a>>, pool: &Timeline) -> Filler<'a> {
    let since = start_of_rise(pool);
    let rise = pool.top - pool.level_at(since);
    let own_gain = gain(&own, since, rise);
    let all_gains = own_gain + others.iter().map(|other| gain(other, since, rise)).sum::<f64>();
    let least = (MIN_SHARE_OF_GAINS * all_gains).max(MIN_SHARE_OF_RISE * rise).max(1.0);
    // A warning goes to each workload that fills the pool, and stands for a while after that has stopped.
    let is_still_filling = !own.is_death() && own_gain >= MIN_SHARE_OF_WARNED * all_gains;
    if own_gain >= least || is_still_filling {
        return Filler::Itself(own);
    }

    let workloads = others.len() + 1;
    let Some(filler) = others.into_iter().find(|other| gain(other, since, rise) >= least) else {
        return Filler::Unclear(unknown(format!(
            "The memory that {workloads} workloads share rose by {} in the last {}, and none of them \
             was seen to take most of that.",
            size(rise),
            duration(since)
        )));
    };

    let culprit = single::grower(&filler, since).or(filler.suspects.first());
    let culprit = filler.blame(culprit);
    let place = culprit.location().unwrap_or_default();
    let mut evidence = vec![format!(
        "In the last {}, {place} grew by {} to {}, while this workload grew by {} to {}.",
        duration(since),
        size(gain(&filler, since, rise)),
        size(filler.top()),
        size(own_gain),
        size(own.top()),
    )];
    if let Some(climb) = filler.climb() {
        let rate = rate(climb.rate as u64);
        evidence.push(format!("{place} had grown by {rate} for {}.", duration(climb.seconds)));
    }
    let room = filler.top() - FREE_SHARE * pool.top;
    let advised_bytes = if room >= filler.top() / 2.0 { Some(whole_mib(room)) } else { None };
    let diagnosis = Diagnosis {
        advised_bytes,
        confidence: Some(Confidence::Confirmed),
        ..found(Verdict::Neighbour, Some(culprit), evidence)
    };
    Filler::Neighbour(filler, diagnosis)
}

/// The age from which the workloads are compared.
fn start_of_rise(pool: &Timeline) -> f64 {
    if let Some(length) = pool.burst(pool.span()) {
        return length + READING_DELAY;
    }
    let mut level = (1.0 - COMPARED_SHARE) * pool.top;
    let floor = pool.floor(0.0, pool.span() / 2.0);
    if pool.top - floor >= MIN_RISE_SHARE * pool.top {
        level = level.max(floor + 0.1 * (pool.top - floor));
    }
    pool.age_of_passing(level) + READING_DELAY
}

/// How much a workload has grown since `age`. `rise` is the most that it can be.
fn gain(case: &Case, age: f64, rise: f64) -> f64 {
    if case.track().is_none() {
        // The root cgroup has no readings of its own.
        return rise.min(case.suspects.iter().map(|suspect| suspect.gain_since(age)).sum());
    }
    let is_new = case.timeline.span() < age && case.life() < age;
    let before = if is_new { 0.0 } else { case.timeline.level_at(age) };
    (case.top() - before).max(0.0)
}

/// The topmost cgroups of the other workloads that were running under the limit.
fn neighbours(inquiry: &Inquiry, records: Records) -> BTreeSet<CgroupId> {
    if matches!(inquiry.pool, Pool::Heap(..)) {
        return BTreeSet::new();
    }
    let cgroups = records.cgroups;
    let was_running = |id: &CgroupId| {
        let died = cgroups.tree.get(*id).and_then(|cgroup| cgroup.died);
        let is_pod = cgroups.tree.workload(Some(*id)).is_some_and(|workload| workload.is_pod());
        let holds_others = cgroups.tree.has_foreign_descendants(*id)
            || cgroups.tree.lineage(inquiry.workload).any(|(above, _)| above == *id);
        let has_own_figures = if is_pod { cgroups.is_sandboxed(*id) } else { !holds_others };
        has_own_figures && died.is_none_or(|died| died >= inquiry.time)
    };
    let running =
        cgroups.workloads.iter().filter_map(|(_, state)| state.root_cgroup).filter(was_running);
    let is_under_limit =
        |id: &CgroupId| cgroups.pools_above(*id).any(|pool| pool == inquiry.pool.charged());
    let witnessed = inquiry.witnessed.iter().map(|(id, _)| *id);
    running.chain(witnessed).filter(|id| *id != inquiry.workload).filter(is_under_limit).collect()
}

/// The tmpfs files of dead containers stay charged to their pod.
fn left_behind(own: &Case, others: &[Case]) -> f64 {
    let Inquiry { pool, workload, .. } = *own.inquiry;
    let is_above_workload = matches!(pool, Pool::Cgroup(id) if id != workload);
    let Some(track) = own.records.tracks.get(&pool) else { return 0.0 };
    if !is_above_workload || own.records.cgroups.scope(pool) == Scope::Node {
        return 0.0;
    }
    let in_pool = least_kinds(track, own.inquiry)[index_of(Cause::Shmem)];
    let in_workloads: f64 = others.iter().chain([own]).map(|case| case.size_of(Cause::Shmem)).sum();
    (in_pool - in_workloads).max(0.0)
}
