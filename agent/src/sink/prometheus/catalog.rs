//! Every metric. `docs/reference/metrics.md` is written from this table.

use std::collections::BTreeMap;

use model::{
    Bytes, Lags, LoadResult, Loss, MemorySnapshot, MemoryState, Pressure, ProgramCost, Status,
    WorkloadSnapshot, inotify::Resource,
};

use super::{Label, Metric, Series, Source, Value};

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

/// A binary can claim any version.
const MAX_GO_VERSIONS: usize = 8;

pub const LOAD_DURATION: &str = "config_load_duration_seconds";

pub static METRICS: &[Metric] = &[
    counter(
        "oom_kills",
        "Processes killed for want of memory. It outlives the cgroup by ten minutes.",
        Source::Workload(|workload, out| out.put(workload.counters.oom_kills)),
    ),
    gauge(
        "oom_warning",
        "1 while a warning of a kill stands.",
        Source::Workload(|workload, out| out.put(workload.is_warned)),
    ),
    gauge(
        "oom_eta_seconds",
        "The time until a limit is reached, while there is steady growth to forecast from.",
        Source::Memory(|memory, out| out.put(memory.seconds_to_oom)),
    ),
    gauge(
        "memory_unreclaimable_ratio",
        "How full of unreclaimable memory the fullest limit at or above the workload is, swap included.",
        Source::Memory(|memory, out| out.put(memory.unreclaimable_ratio)),
    ),
    gauge(
        "memory_growth_bytes_per_second",
        "How fast the floor of unreclaimable memory is moving: the forecast's rate, or else the last minute's.",
        Source::Memory(|memory, out| out.put(memory.growth_bytes_per_second)),
    ),
    gauge(
        "memory_thrashing",
        "1 while the workload is stalled on refaults.",
        Source::Memory(|memory, out| out.put(memory.state == Some(MemoryState::Thrashing))),
    ),
    gauge(
        "memory_throttled",
        "1 while memory.high holds the workload back.",
        Source::Memory(|memory, out| out.put(memory.state == Some(MemoryState::Throttled))),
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
        "pod_memory_unowned_bytes",
        "Unreclaimable memory that a pod holds outside its running containers, such as a dead one's tmpfs files.",
        Source::Pod(|pod, out| out.put(pod.unowned_bytes)),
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
    gauge(
        "memory_pressure_ratio",
        "The share of the last 10 s in which some task, or every task, waited for memory.",
        Source::Memory(|memory, out| {
            pressure(memory, out, |psi| {
                [psi.some_avg10, psi.full_avg10].map(|share| f64::from(share) / 1e4)
            })
        }),
    )
    .by(&["kind"]),
    gauge(
        "memory_major_faults_per_second",
        "Major faults, averaged over about 10 s.",
        Source::Memory(|memory, out| out.put(memory.major_faults_per_second)),
    ),
    gauge(
        "memory_refaults_per_second",
        "Refaults, averaged over about 10 s.",
        Source::Memory(|memory, out| out.put(memory.refaults_per_second)),
    ),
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
    histogram(
        "config_parse_duration_seconds",
        "Time spent parsing, for the loads that became events.",
        Source::Workload(|workload, out| out.put(workload.counters.parses)),
    ),
    histogram(
        "config_reload_lag_seconds",
        "Time from a change on the node to a reader's first load of it.",
        Source::Workload(|workload, out| {
            // It starts at zero, or `rate` would miss the first reload.
            out.put(
                workload.counters.reload_lags.or(workload.counters.loads.map(|_| Lags::default())),
            )
        }),
    ),
    gauge(
        "config_stale_files",
        "Files that the workload still runs on an old version of.",
        Source::Workload(|workload, out| out.put(of_loader(workload, &workload.stale_files))),
    ),
    gauge(
        "config_storms",
        "Files that the workload is loading in a storm.",
        Source::Workload(|workload, out| out.put(of_loader(workload, &workload.storms))),
    ),
    counter(
        "config_updates",
        "Updates of volumes and loaded files. An edit that is known from the API counts once on a node.",
        Source::Agent(|status, _, out| {
            out.put_each(
                status
                    .snapshot
                    .config_updates
                    .iter()
                    .map(|(namespace, count)| (namespace.as_str(), *count)),
            )
        }),
    )
    .by(&["namespace"]),
    gauge(
        "inotify_instances",
        "The inotify instances that the workload's processes hold.",
        Source::Workload(|workload, out| out.put(workload.inotify.map(|usage| usage.instances))),
    ),
    gauge(
        "inotify_watches",
        "The watches in those.",
        Source::Workload(|workload, out| out.put(workload.inotify.map(|usage| usage.watches))),
    ),
    counter(
        "inotify_queue_overflows",
        "Times that one of its queues filled and lost events. Absent until the first.",
        Source::Workload(|workload, out| out.put(workload.counters.inotify_overflows)),
    ),
    counter(
        "inotify_exhausted",
        "Seconds in which one of its processes was refused by a limit. Absent until the first.",
        Source::Workload(|workload, out| out.put(workload.counters.inotify_refusals)),
    ),
    gauge(
        "inotify_user_usage",
        "The instances or watches that a user's watched processes hold.",
        Source::Agent(|status, _, out| {
            for (uid, usage) in status.snapshot.inotify.iter().flat_map(|inotify| &inotify.users) {
                for resource in Resource::ALL {
                    out.put_labelled([uid, resource.name()], usage.of(resource));
                }
            }
        }),
    )
    .by(&["uid", "resource"]),
    gauge(
        "inotify_user_limit",
        "How many the node allows each user.",
        Source::Agent(|status, _, out| {
            out.put_each(Resource::ALL.map(|resource| {
                (
                    resource.name(),
                    status.snapshot.inotify.as_ref().map(|inotify| inotify.limits.of(resource)),
                )
            }))
        }),
    )
    .by(&["resource"]),
    gauge(
        "cpu_effective_cores",
        "The least that any quota or cpuset at or above the workload allows.",
        Source::Workload(|workload, out| out.put(workload.cpu.and_then(|cpu| cpu.effective))),
    ),
    counter(
        "cpu_periods",
        "Scheduler periods in which the workload ran under its quota.",
        Source::Workload(|workload, out| out.put(workload.cpu.and_then(|cpu| cpu.sample.periods))),
    ),
    counter(
        "cpu_throttled_periods",
        "Those in which it used up the quota.",
        Source::Workload(|workload, out| {
            out.put(workload.cpu.and_then(|cpu| cpu.sample.throttled_periods))
        }),
    ),
    counter(
        "cpu_throttled_seconds",
        "Time for which the quota stopped it.",
        Source::Workload(|workload, out| {
            out.put(workload.cpu.and_then(|cpu| Some(cpu.sample.throttled_us? as f64 / 1e6)))
        }),
    ),
    gauge(
        "go_processes",
        "Running Go processes, by the release that built them.",
        Source::Workload(go_processes),
    )
    .by(&["version"]),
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
            out.put_each(
                status.probes.iter().map(|probe| (probe.probe.name(), probe.hook.is_some())),
            )
        }),
    )
    .by(&["probe"]),
    gauge(
        "engine_last_tick_timestamp_seconds",
        "When the engine last took in everything that there was, which it does five times a second.",
        Source::Agent(|status, _, out| out.put(status.last_tick.map(|time| time.0 as f64 / 1e9))),
    ),
    gauge(
        "worker_stuck",
        "The worker's threads that have missed their deadline and still wait. /status says for what.",
        Source::Agent(|status, _, out| {
            let workers = status.workers.iter();
            out.put_each(workers.map(|own| (own.worker.as_str(), own.stuck_on.len() as u64)))
        }),
    )
    .by(&["worker"]),
    counter(
        "bpf_skipped_runs",
        "Runs of each kernel program that the kernel left out. Absent until the first.",
        Source::Agent(|status, _, out| {
            let skipped = status.programs.iter().filter(|cost| cost.skipped_runs > 0);
            out.put_each(skipped.map(|cost| (cost.program.as_str(), cost.skipped_runs)))
        }),
    )
    .by(&["program"]),
    counter(
        "bpf_runs",
        "Runs of each kernel program. Absent until kernel.bpf_stats_enabled has been on.",
        Source::Agent(|status, _, out| {
            out.put_each(timed(status).iter().map(|cost| (cost.program.as_str(), cost.runs)))
        }),
    )
    .by(&["program"]),
    counter(
        "bpf_run_seconds",
        "The time that those took.",
        Source::Agent(|status, _, out| {
            out.put_each(timed(status).iter().map(|cost| (cost.program.as_str(), cost.seconds)))
        }),
    )
    .by(&["program"]),
    gauge(
        "build_info",
        "Always 1.",
        Source::Agent(|_, _, out| out.put_each([(env!("CARGO_PKG_VERSION"), true)])),
    )
    .by(&["version"]),
];

/// Until the kernel keeps statistics, its zeros mean "unknown".
fn timed(status: &Status) -> &[ProgramCost] {
    if status.programs.iter().any(|cost| cost.runs > 0) { &status.programs } else { &[] }
}

fn go_processes<'a>(workload: &'a WorkloadSnapshot, out: &mut Series<'a>) {
    let mut counts = BTreeMap::<&str, u64>::new();
    for process in &workload.go_processes {
        *counts.entry(&process.version).or_default() += 1;
    }
    out.put_each(counts.into_iter().take(MAX_GO_VERSIONS));
}

/// A workload that has never loaded a file has no series about that.
fn of_loader(workload: &WorkloadSnapshot, paths: &[String]) -> Option<u64> {
    (workload.counters.loads.is_some() || !paths.is_empty()).then_some(paths.len() as u64)
}

fn low(memory: &MemorySnapshot) -> Option<Bytes> {
    memory.sample.low?.bytes()
}

fn pressure(memory: &MemorySnapshot, out: &mut Series, figures: fn(Pressure) -> [f64; 2]) {
    if let Some(psi) = memory.sample.pressure {
        out.put_each(["some", "full"].into_iter().zip(figures(psi).map(Value::Real)));
    }
}
