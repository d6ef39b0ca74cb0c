//! Trace ids on the buckets of the load histogram.
//!
//! prometheus-client makes exemplars only for histograms that it counts itself, and ours are
//! counted in the kernel. So they are added to the encoded text.

use std::fmt::Write;

use model::{Durations, Snapshot};

use super::{PREFIX, catalog::LOAD_DURATION};

pub fn attach(body: &str, snapshot: &Snapshot) -> String {
    // One for each bucket line, in the order in which they were encoded.
    let mut exemplars =
        snapshot.workloads.iter().filter(|workload| workload.counters.loads.is_some()).flat_map(
            |workload| {
                let latest = &workload.counters.exemplars;
                (0..Durations::BUCKETS).map(|bucket| {
                    latest.iter().find(|load| Durations::bucket_of(load.duration_ns) == bucket)
                })
            },
        );
    let bucket = format!("{PREFIX}_{LOAD_DURATION}_bucket");
    let mut out = String::with_capacity(body.len());
    for line in body.split_terminator('\n') {
        out += line;
        if line.starts_with(&bucket)
            && let Some(Some(load)) = exemplars.next()
        {
            let _ = write!(
                out,
                " # {{trace_id=\"{}\"}} {}",
                load.trace_id,
                load.duration_ns as f64 / 1e9
            );
        }
        out.push('\n');
    }
    out
}
