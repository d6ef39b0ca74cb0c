//! Gathers what the chart of a death, a warning or a stall shows.

use model::{
    Bytes, CgroupId, Moment,
    event::{AgedRuntime, Timeline},
    forecast::{Forecast, Pool},
};

use super::{evidence::peaks_before, track::kinds_of, verdict::Records};

/// The timeline of a warning or a stall, whose chart shows `pool` up to `time`. `subject` has the event's
/// cgroup and runtime.
pub fn with_levels(
    subject: (CgroupId, Option<&AgedRuntime>),
    (pool, forecast): (Pool, Option<Forecast>),
    time: Moment,
    records: Records,
) -> Option<Timeline> {
    let peaks = peaks_before(&records.tracks.get(&pool)?.history, forecast, time).into_iter();
    let levels = peaks.map(|point| (point.seconds_before, point.unreclaimable_bytes)).collect();
    Some(Timeline { levels, ..without_levels(subject, pool, time, records)? })
}

/// A death has the levels as its history, from before it freed any memory.
pub fn without_levels(
    (cgroup, runtime): (CgroupId, Option<&AgedRuntime>),
    pool: Pool,
    time: Moment,
    records: Records,
) -> Option<Timeline> {
    let Records { tracks, runtimes, cgroups, .. } = records;
    let track = tracks.get(&pool)?;
    let age = |at: Moment| ((time - at).as_secs_f64() * 10.0).round() / 10.0;

    let mut kinds = Vec::new();
    // The level of any other pool is not a sum of these kinds.
    if let Pool::Cgroup(_) = pool {
        let last = track.before(time).map(|(at, breakdown)| (at, kinds_of(&breakdown)));
        let earlier = track.kinds().filter(|(at, _)| *at < last.map_or(time, |(last, _)| last));
        for (at, [rest, anon, shmem, kernel, socket]) in earlier.chain(last) {
            kinds.push((
                age(at),
                [anon, shmem, kernel, socket, rest].map(|size| Bytes(size as u64)),
            ));
        }
    }

    let heap = runtime.and_then(|runtime| runtimes.heap(cgroup, runtime.pid, cgroups));
    let collections = heap.into_iter().flat_map(|heap| heap.survivals().iter());
    let live_heap =
        collections.filter(|(at, _)| *at <= time).map(|(at, left)| (age(at), left.live));
    let spec =
        cgroups.tree.workload(Some(cgroup)).and_then(|workload| cgroups.names.spec(workload));
    Some(Timeline {
        levels: Vec::new(),
        kinds,
        live_heap: live_heap.collect(),
        request_bytes: spec.and_then(|spec| spec.request),
    })
}
