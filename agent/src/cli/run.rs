//! `nodescope run`: turns the flags into a daemon, and runs it until a signal stops it.

use std::{
    io,
    net::SocketAddr,
    num::NonZeroU32,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    thread,
    time::Duration,
};

use anyhow::Result;
use model::{
    Bytes, Holder, HookKind, ProbeStatus,
    observation::{Policy, Rate, StormRule},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{
    UsageError, cluster,
    flags::{Access, SettingsFile, State, Switch, duration},
    listen,
    outputs::Outputs,
    probing::Probing,
    reloading::ConfigFile,
    settings::Settings,
};
use crate::{
    allocator, daemon,
    daemon::{
        Daemon,
        pipeline::Pipeline,
        reload::Reloader,
        supervision,
        supervision::{StartDeadline, notify_systemd},
    },
    linux::{cgroup::Mounts, clock, privileges, privileges::CapabilitySet},
    sink::{http, journal::Journal, lines::WhenFull, prometheus::MetricSet},
    source::{Coverage, Scope, list, runtimes::OptIn},
    worker::{Worker, Workers},
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo nodescope run
  sudo nodescope run --listen :9464 --otlp-endpoint jaeger:4317
  sudo nodescope run --cgroup /system.slice --include '*.xml' --events -")]
pub struct Args {
    #[command(flatten)]
    pub file: SettingsFile,
    /// Address on which to serve /metrics, /status, /healthz and /readyz; `:PORT` listens on every
    /// interface.
    #[arg(long, value_name = "ADDR", env = "NODESCOPE_LISTEN", default_value = "127.0.0.1:9464", value_parser = listen::address)]
    pub listen: SocketAddr,
    /// Which metrics to serve; `lean` has at most 12 series for a container, and all that the alerts
    /// need.
    #[arg(long, value_name = "SET", env = "NODESCOPE_METRICS", default_value = "full")]
    metrics: MetricSet,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    pub probing: Probing,
    /// Watch only this cgroup and its descendants; can be repeated.
    #[arg(long, value_name = "PATH", env = "NODESCOPE_CGROUP", default_value = "/")]
    cgroup: Vec<PathBuf>,
    /// Maximum config.load events per second for one workload; 0 disables the limit.
    #[arg(long, value_name = "N", env = "NODESCOPE_LOAD_RATE", default_value_t = 10)]
    load_rate: u32,
    /// Number of config.load events that one workload may have in a burst before --load-rate
    /// applies.
    #[arg(long, value_name = "N", env = "NODESCOPE_LOAD_BURST", default_value = "100")]
    load_burst: NonZeroU32,
    /// How long a process may keep using an old version of a config file before it is reported as
    /// stale.
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_STALE_AFTER", default_value = "2m")]
    #[arg(value_parser = duration)]
    stale_after: Duration,
    /// Loads of one file per second that count as a storm; 0 disables storm detection.
    #[arg(long, value_name = "N", env = "NODESCOPE_STORM_RATE", default_value_t = 3)]
    storm_rate: u32,
    /// How long loads must continue at --storm-rate before a storm is reported.
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_STORM_AFTER", default_value = "5s")]
    #[arg(value_parser = duration)]
    storm_after: Duration,
    /// Also read Secret and projected volumes, keys and .env files, to know whether they changed;
    /// only hashes are kept, and only in memory.
    #[arg(long, env = "NODESCOPE_HASH_SECRETS", switch = false)]
    hash_secrets: bool,
    #[command(flatten)]
    cluster: cluster::Flags,
    #[command(flatten)]
    state: State,
    /// Maximum size of the journal; above this size, old events are deleted.
    #[arg(long, value_name = "SIZE", env = "NODESCOPE_JOURNAL_MAX_SIZE", default_value = "32Mi")]
    journal_max_size: Bytes,
    /// How long events are kept in the journal.
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_JOURNAL_MAX_AGE", default_value = "30d")]
    #[arg(value_parser = duration)]
    journal_max_age: Duration,
    /// Save a Go heap profile when this cgroup gets an OOM warning; PORT is the pprof port on the
    /// workload's loopback interface; can be repeated.
    #[arg(long, value_name = "CGROUP=PORT", env = "NODESCOPE_HEAP_PROFILE")]
    heap_profile: Vec<OptIn>,
    /// Look for the code that leaks in a program that is heading for a limit; needs --runtimes.
    #[arg(long, env = "NODESCOPE_LEAK_SITES", switch = true)]
    leak_sites: bool,
    /// Record everything that the agent observes to this file, for `nodescope replay`.
    #[arg(long, value_name = "FILE", env = "NODESCOPE_RECORD")]
    record: Option<PathBuf>,
    /// Stop recording when the file reaches this size.
    #[arg(long, value_name = "SIZE", env = "NODESCOPE_RECORD_MAX_SIZE", default_value = "1Gi")]
    record_max_size: Bytes,
    /// Exit with an error if the agent is not ready within this time.
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_START_TIMEOUT", default_value = "5m")]
    #[arg(value_parser = duration)]
    start_timeout: Duration,
}

pub async fn run(args: Args, settings: Settings, workers: Workers) -> Result<ExitCode> {
    let deadline = StartDeadline::begin(args.start_timeout);
    supervision::exit_on_panic();
    // Any step of the clock from here on is noticed.
    clock::unstepped_wall_time();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;

    let mounts = Mounts::find()?;
    let gate = args.access.gate()?;
    let scheme = if gate.credentials().tls.is_some() { "https" } else { "http" };
    let coverage = Coverage { scope: scope(&args.cgroup, &mounts)?, mounts };
    let mut sources = source_options(&args)?;
    let capabilities = capabilities_to_keep(&sources, &args.state.state_dir);

    // Bind before writing to any file, so that a second agent started by mistake does no harm.
    let listener = listen::bind(args.listen).await?;
    let address = listener.local_addr()?;
    let mut pipeline = build_pipeline(&args, workers.clone())?;
    raise_open_file_limit();

    sources.kubernetes.api = args.cluster.start_api(&sources.config.contents, &mut pipeline);
    let reloader = args.file.config.clone().map(|path| {
        let reloader = Reloader::new(ConfigFile(path), settings.values());
        Arc::new(workers.start(reloader))
    });
    let options = daemon::Options {
        coverage,
        hooks: args.probing.hooks(),
        sources,
        policy: policy(&args),
        node_name: args.cluster.node_name(),
        reloader: reloader.clone(),
    };
    let mut daemon = Daemon::start(options, pipeline)?;
    tokio::spawn(http::serve(listener, daemon.health(), gate, args.metrics, workers.losses));
    tokio::spawn(reload_on_signal(hangup, reloader));

    let serve = async {
        log_probe_statuses(&daemon.ready().await?.probes);
        if let Err(error) = privileges::keep_only(capabilities) {
            tracing::warn!("cannot drop capabilities: {error}");
        }
        drop(deadline);
        let health = daemon.health();
        thread::spawn(move || notify_systemd(&health));
        tokio::spawn(allocator::shrink_periodically());
        tracing::info!("ready: metrics are at {scheme}://{address}/metrics");
        Err(daemon.failed().await)
    };
    tokio::select! {
        failure = serve => return failure,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    daemon.stop().await;
    Ok(ExitCode::SUCCESS)
}

/// Raises the soft limit to the hard one, because each uprobe and each cgroup uses a file
/// descriptor.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
}

async fn reload_on_signal(mut signal: Signal, reloader: Option<Arc<Worker<Reloader>>>) {
    while signal.recv().await.is_some() {
        if let Some(reloader) = &reloader {
            reloader.submit(Holder::NODE, ());
        } else {
            tracing::warn!("ignoring SIGHUP: --config is not set, so there is no file to reload");
        }
    }
}

fn source_options(args: &Args) -> Result<list::Options, UsageError> {
    let mut sources = args.probing.sources()?;
    sources.kubernetes.kubelet_logs.clone_from(&args.cluster.kubelet_logs);
    sources.kubernetes.eviction_threshold = args.cluster.eviction_threshold;
    sources.config.is_filter_replaceable = args.file.config.is_some();
    sources.config.has_pod_globs = args.cluster.kube_api;
    sources.config.container_logs =
        args.cluster.container_logs.then(|| args.cluster.kubelet_logs.clone());
    sources.runtimes.container_logs.clone_from(&sources.config.container_logs);
    sources.config.hash_secrets = args.hash_secrets;
    sources.config.load_rate = NonZeroU32::new(args.load_rate)
        .map(|per_second| Rate { per_second, burst: args.load_burst });
    sources.checkpoint = Some(args.state.state_dir.clone());
    sources.process.state_dir = Some(args.state.state_dir.clone());
    sources.runtimes.state_dir = Some(args.state.state_dir.clone());
    sources.runtimes.finds_sites = args.leak_sites;
    sources.runtimes.heap_profiles.clone_from(&args.heap_profile);
    Ok(sources)
}

fn policy(args: &Args) -> Policy {
    let storm = NonZeroU32::new(args.storm_rate)
        .map(|per_second| StormRule { per_second, lasting: args.storm_after });
    Policy { stale_after: Some(args.stale_after), storm, ..Policy::default() }
}

/// Returns the capabilities that the agent still needs after its probes are attached.
fn capabilities_to_keep(sources: &list::Options, state_dir: &Path) -> CapabilitySet {
    let held = privileges::effective();
    let mut needed = sources.capabilities();

    // If the agent lacks a narrow capability, it keeps the broader one that covers the same need.
    if !held.contains(CapabilitySet::BPF) {
        needed |= CapabilitySet::SYS_ADMIN;
    }
    if !held.contains(CapabilitySet::DAC_READ_SEARCH) {
        needed |= CapabilitySet::DAC_OVERRIDE;
    }

    // The agent must be able to write to a state directory that belongs to another user.
    let own_user = rustix::process::geteuid().as_raw();
    if state_dir.metadata().is_ok_and(|directory| directory.uid() != own_user) {
        needed |= CapabilitySet::DAC_OVERRIDE;
    }
    needed
}

fn build_pipeline(args: &Args, workers: Workers) -> Result<Pipeline> {
    let mut pipeline = Pipeline::new(WhenFull::Drop, workers);
    add_journal(&mut pipeline, args);
    args.outputs.add_to(&mut pipeline, None, args.cluster.node_name())?;
    if super::stdout_is_terminal() && !args.outputs.writes_json_to_stdout() {
        pipeline.write_readable(io::stdout());
    }
    if let Some(path) = &args.record {
        pipeline.record(path, args.record_max_size)?;
    }
    Ok(pipeline)
}

/// Adds the journal and the checkpoint if their directory can be opened. The agent also works without.
fn add_journal(pipeline: &mut Pipeline, args: &Args) {
    let directory = &args.state.state_dir;
    let losses = pipeline.losses.clone();
    match Journal::open(directory, args.journal_max_size, args.journal_max_age, losses) {
        Ok(journal) => {
            // The journal tries to get the lock again when it has events to write.
            if let Err(error) = journal.lock() {
                tracing::warn!(
                    "cannot write to the journal in {} yet: {error}",
                    directory.display()
                );
            }
            pipeline.write_checkpoints(directory);
            pipeline.write_summaries(directory);
            pipeline.write_journal(journal);
        }
        Err(error) => tracing::warn!(
            "running without a journal: {}: {error}; set --state-dir to a directory that nodescope can write to",
            directory.display()
        ),
    }
}

/// Turns the values of `--cgroup` into a scope.
fn scope(cgroups: &[PathBuf], mounts: &Mounts) -> Result<Scope, UsageError> {
    let roots: Vec<_> = cgroups.iter().map(|path| mounts.cgroup_path(path)).collect();
    for root in &roots {
        if root.components().any(|part| part == Component::ParentDir) {
            return Err(UsageError(format!(
                "--cgroup {}: the path must not contain `..`",
                root.display()
            )));
        }
        if mounts.ids(root).next().is_none() {
            tracing::warn!(
                "cgroup {} does not exist yet; it will be watched when it is created",
                root.display()
            );
        }
    }

    // A node that runs in a container, as in kind, shares its kernel with processes outside its
    // cgroup tree. There, even the root cgroup does not mean every process.
    let includes_root = roots.iter().any(|root| root.parent().is_none());
    if includes_root && mounts.shows_all() { Ok(Scope::Node) } else { Ok(Scope::Cgroups(roots)) }
}

/// Logs how each probe was attached. Consecutive probes with the same result share one line.
fn log_probe_statuses(probes: &[ProbeStatus]) {
    for group in probes.chunk_by(|a, b| a.hook == b.hook && a.problem == b.problem) {
        let names = group.iter().map(|status| status.probe.name()).collect::<Vec<_>>().join(", ");
        let ProbeStatus { hook, problem, .. } = &group[0];
        if let Some(problem) = problem {
            tracing::warn!("running without probes for {names}: {problem}");
        } else if *hook != Some(HookKind::Api) {
            let kind = hook.map_or("no", HookKind::name);
            tracing::info!("{kind} hooks attached for {names}");
        }
    }

    for ProbeStatus { probe, other_hooks, .. } in probes {
        for (part, kind) in other_hooks {
            tracing::info!("the {probe} probe uses a {} hook for {part} instead", kind.name());
        }
    }
}
