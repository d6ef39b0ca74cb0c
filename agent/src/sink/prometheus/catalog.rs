//! The table of all metrics. The table in `docs/reference/metrics.md` is generated from it.

use std::collections::{BTreeMap, BTreeSet};

use model::{
    Bytes, LoadResult, Loss, MemorySnapshot, MemoryState, Pressure, ProgramCost, Runtime,
    RuntimeFigures, Status, WorkloadSnapshot,
    change::Validity,
    event::{Confidence, DeathBy},
    inotify::Resource,
};

use super::{Kind, Label, Metric, Series, Source};

const fn counter(name: &'static str, help: &'static str, source: Source) -> Metric {
    Metric { name, kind: Kind::Counter, labels: &[], has_owner: false, help, source }
}

const fn gauge(name: &'static str, help: &'static str, source: Source) -> Metric {
    Metric { kind: Kind::Gauge, ..counter(name, help, source) }
}

const fn histogram(name: &'static str, help: &'static str, source: Source) -> Metric {
    Metric { kind: Kind::Histogram, ..counter(name, help, source) }
}

impl Metric {
    /// Sets the metric's own labels.
    const fn by(self, labels: &'static [Label]) -> Self {
        Self { labels, ..self }
    }

    const fn with_owner(self) -> Self {
        Self { has_owner: true, ..self }
    }
}

/// Limits the series of one workload, because a binary can claim any Go version.
const MAX_GO_VERSIONS: usize = 8;

const MAX_REJECTED_CONFIGS: usize = 8;
const MAX_CERTIFICATES: usize = 8;

