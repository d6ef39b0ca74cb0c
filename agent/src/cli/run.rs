//! `nodescope run`: the daemon.

use std::{
    io,
    net::SocketAddr,
    num::NonZeroU32,
    os::unix::fs::MetadataExt,
    path::{Component, PathBuf},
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
use tokio::signal::unix::{SignalKind, signal};

use super::{
    Usage, cluster,
    cluster::Cluster,
    flags::{Access, Outputs, Probing, SettingsFile, State, Switch, duration},
    listen,
    pipeline::{Pipeline, is_stdout},
    profiler::{OptIn, Profiler},
    reload::Reloader,
    settings::Settings,
    supervision::{StartDeadline, notify_systemd},
    watch::{Helpers, Watcher},
};
use crate::{
    allocator,
    sink::{http, journal::Journal, lines::WhenFull, otlp, profiles::Profiles},
    source::{
        cgroup::Mounts,
        kernel,
        kernel::{Scope, privileges, privileges::CapabilitySet},
        live, parsers, volumes,
    },
    worker::Workers,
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
    // An agent that has lost a thread would look healthy and be blind. A restart is better.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::exit(1)
    }));
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut hangup = signal(SignalKind::hangup())?;
    let (mounts, gate) = (Mounts::find()?, args.access.gate()?);
    let scheme = if gate.credentials().tls.is_some() { "https" } else { "http" };
    let capabilities = lasting_capabilities(&args);
    let options = kernel::Options {
        scope: scope(&args.cgroup, &mounts)?,
        mounts,
        filter: args.probing.filter()?,
        hooks: args.probing.hooks(),
        parsers: args
            .probing
            .parsers()?
            .map(|own| parsers::Options { state_dir: Some(args.state.state_dir.clone()), ..own }),
        has_pod_globs: args.cluster.kube_api,
        is_filter_fixed: args.file.config.is_none(),
        load_rate: NonZeroU32::new(args.load_rate)
            .map(|per_second| Rate { per_second, burst: args.load_burst }),
    };
    // Before any file is touched, so that starting a second agent by mistake harms nothing.
    let listener = listen::bind(args.listen).await?;
    let address = listener.local_addr()?;
    let mut pipeline = pipeline(&args, workers.clone())?;
    let losses = pipeline.losses.clone();
    // Each uprobe and each cgroup holds a descriptor.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let profiler =
        Profiler::start(args.heap_profile, Profiles::new(&args.state.state_dir), &workers);
    let volumes = volumes::Options { hash_secrets: args.hash_secrets, ..Default::default() };
    let reloader =
        args.file.config.map(|path| Arc::new(workers.start(Reloader::new(path, settings))));
    let helpers = Helpers {
        reloader: reloader.clone(),
        profiler: Some(profiler),
        cluster: Cluster::join(&args.cluster, volumes.contents.clone(), &mut pipeline),
    };
    let options =
        live::Options { kernel: options, kubelet_logs: args.cluster.kubelet_logs, volumes };
    let storm = NonZeroU32::new(args.storm_rate)
        .map(|per_second| StormRule { per_second, lasting: args.storm_after });
    let policy = Policy { stale_after: Some(args.stale_after), storm, ..Policy::default() };
    let mut watcher = Watcher::start(options, policy, pipeline, helpers)?;
    tokio::spawn(http::serve(listener, watcher.health(), gate, losses));
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            match &reloader {
                Some(reloader) => reloader.submit(Holder::NODE, ()),
                None => tracing::warn!("there is nothing to reload without --config"),
            }
        }
    });

    let serve = async {
        report(&watcher.ready().await?.probes);
        if let Err(error) = privileges::keep_only(capabilities) {
            tracing::warn!("cannot drop capabilities: {error}");
        }
        drop(deadline);
        tokio::spawn(notify_systemd(watcher.health()));
        tokio::spawn(allocator::keep_trim());
        tracing::info!("ready: metrics are at {scheme}://{address}/metrics");
        Err(watcher.failed().await)
    };
    tokio::select! {
        failure = serve => return failure,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    watcher.stop().await;
    Ok(ExitCode::SUCCESS)
}

/// What the agent needs once its probes are attached.
fn lasting_capabilities(args: &Args) -> CapabilitySet {
    let mut needed =
        CapabilitySet::BPF | CapabilitySet::SYS_PTRACE | CapabilitySet::DAC_READ_SEARCH;
    if args.probing.parser_probes {
        needed |= CapabilitySet::PERFMON
            | CapabilitySet::SYS_ADMIN
            | CapabilitySet::SYS_CHROOT
            | CapabilitySet::LEASE;
    }
    // Without BPF, this is what stands in for it.
    if !args.heap_profile.is_empty() || !privileges::held().contains(CapabilitySet::BPF) {
        needed |= CapabilitySet::SYS_ADMIN;
    }
    let is_others = |folder: std::fs::Metadata| folder.uid() != rustix::process::geteuid().as_raw();
    if args.state.state_dir.metadata().is_ok_and(is_others)
        || !privileges::held().contains(CapabilitySet::DAC_READ_SEARCH)
    {
        needed |= CapabilitySet::DAC_OVERRIDE;
    }
    needed
}

fn pipeline(args: &Args, workers: Workers) -> Result<Pipeline> {
    let mut pipeline = Pipeline::new(WhenFull::Drop, workers);
    pipeline.send_spans(
        args.outputs
            .collector
            .options()?
            .map(|options| otlp::Options { host: args.cluster.node_name(), ..options }),
    )?;
    let events = args.outputs.events.as_deref();
    pipeline.write_json(events)?;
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
            "running without a journal: {}: {error}; give --state-dir a folder that nodescope can write to",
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
        let names = alike.iter().map(|status| status.probe.as_str()).collect::<Vec<_>>().join(", ");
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
