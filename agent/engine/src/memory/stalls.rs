//! Gives a workload that is thrashing or throttled its story, and reports when that is over.

use std::collections::BTreeMap;

use model::{
    Bytes, CgroupId, Moment, TraceId,
    event::{Body, Diagnosis, MemoryRecovered, Stall},
    forecast::Pool,
};

use super::{
    timeline,
    verdict::{self, Inquiry, Records, Shortage},
};
use crate::{
    cgroups::Cgroups,
    context::Context,
    events::{emit, seconds},
};

/// The stalls that have a story, by the topmost cgroup of their workload.
#[derive(Default)]
pub struct Stalls(BTreeMap<CgroupId, Standing>);

struct Standing {
    since: Moment,
    trace_id: TraceId,
    diagnosis: Diagnosis,
}

impl Stalls {
    /// Completes and emits an event of the pressure tracker.
    pub fn report(
        &mut self,
        id: CgroupId,
        mut body: Body,
        records: Records,
        context: &mut Context,
    ) {
        let Records { runtimes, cgroups, .. } = records;
        let now = context.now;
        let (stall, limit, is_thrashing) = match &mut body {
            Body::MemoryThrashing(state) => (&mut state.stall, state.limit_bytes, true),
            Body::MemoryThrottled(state) => (&mut state.stall, Some(state.high_bytes), false),
            _ => return,
        };
        let diagnosis = diagnose(id, limit, is_thrashing, records, now);
        let runtime = runtimes.largest_in(id, now, cgroups);
        let timeline =
            timeline::with_levels((id, runtime.as_ref()), (Pool::Cgroup(id), None), now, records);
        *stall = Stall {
            timeline: timeline.map(Box::new),
            diagnosis: Some(diagnosis.clone().into()),
            pod_limit_bytes: cgroups.pod_limit(id),
            runtime: runtime.map(Box::new),
        };
        let (since, trace_id) = match self.0.get(&id) {
            Some(earlier) => (earlier.since, earlier.trace_id),
            None => (now, context.new_trace()),
        };
        self.0.insert(id, Standing { since, trace_id, diagnosis });
        emit(Some(id), now, body, Some(trace_id), cgroups, context);
    }

    /// A warning takes the story over, so a stall beside one ends without an event.
    pub fn review(
        &mut self,
        is_stalled: impl Fn(CgroupId) -> bool,
        is_warned: impl Fn(CgroupId) -> bool,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        self.0.retain(|id, _| !is_warned(*id));
        let has_ended = |id: &CgroupId, _: &mut _| !cgroups.tree.is_alive(*id) || !is_stalled(*id);
        for (id, Standing { since, trace_id, .. }) in self.0.extract_if(.., has_ended) {
            let recovered = MemoryRecovered { stalled_seconds: seconds(context.now - since) };
            let body = Body::MemoryRecovered(recovered);
            emit(Some(id), context.now, body, Some(trace_id), cgroups, context);
        }
    }

    pub fn diagnosis_of(&self, id: CgroupId) -> Option<&Diagnosis> {
        self.0.get(&id).map(|standing| &standing.diagnosis)
    }
}

fn diagnose(
    id: CgroupId,
    limit: Option<Bytes>,
    is_thrashing: bool,
    records: Records,
    time: Moment,
) -> Diagnosis {
    let Some(limit) = limit else {
        return verdict::unknown(
            "The workload has no limit, so the node itself is short of memory.",
        );
    };
    let inquiry = Inquiry {
        shortage: Shortage::Stalled { capacity: limit.as_f64(), is_thrashing },
        time,
        pool: Pool::Cgroup(id),
        workload: id,
        witnessed: &[],
        trigger: None,
        thrown: None,
    };
    verdict::diagnose(&inquiry, records).diagnosis
}