pub static METRICS: &[Metric] = &[
    counter(
        "oom_kills",
        "Processes killed by the OOM killer. The series stays for ten minutes after the cgroup is removed.",
        Source::Workload(|workload, out| out.put(workload.counters.oom_kills)),
    ),
    counter(
        "memory_deaths",
        "Deaths for lack of memory other than the OOM killer's: by eviction, killer or runtime. A series appears with its first death.",
        Source::Workload(|workload, out| {
            out.put_each(workload.counters.memory_deaths.iter().map(|(by, deaths)| (by.as_str(), *deaths)));
        }),
    )
    .by(&["by"]),
    gauge(
        "oom_warning",
        "1 while an OOM warning is active.",
        Source::Workload(|workload, out| out.put(workload.is_warned)),
    ),
    gauge(
        "oom_warned_bytes",
        "The workload's unreclaimable memory while a warning is active, with that warning's present verdict.",
        Source::Workload(|workload, out| {
            if let Some(diagnosis) = &workload.diagnosis && workload.is_warned {
                let confidence = diagnosis.confidence.map_or("", Confidence::name);
                let held = workload.memory.as_ref().map(|memory| memory.sample.breakdown.unreclaimable());
                out.put_labelled([diagnosis.verdict.name(), confidence], held.unwrap_or_default().as_f64());
            }
        }),
    )
    .by(&["verdict", "confidence"])
    .with_owner(),
    gauge(
        "memory_death_age_seconds",
        "The time since the workload's latest kill or other death for lack of memory. For a kill, `by` is kernel.",
        Source::Workload(|workload, out| {
            if let Some(((verdict, age), death)) = workload.latest_verdict.zip(workload.counters.latest_death) {
                out.put_labelled([death.by.map_or("kernel", DeathBy::name), verdict.name()], age);
            }
        }),
    )
    .by(&["by", "verdict"])
    .with_owner(),
    gauge(
        "memory_settled_bytes",
        "The unreclaimable memory at which the workload last stopped growing, for as long as it had taken to get there.",
        Source::Memory(|memory, out| out.put(memory.settled_bytes)),
    )
    .with_owner(),
    gauge(
        "oom_eta_seconds",
        "The forecast time until a memory limit is reached. Absent unless memory is growing steadily.",
        Source::Memory(|memory, out| out.put(memory.seconds_to_oom)),
    ),
    gauge(
        "memory_unreclaimable_ratio",
        "Unreclaimable memory, swap included, as a share of the limit. It is for the fullest limit on the workload or its ancestors.",
        Source::Memory(|memory, out| out.put(memory.unreclaimable_ratio)),
    ),
    gauge(
        "memory_own_ratio",
        "The workload's own unreclaimable memory, swap included, as a share of its effective limit. Other workloads do not affect it.",
        Source::Memory(|memory, out| out.put(memory.own_ratio)),
    ),
    gauge(
        "memory_growth_bytes_per_second",
        "How fast the baseline of unreclaimable memory is growing: the forecast's rate, or else the rate over the last minute.",
        Source::Memory(|memory, out| out.put(memory.growth_bytes_per_second)),
    ),
    gauge(
        "memory_thrashing",
        "1 while the workload is stalled by rereading pages that were just evicted.",
        Source::Memory(|memory, out| out.put(memory.state == Some(MemoryState::Thrashing))),
    ),
    gauge(
        "memory_throttled",
        "1 while memory.high throttles the workload.",
        Source::Memory(|memory, out| out.put(memory.state == Some(MemoryState::Throttled))),
    ),
    gauge(
        "memory_usage_bytes",
        "Memory charged to the workload, page cache included.",
        Source::Memory(|memory, out| out.put(memory.sample.usage)),
    ),
    gauge(
        "memory_limit_bytes",
        "The effective memory limit, which may be an ancestor's. Absent if there is no limit.",
        Source::Memory(|memory, out| out.put(memory.limit)),
    ),
    gauge(
        "memory_unreclaimable_bytes",
        "Memory that the kernel cannot free without swap.",
        Source::Memory(|memory, out| out.put(memory.sample.breakdown.unreclaimable())),
    ),
    gauge(
        "memory_unreclaimable_peak_bytes",
        "The most unreclaimable memory that the workload has held, swap included. It outlives restarts of the container and of the agent.",
        Source::Memory(|memory, out| out.put(memory.peak_bytes)),
    ),
    gauge(
        "memory_need_bytes",
        "What an owner's container needs, by this node's runs: its true peak and the page cache that it uses. Absent for a leak, and while it is too early to say.",
        Source::Size(|size| size.need),
    )
    .with_owner(),
    gauge(
        "memory_recommended_request_bytes",
        "The request that `nodescope recommend` gives it.",
        Source::Size(|size| size.request),
    )
    .with_owner(),
    gauge(
        "memory_recommended_limit_bytes",
        "The limit that `nodescope recommend` gives it. A JVM or Node.js needs the heap setting that goes with it.",
        Source::Size(|size| size.limit),
    )
    .with_owner(),
    gauge(
        "workload_info",
        "Always 1. The labels give the pod's owner. Absent unless the API server has named one.",
        Source::Workload(|workload, out| {
            if let Some(owner) = &workload.workload.owner {
                out.put_labelled([&owner.kind, &owner.name], true);
            }
        }),
    )
    .by(&["owner_kind", "owner_name"]),
    gauge(
        "pod_memory_unowned_bytes",
        "Unreclaimable memory that a pod holds outside its running containers, such as the tmpfs files of a container that has exited.",
        Source::Pod(|pod, out| out.put(pod.unowned_bytes)),
    ),
    gauge(
        "memory_high_bytes",
        "The workload's memory.high. Absent if it is not set.",
        Source::Memory(|memory, out| out.put(memory.sample.high.bytes())),
    ),
    gauge(
        "memory_low_bytes",
        "The workload's memory.low. Usage up to this value is protected from reclaim caused by other cgroups.",
        Source::Memory(|memory, out| out.put(low(memory))),
    ),
    gauge(
        "memory_usage_over_low_bytes",
        "Usage above memory.low. This is normal, and is not a sign of trouble.",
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
            pressure(memory, out, |psi| [psi.some_us, psi.full_us].map(|us| us as f64 / 1e6));
        }),
    )
    .by(&["kind"]),
    gauge(
        "memory_pressure_ratio",
        "The share of the last 10 s in which some task, or every task, waited for memory.",
        Source::Memory(|memory, out| {
            pressure(memory, out, |psi| {
                [psi.some_avg10, psi.full_avg10].map(|share| f64::from(share) / 1e4)
            });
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
        "The duration of each wait for memory, measured in the kernel.",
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
    counter(
        "config_unchanged_loads",
        "Loads of content that the reader already had. Loads beyond the kernel's rate limit are left out.",
        Source::Workload(|workload, out| out.put(workload.counters.unchanged_loads)),
    ),
    histogram(
        "config_load_duration_seconds",
        "Time from the open to the release. Files that stay open are left out. Exemplars carry trace ids.",
        Source::Workload(|workload, out| {
            out.put(workload.counters.loads.map(|loads| loads.durations));
            out.exemplars = &workload.counters.exemplars;
        }),
    ),
    histogram(
        "config_parse_duration_seconds",
        "Time spent parsing, for the loads that became events.",
        Source::Workload(|workload, out| out.put(workload.counters.parses)),
    ),
    histogram(
        "config_reload_lag_seconds",
        "Time from a file's change on the node to a process's first load of the new version.",
        Source::Workload(|workload, out| {
            let counters = &workload.counters;
            if counters.reload_lags.is_some() || counters.loads.is_some() {
                // The series must start at zero, or `rate` would miss the first reload.
                out.put(counters.reload_lags.unwrap_or_default());
            }
        }),
    ),
    histogram(
        "config_delivery_seconds",
        "Time from the edit of a ConfigMap to the change of a pod's volume. Kubernetes gives the edit's time in whole seconds.",
        Source::Workload(|workload, out| {
            let counters = &workload.counters;
            if counters.deliveries.is_some() || (counters.loads.is_some() && workload.workload.names.is_some()) {
                out.put(counters.deliveries.unwrap_or_default());
            }
        }),
    ),
    gauge(
        "config_certificate_expiry_timestamp_seconds",
        "When the certificate expires that the workload has loaded from this file. Of several versions in living processes, the first to expire counts.",
        Source::Workload(|workload, out| certificates(workload, out, |validity| validity.until.0)),
    )
    .by(&["path"]),
    gauge(
        "config_certificate_lifetime_seconds",
        "For how long that certificate was issued.",
        Source::Workload(|workload, out| {
            certificates(workload, out, |validity| validity.until.0.saturating_sub(validity.from.0));
        }),
    )
    .by(&["path"]),
    gauge(
        "config_stale_files",
        "Files of which the workload still uses an old version.",
        Source::Workload(|workload, out| out.put(count_files(workload, &workload.stale_files))),
    ),
    gauge(
        "config_uncertain_files",
        "Files that may have changed since the workload loaded them. The series exists only while there are any.",
        Source::Workload(|workload, out| {
            if !workload.uncertain_files.is_empty() {
                out.put(workload.uncertain_files.len() as u64);
            }
        }),
    ),
    gauge(
        "config_rejected_files",
        "Files whose latest version the workload has refused, or that are no longer well-formed, by ConfigMap or path. A series exists only while that lasts.",
        Source::Workload(|workload, out| {
            let mut counts = BTreeMap::<_, u64>::new();
            for file in &workload.rejected_files {
                *counts.entry([file.config.as_str(), file.reason.as_str()]).or_default() += 1;
            }
            for (labels, count) in counts.into_iter().take(MAX_REJECTED_CONFIGS) {
                out.put_labelled(labels, count);
            }
        }),
    )
    .by(&["config", "reason"]),
    gauge(
        "config_storms",
        "Files that the workload is loading repeatedly at a high rate.",
        Source::Workload(|workload, out| out.put(count_files(workload, &workload.storms))),
    ),
    counter(
        "config_updates",
        "Updates of volumes and loaded files. An edit of a ConfigMap or a Secret counts once on each node, however many pods mount it.",
        Source::Agent(|status, _, out| {
            let updates = status.snapshot.config_updates.iter();
            out.put_each(updates.map(|(namespace, count)| (namespace.as_str(), *count)));
        }),
    )
    .by(&["namespace"]),
    gauge(
        "config_recent_updates",
        "The most updates that any one ConfigMap, Secret or file has had on this node in the last five minutes. Absent if there were none.",
        Source::Agent(|status, _, out| {
            let churn = status.snapshot.config_churn.iter();
            out.put_each(churn.map(|(namespace, count)| (namespace.as_str(), *count)));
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
        "The inotify watches that the workload's processes hold.",
        Source::Workload(|workload, out| out.put(workload.inotify.map(|usage| usage.watches))),
    ),
    counter(
        "inotify_queue_overflows",
        "Times that an inotify queue of the workload overflowed and lost events. Absent until the first overflow.",
        Source::Workload(|workload, out| out.put(workload.counters.inotify_overflows)),
    ),
    counter(
        "inotify_exhausted",
        "Seconds in which an inotify call of the workload failed because of a limit. Absent until the first failure.",
        Source::Workload(|workload, out| out.put(workload.counters.inotify_refusals)),
    ),
    gauge(
        "inotify_user_usage",
        "The inotify instances or watches that a user's watched processes hold.",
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
        "The inotify instances or watches that the node allows each user.",
        Source::Agent(|status, _, out| {
            if let Some(inotify) = &status.snapshot.inotify {
                let limits = inotify.limits;
                out.put_each(Resource::ALL.map(|resource| (resource.name(), limits.of(resource))));
            }
        }),
    )
    .by(&["resource"]),
    gauge(
        "cpu_effective_cores",
        "The CPUs that the workload can use: the lowest quota or cpuset on the workload or its ancestors.",
        Source::Workload(|workload, out| out.put(workload.cpu.and_then(|cpu| cpu.effective))),
    ),
    counter(
        "cpu_periods",
        "Scheduler periods in which the workload ran under its quota.",
        Source::Workload(|workload, out| out.put(workload.cpu.and_then(|cpu| cpu.sample.periods))),
    ),
    counter(
        "cpu_throttled_periods",
        "Scheduler periods in which the workload used up its CPU quota.",
        Source::Workload(|workload, out| {
            out.put(workload.cpu.and_then(|cpu| cpu.sample.throttled_periods));
        }),
    ),
    counter(
        "cpu_throttled_seconds",
        "Time for which the workload was throttled by its CPU quota.",
        Source::Workload(|workload, out| {
            out.put(workload.cpu.and_then(|cpu| Some(cpu.sample.throttled_us? as f64 / 1e6)));
        }),
    ),
    gauge(
        "go_processes",
        "Running Go processes, by the release that built them.",
        Source::Workload(go_processes),
    )
    .by(&["version"]),
    gauge(
        "go_goroutines",
        "Goroutines in the workload's Go processes, not counting the runtime's own.",
        Source::Workload(|workload, out| {
            out.put(total(workload, &Runtime::GO.name, |figures| figures.goroutines));
        }),
    ),
    gauge(
        "runtime_heap_live_bytes",
        "The heap that survived the latest garbage collection, summed over the workload's processes.",
        Source::Workload(|workload, out| by_runtime(workload, out, |figures| figures.heap_live_bytes)),
    )
    .by(&["runtime"]),
    gauge(
        "runtime_heap_committed_bytes",
        "The memory that runtimes have taken for their heaps, whether it is in use or not.",
        Source::Workload(|workload, out| by_runtime(workload, out, |figures| figures.heap_committed_bytes)),
    )
    .by(&["runtime"]),
    gauge(
        "runtime_heap_limit_bytes",
        "The GOMEMLIMIT or the maximum Java heap that is in effect. Absent if a process has no limit.",
        Source::Workload(|workload, out| by_runtime(workload, out, |figures| figures.heap_limit_bytes)),
    )
    .by(&["runtime"]),
    counter(
        "runtime_gc_cycles",
        "Garbage collections.",
        Source::Workload(|workload, out| {
            let counts = workload.counters.gc_cycles.iter();
            out.put_each(counts.map(|(name, cycles)| (&**name, *cycles)));
        }),
    )
    .by(&["runtime"]),
    counter(
        "dropped",
        "Items that the agent lost to a limit or a failure.",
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
        "1 if the probe is attached. If it is not, /status gives the reason.",
        Source::Agent(|status, _, out| {
            out.put_each(
                status.probes.iter().map(|probe| (probe.probe.name(), probe.hook.is_some())),
            );
        }),
    )
    .by(&["probe"]),
    gauge(
        "engine_last_tick_timestamp_seconds",
        "When the engine last finished processing all its input, which it does five times a second.",
        Source::Agent(|status, _, out| out.put(status.last_tick.map(|time| time.0 as f64 / 1e9))),
    ),
    gauge(
        "worker_stuck",
        "Threads of the worker that have timed out and are still blocked. /status says what they are waiting for.",
        Source::Agent(|status, _, out| {
            let workers = status.workers.iter();
            out.put_each(workers.map(|each| (each.worker.as_str(), each.stuck_on.len() as u64)));
        }),
    )
    .by(&["worker"]),
    counter(
        "bpf_skipped_runs",
        "Runs of each BPF program that the kernel skipped. Absent until the first skipped run.",
        Source::Agent(|status, _, out| {
            let skipped = status.programs.iter().filter(|cost| cost.skipped_runs > 0);
            out.put_each(skipped.map(|cost| (cost.program.as_str(), cost.skipped_runs)));
        }),
    )
    .by(&["program"]),
    counter(
        "bpf_runs",
        "Runs of each BPF program. Absent until kernel.bpf_stats_enabled has been on.",
        Source::Agent(|status, _, out| {
            let programs = measured_programs(status).iter();
            out.put_each(programs.map(|cost| (cost.program.as_str(), cost.runs)));
        }),
    )
    .by(&["program"]),
    counter(
        "bpf_run_seconds",
        "Time spent in each BPF program. Absent until kernel.bpf_stats_enabled has been on.",
        Source::Agent(|status, _, out| {
            let programs = measured_programs(status).iter();
            out.put_each(programs.map(|cost| (cost.program.as_str(), cost.seconds)));
        }),
    )
    .by(&["program"]),
    gauge(
        "build_info",
        "Always 1. The label gives the agent's version.",
        Source::Agent(|_, _, out| out.put_each([(env!("CARGO_PKG_VERSION"), true)])),
    )
    .by(&["version"]),
];

/// Returns no programs until the kernel keeps statistics, because its zeros then mean "unknown".
fn measured_programs(status: &Status) -> &[ProgramCost] {
    if status.programs.iter().any(|cost| cost.runs > 0) { &status.programs } else { &[] }
}

/// Adds a time in nanoseconds for each of the certificates that expire first.
fn certificates<'a>(
    workload: &'a WorkloadSnapshot,
    out: &mut Series<'a>,
    time: fn(&Validity) -> u64,
) {
    let mut all = Vec::from_iter(&workload.certificates);
    all.sort_by_key(|(_, validity)| validity.until);
    let first = all.into_iter().take(MAX_CERTIFICATES);
    out.put_each(first.map(|(path, validity)| (path.as_str(), time(validity) / 1_000_000_000)));
}

fn go_processes<'a>(workload: &'a WorkloadSnapshot, out: &mut Series<'a>) {
    let mut counts = BTreeMap::<&str, u64>::new();
    for process in &workload.go_processes {
        *counts.entry(&process.version).or_default() += 1;
    }
    out.put_each(counts.into_iter().take(MAX_GO_VERSIONS));
}

fn by_runtime<'a>(
    workload: &'a WorkloadSnapshot,
    out: &mut Series<'a>,
    figure: fn(&RuntimeFigures) -> Option<Bytes>,
) {
    let names = workload.runtimes.iter().map(|process| &*process.figures.runtime.name);
    for name in names.collect::<BTreeSet<_>>() {
        if let Some(size) = total(workload, name, |figures| Some(figure(figures)?.0)) {
            out.put_labelled([name, ""], size);
        }
    }
}

/// Adds up a figure over the processes of one runtime. Returns `None` if there are none, or if one
/// of them lacks the figure.
fn total(
    workload: &WorkloadSnapshot,
    runtime: &str,
    figure: impl Fn(&RuntimeFigures) -> Option<u64>,
) -> Option<u64> {
    let mut total = None;
    for process in
        workload.runtimes.iter().filter(|process| process.figures.runtime.name == runtime)
    {
        total = Some(figure(&process.figures)?.saturating_add(total.unwrap_or(0)));
    }
    total
}

/// Returns `None` for a workload that has never loaded a file, so that it gets no series.
fn count_files(workload: &WorkloadSnapshot, paths: &[String]) -> Option<u64> {
    if workload.counters.loads.is_none() && paths.is_empty() {
        return None;
    }
    Some(paths.len() as u64)
}

fn low(memory: &MemorySnapshot) -> Option<Bytes> {
    memory.sample.low?.bytes()
}

/// Adds the `some` and `full` series, whose values `figures` returns in that order.
fn pressure(memory: &MemorySnapshot, out: &mut Series, figures: fn(Pressure) -> [f64; 2]) {
    if let Some(psi) = memory.sample.pressure {
        out.put_each(["some", "full"].into_iter().zip(figures(psi)));
    }
}
