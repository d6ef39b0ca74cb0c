//! Chooses the series of `--metrics lean`.

use super::{Metric, Series, Source, Value, catalog::METRICS};

pub const MAX_SERIES: usize = 12;

/// This series is kept at zero too, so that a first kill shows as a rise.
const KILLS: &str = "oom_kills";
const LOADS: &str = "config_loads";
const EXPIRY: &str = "config_certificate_expiry_timestamp_seconds";
const LIFETIME: &str = "config_certificate_lifetime_seconds";

/// A workload's metrics, in the order in which they get their places. The alerts need all up to
/// the certificates.
const OF_WORKLOADS: [&str; 23] = [
    KILLS,
    "oom_warned_bytes",
    "oom_eta_seconds",
    "memory_death_age_seconds",
    "memory_thrashing",
    "memory_throttled",
    "cpu_periods",
    "cpu_throttled_periods",
    LOADS,
    "config_stale_files",
    "config_storms",
    "inotify_exhausted",
    "config_rejected_files",
    "memory_settled_bytes",
    EXPIRY,
    LIFETIME,
    "oom_warning",
    "memory_deaths",
    "workload_info",
    "memory_unreclaimable_peak_bytes",
    "memory_limit_bytes",
    "memory_unreclaimable_bytes",
    "memory_own_ratio",
];

pub(super) fn metrics() -> Vec<&'static Metric> {
    let named = |name| METRICS.iter().find(|metric| metric.name == name);
    let of_agent = METRICS.iter().filter(|metric| matches!(metric.source, Source::Agent(_)));
    OF_WORKLOADS.into_iter().filter_map(named).chain(of_agent).collect()
}

/// Drops those of a workload's series that say nothing, or for which it has no `room` left.
pub(super) fn thin(metric: &Metric, series: &mut Series, room: &mut usize) {
    series.values.retain(|([label, _], value)| match value {
        Value::Integer(0) => metric.name == KILLS,
        _ => metric.name != LOADS || *label == "parse_failed",
    });
    // The certificate that expires first is enough for the alert.
    let most = if [EXPIRY, LIFETIME].contains(&metric.name) { 1 } else { MAX_SERIES };
    series.values.truncate(most.min(*room));
    *room -= series.values.len();
}
