//! `nodescope run`: the daemon.

use std::{
    io,
    net::SocketAddr,
    num::NonZeroU32,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    process::ExitCode,
    sync::Arc,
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
    Usage, cluster,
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
        pipeline::{Pipeline, is_stdout},
        reload::Reloader,
        supervision,
        supervision::{StartDeadline, notify_systemd},
    },
    linux::{cgroup::Mounts, privileges, privileges::CapabilitySet},
    sink::{http, journal::Journal, lines::WhenFull},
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
    /// Where to serve /metrics, /status, /healthz and /readyz; `:PORT` for every interface
    #[arg(long, value_name = "ADDR", env = "NODESCOPE_LISTEN", default_value = "127.0.0.1:9464", value_parser = listen::address)]
    pub listen: SocketAddr,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    pub probing: Probing,
    /// Watch only this cgroup and those below it; repeatable
    #[arg(long, value_name = "PATH", env = "NODESCOPE_CGROUP", default_value = "/")]
    cgroup: Vec<PathBuf>,
    /// The config.load events that one workload may have each second; 0 for no limit
    #[arg(long, value_name = "N", env = "NODESCOPE_LOAD_RATE", default_value_t = 10)]
    load_rate: u32,
    /// How many it may have at once before that rate applies
    #[arg(long, value_name = "N", env = "NODESCOPE_LOAD_BURST", default_value = "100")]
    load_burst: NonZeroU32,
    /// How long a process may go on with an old version of a file before that is reported
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_STALE_AFTER", default_value = "2m")]
    #[arg(value_parser = duration)]
    stale_after: Duration,
    /// The loads of one file each second that make a storm; 0 for none to
    #[arg(long, value_name = "N", env = "NODESCOPE_STORM_RATE", default_value_t = 3)]
    storm_rate: u32,
    /// How long they must keep that up
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_STORM_AFTER", default_value = "5s")]
    #[arg(value_parser = duration)]
    storm_after: Duration,
    /// Hash the files of Secret and projected volumes in memory too, to tell which keys changed
    #[arg(long, env = "NODESCOPE_HASH_SECRETS", switch = false)]
    hash_secrets: bool,
    #[command(flatten)]
    cluster: cluster::Flags,
    #[command(flatten)]
    state: State,
    /// Drop the journal's oldest events beyond this size
    #[arg(long, value_name = "SIZE", env = "NODESCOPE_JOURNAL_MAX_SIZE", default_value = "32Mi")]
    journal_max_size: Bytes,
    /// Drop the journal's events at this age
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_JOURNAL_MAX_AGE", default_value = "30d")]
    #[arg(value_parser = duration)]
    journal_max_age: Duration,
    /// When this workload is warned, keep a Go heap profile from this port on its own loopback; repeatable
    #[arg(long, value_name = "CGROUP=PORT", env = "NODESCOPE_HEAP_PROFILE")]
    heap_profile: Vec<OptIn>,
    /// Write the engine's input to this file, for `nodescope replay`
    #[arg(long, value_name = "FILE", env = "NODESCOPE_RECORD")]
    record: Option<PathBuf>,
    /// Stop recording at this size
    #[arg(long, value_name = "SIZE", env = "NODESCOPE_RECORD_MAX_SIZE", default_value = "1Gi")]
    record_max_size: Bytes,
    /// Exit with an error if the agent is not ready after this long
    #[arg(long, value_name = "DURATION", env = "NODESCOPE_START_TIMEOUT", default_value = "5m")]
    #[arg(value_parser = duration)]
    start_timeout: Duration,
}

