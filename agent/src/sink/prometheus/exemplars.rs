//! Adds exemplars, which carry trace ids, to the buckets of the load histogram.
//!
//! prometheus-client supports exemplars only on histograms that it counts itself, and this one is
//! counted in the kernel. So the exemplars are added to the text after it is encoded.

use std::fmt::Write;

use model::{Durations, Exemplar, Snapshot};

use super::{PREFIX, catalog::LOAD_DURATION};

/// `body` must have been encoded from `snapshot`.
pub fn attach(body: &str, snapshot: &Snapshot) -> String {
    let bucket_name = format!("{PREFIX}_{LOAD_DURATION}_bucket");
    let mut exemplars = bucket_exemplars(snapshot);
    let mut out = String::with_capacity(body.len());
    for line in body.split_terminator('\n') {
        out += line;
        if line.starts_with(&bucket_name)
            && let Some(Some(load)) = exemplars.next()
        {
            let seconds = load.duration_ns as f64 / 1e9;
            let _ = write!(out, " # {{trace_id=\"{}\"}} {seconds}", load.trace_id);
        }
        out.push('\n');
    }
    out
}

/// Returns one item for each bucket line, in the order in which the lines are encoded.
fn bucket_exemplars(snapshot: &Snapshot) -> impl Iterator<Item = Option<&Exemplar>> {
    let with_loads = snapshot.workloads.iter().filter(|workload| workload.counters.loads.is_some());
    with_loads.flat_map(|workload| {
        let exemplars = &workload.counters.exemplars;
        (0..Durations::BUCKETS).map(|bucket| {
            exemplars.iter().find(|load| Durations::bucket_of(load.duration_ns) == bucket)
        })
    })
}
