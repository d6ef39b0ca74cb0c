//! Every metric. `docs/metrics.md` is written from this table.

use super::{Label, Metric, Series, Source, Value};
use crate::model::{Bytes, LoadResult, Loss, MemorySnapshot, Pressure};

const fn counter(name: &'static str, help: &'static str, source: Source) -> Metric {
    Metric { name, kind: super::MetricType::Counter, labels: &[], help, source }
}

const fn gauge(name: &'static str, help: &'static str, source: Source) -> Metric {
    Metric { kind: super::MetricType::Gauge, ..counter(name, help, source) }
}

const fn histogram(name: &'static str, help: &'static str, source: Source) -> Metric {
    Metric { kind: super::MetricType::Histogram, ..counter(name, help, source) }
}

impl Metric {
    const fn by(self, labels: &'static [Label]) -> Self {
        Self { labels, ..self }
    }
}

pub const LOAD_DURATION: &str = "config_load_duration_seconds";

pub static METRICS: &[Metric] = &[
    counter(
        "oom_kills",
        "Processes killed for want of memory. It outlives the cgroup by ten minutes.",
        Source::Workload(|workload, out| out.put(workload.counters.oom_kills)),
    ),
    gauge(
        "memory_usage_bytes",
        "Memory charged to the workload, page cache included.",
        Source::Memory(|memory, out| out.put(memory.sample.usage)),
    ),
    gauge(
        "memory_limit_bytes",
        "The limit that binds, which may be an ancestor's. Absent when there is none.",
        Source::Memory(|memory, out| out.put(memory.limit)),
    ),
    gauge(
        "memory_unreclaimable_bytes",
        "Memory that the kernel cannot free without swap.",
        Source::Memory(|memory, out| out.put(memory.sample.breakdown.unreclaimable())),
    ),
    gauge(
        "memory_high_bytes",
        "The workload's memory.high, when it is set.",
        Source::Memory(|memory, out| out.put(memory.sample.high.bytes())),
    ),
    gauge(
        "memory_low_bytes",
        "The workload's memory.low: usage up to it is shielded from outside reclaim.",
        Source::Memory(|memory, out| out.put(low(memory))),
    ),
    gauge(
        "memory_usage_over_low_bytes",
        "Usage beyond memory.low. This is normal, and no sign of trouble.",
        Source::Memory(|memory, out| out.put(low(memory).map(|low| memory.sample.usage - low))),
    ),
    gauge(
        "memory_breakdown_bytes",
        "Memory by what it is used for. The kinds do not overlap.",
        Source::Memory(|memory, out| out.put_each(memory.sample.breakdown.kinds())),
    )
    .by(&["kind"]),
    counter(
        "memory_events",
        "The counters of memory.events, as the kernel keeps them.",
        Source::Memory(|memory, out| out.put_each(memory.sample.events.kinds())),
    )
    .by(&["event"]),
    counter(
        "memory_pressure_seconds",
        "Time in which some task, or every task, waited for memory. Absent when PSI is off.",
        Source::Memory(|memory, out| {
            pressure(memory, out, |psi| [psi.some_us, psi.full_us].map(|us| us as f64 / 1e6))
        }),
    )
    .by(&["kind"]),
    counter(
        "memory_major_faults",
        "Page faults that waited for a disk.",
        Source::Memory(|memory, out| out.put(memory.sample.major_faults)),
    ),
    counter(
        "memory_refaults",
        "Pages needed again soon after they were evicted.",
        Source::Memory(|memory, out| out.put(memory.sample.refaults)),
    ),
    histogram(
        "memory_stall_duration_seconds",
        "Each wait for memory, timed in the kernel.",
        Source::Workload(|workload, out| out.put(workload.counters.stalls)),
    ),
    counter(
        "config_loads",
        "Config loads. The sum over results is exact even when events are rate-limited.",
        Source::Workload(|workload, out| {
            if let Some(loads) = workload.counters.loads {
                out.put_each(LoadResult::ALL.map(|result| (result.name(), loads.of(result))));
            }
        }),
    )
    .by(&["result"]),
    histogram(
        LOAD_DURATION,
        "Time from the open to the release. Files that stay open are left out. Exemplars carry trace ids.",
        Source::Workload(|workload, out| {
            out.put(workload.counters.loads.map(|loads| loads.durations))
        }),
    ),
    counter(
        "dropped",
        "What the agent lost to a cap or a fault.",
        Source::Agent(|_, losses, out| {
            for loss in Loss::ALL {
                let (stage, reason) = loss.stage_and_reason();
                out.put_labelled([stage, reason], losses.get(*loss));
            }
        }),
    )
    .by(&["stage", "reason"]),
    gauge(
        "probe_attached",
        "1 when the probe is attached. /status says why one is not.",
        Source::Agent(|status, _, out| {
            out.put_each(status.probes.iter().map(|probe| (probe.probe, probe.hook.is_some())))
        }),
    )
    .by(&["probe"]),
    gauge(
        "build_info",
        "Always 1.",
        Source::Agent(|_, _, out| out.put_each([(env!("CARGO_PKG_VERSION"), true)])),
    )
    .by(&["version"]),
];

fn low(memory: &MemorySnapshot) -> Option<Bytes> {
    memory.sample.low?.bytes()
}

fn pressure(memory: &MemorySnapshot, out: &mut Series, figures: fn(Pressure) -> [f64; 2]) {
    if let Some(psi) = memory.sample.pressure {
        out.put_each(["some", "full"].into_iter().zip(figures(psi).map(Value::Real)));
    }
}