pub async fn run(args: Args, settings: Settings, workers: Workers) -> Result<ExitCode> {
    let deadline = StartDeadline::begin(args.start_timeout);
    supervision::exit_on_panic();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let hangup = signal(SignalKind::hangup())?;
    let mounts = Mounts::find()?;
    let gate = args.access.gate()?;
    let scheme = if gate.credentials().tls.is_some() { "https" } else { "http" };
    let coverage = Coverage { scope: scope(&args.cgroup, &mounts)?, mounts };
    let mut sources = sources(&args)?;
    let capabilities = lasting_capabilities(&sources, &args.state.state_dir);

    // This comes before any file is touched, so that starting a second agent by mistake harms nothing.
    let listener = listen::bind(args.listen).await?;
    let address = listener.local_addr()?;
    let mut pipeline = pipeline(&args, workers.clone())?;
    // Each uprobe and each cgroup holds a descriptor.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    sources.kubernetes.api = args.cluster.start_api(&sources.config.contents, &mut pipeline);
    let reloader =
        args.file.config.clone().map(|path| {
            Arc::new(workers.start(Reloader::new(ConfigFile(path), settings.values())))
        });
    let options = daemon::Options {
        coverage,
        hooks: args.probing.hooks(),
        sources,
        policy: policy(&args),
        reloader: reloader.clone(),
    };
    let mut daemon = Daemon::start(options, pipeline)?;
    tokio::spawn(http::serve(listener, daemon.health(), gate, workers.losses));
    tokio::spawn(reload_on_signal(hangup, reloader));

    let serve = async {
        report(&daemon.ready().await?.probes);
        if let Err(error) = privileges::keep_only(capabilities) {
            tracing::warn!("cannot drop capabilities: {error}");
        }
        drop(deadline);
        tokio::spawn(notify_systemd(daemon.health()));
        tokio::spawn(allocator::keep_trim());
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

async fn reload_on_signal(mut signal: Signal, reloader: Option<Arc<Worker<Reloader>>>) {
    while signal.recv().await.is_some() {
        match &reloader {
            Some(reloader) => reloader.submit(Holder::NODE, ()),
            None => tracing::warn!("there is nothing to reload without --config"),
        }
    }
}

fn sources(args: &Args) -> Result<list::Options, Usage> {
    let mut sources = args.probing.sources()?;
    sources.kubernetes.kubelet_logs.clone_from(&args.cluster.kubelet_logs);
    sources.config.is_filter_replaceable = args.file.config.is_some();
    sources.config.has_pod_globs = args.cluster.kube_api;
    sources.config.hash_secrets = args.hash_secrets;
    sources.config.load_rate = NonZeroU32::new(args.load_rate)
        .map(|per_second| Rate { per_second, burst: args.load_burst });
    sources.process.state_dir = Some(args.state.state_dir.clone());
    sources.runtimes.state_dir = Some(args.state.state_dir.clone());
    sources.runtimes.heap_profiles.clone_from(&args.heap_profile);
    Ok(sources)
}

fn policy(args: &Args) -> Policy {
    let storm = NonZeroU32::new(args.storm_rate)
        .map(|per_second| StormRule { per_second, lasting: args.storm_after });
    Policy { stale_after: Some(args.stale_after), storm, ..Policy::default() }
}

/// The capabilities that the agent needs once its probes are attached.
fn lasting_capabilities(sources: &list::Options, state_dir: &Path) -> CapabilitySet {
    let held = privileges::held();
    let mut needed = sources.capabilities();
    // These two can stand in for the narrower capabilities that the agent would rather have.
    if !held.contains(CapabilitySet::BPF) {
        needed |= CapabilitySet::SYS_ADMIN;
    }
    if !held.contains(CapabilitySet::DAC_READ_SEARCH) {
        needed |= CapabilitySet::DAC_OVERRIDE;
    }
    let own_user = rustix::process::geteuid().as_raw();
    if state_dir.metadata().is_ok_and(|directory| directory.uid() != own_user) {
        needed |= CapabilitySet::DAC_OVERRIDE;
    }
    needed
}

fn pipeline(args: &Args, workers: Workers) -> Result<Pipeline> {
    let mut pipeline = Pipeline::new(WhenFull::Drop, workers);
    args.outputs.add_to(&mut pipeline, None, args.cluster.node_name())?;
    let events = args.outputs.events.as_deref();
    if super::stdout_is_terminal() && !is_stdout(events) {
        pipeline.write_readable(io::stdout());
    }
    let state_dir = &args.state.state_dir;
    match Journal::open(
        state_dir,
        args.journal_max_size,
        args.journal_max_age,
        pipeline.losses.clone(),
    ) {
        Ok(journal) => {
            if let Err(error) = journal.lock() {
                tracing::warn!(
                    "for now, no event goes to the journal in {}: {error}",
                    state_dir.display()
                );
            }
            pipeline.keep_journal(journal);
        }
        Err(error) => tracing::warn!(
            "running without a journal: {}: {error}; give --state-dir a directory that nodescope can write to",
            state_dir.display()
        ),
    }
    if let Some(path) = &args.record {
        pipeline.record(path, args.record_max_size)?;
    }
    Ok(pipeline)
}

fn scope(given: &[PathBuf], mounts: &Mounts) -> Result<Scope, Usage> {
    let roots: Vec<_> = given.iter().map(|path| mounts.cgroup_path(path)).collect();
    for root in &roots {
        if root.components().any(|part| part == Component::ParentDir) {
            return Err(Usage(format!("--cgroup {}: give the path without `..`", root.display())));
        }
        if mounts.ids(root).next().is_none() {
            tracing::warn!(
                "there is no cgroup {} yet; it will be watched once it is made",
                root.display()
            );
        }
    }
    // A node in a container, as in kind, shares its kernel with what lies outside its own tree.
    Ok(if roots.iter().any(|root| root.parent().is_none()) && mounts.shows_all() {
        Scope::Node
    } else {
        Scope::Cgroups(roots)
    })
}

/// Says each problem once, however many probes share it.
fn report(probes: &[ProbeStatus]) {
    for alike in probes.chunk_by(|a, b| (a.hook, &a.problem) == (b.hook, &b.problem)) {
        let names = alike.iter().map(|status| status.probe.name()).collect::<Vec<_>>().join(", ");
        match (&alike[0].problem, alike[0].hook) {
            (Some(problem), _) => tracing::warn!("running without probes for {names}: {problem}"),
            (None, Some(HookKind::Api)) => {}
            (None, hook) => tracing::info!(
                "{} hooks attached for {names}",
                hook.map_or("no", |hook| hook.name())
            ),
        }
    }
    for ProbeStatus { probe, other_hooks, .. } in probes {
        for (part, kind) in other_hooks {
            tracing::info!("the {probe} probe sees each {part} by a {} instead", kind.name());
        }
    }
}
