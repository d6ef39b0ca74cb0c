//! `nodescope trace`: the config loads of one command.

use std::{
    env,
    ffi::OsString,
    fs::File,
    io,
    io::{ErrorKind, Read, Write},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::{Result, bail};
use model::{Loss, observation::Policy};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
};

use super::{
    flags::{Outputs, Probing},
    pipeline::Pipeline,
    watch::{Helpers, Watcher, host_name},
};
use crate::{
    sink::{lines::WhenFull, otlp},
    source::{
        cgroup::Mounts,
        kernel,
        kernel::{Scope, probes},
        live, parsers, volumes,
    },
    worker::Workers,
};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo nodescope trace -- nginx -t
  sudo nodescope trace --include '*.xml' --events loads.jsonl -- ./server")]
pub struct Args {
    #[command(flatten)]
    outputs: Outputs,
    #[command(flatten)]
    probing: Probing,
    /// The command to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let program = Path::new(&args.command[0]);
    let options = kernel::Options {
        scope: Scope::Children,
        mounts: Mounts::find()?,
        filter: args.probing.filter()?,
        hooks: args.probing.hooks(),
        load_rate: None,
        has_pod_globs: false,
        is_filter_fixed: true,
        // The user wants to see these processes, however briefly they run.
        parsers: args
            .probing
            .parsers()?
            .map(|own| parsers::Options { min_age: Duration::ZERO, ..own }),
    };
    let mut pipeline = Pipeline::new(WhenFull::Drop, Workers::default());
    // The command shares its cgroup with the user's shell, so the cgroup is no name for it.
    let service = program.file_name().map(|name| name.display().to_string());
    pipeline.send_spans(args.outputs.collector.options()?.map(|options| otlp::Options {
        service,
        host: host_name(),
        ..options
    }))?;
    pipeline.write_json(args.outputs.events.as_deref())?;
    pipeline.write_readable(io::stderr());
    let losses = pipeline.losses.clone();

    let mut watcher = Watcher::start(
        live::Options {
            kernel: options,
            kubelet_logs: "/var/log".into(),
            volumes: volumes::Options::default(),
        },
        Policy::default(),
        pipeline,
        Helpers::default(),
    )?;
    let status = watcher.ready().await?;
    let mut needed = status
        .probes
        .iter()
        .filter(|status| [probes::CONFIG, probes::CHILDREN].contains(&status.probe.as_str()));
    if let Some(problem) = needed.find_map(|status| status.problem.as_ref()) {
        bail!("cannot trace: {problem}");
    }
    if let Some((parsers, (file, is_interpreter))) = watcher.parsers().zip(executable(program)) {
        parsers.prepare(&file, is_interpreter).await;
    }
    let code = match Command::new(program).args(&args.command[1..]).spawn() {
        Ok(child) => wait(child)
            .await
            .map(|status| status.code().or(status.signal().map(|signal| 128 + signal)))?,
        Err(error) => {
            let program = program.display();
            let _ = writeln!(
                io::stderr(),
                "error: cannot run {program}: {error}; check the command after `--`"
            );
            // As a shell would.
            Some(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
        }
    };
    watcher.stop().await;
    for loss in Loss::ALL.iter().filter(|loss| losses.get(**loss) > 0) {
        let (stage, reason) = loss.stage_and_reason();
        tracing::warn!("{} dropped ({stage}: {reason})", losses.get(*loss));
    }
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

/// The file that the command names, and whether it is or has an interpreter, which may load
/// libyaml later.
fn executable(program: &Path) -> Option<(PathBuf, bool)> {
    let folders =
        env::var_os("PATH").filter(|_| program.components().count() == 1).unwrap_or_default();
    let file = env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())?;
    let mut start = [0; 2];
    let is_script = File::open(&file).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *b"#!";
    let name = program.file_name()?.to_string_lossy();
    Some((file, is_script || ["python", "ruby"].iter().any(|language| name.starts_with(language))))
}

async fn wait(mut child: Child) -> Result<ExitStatus> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    loop {
        let passed_on = tokio::select! {
            status = child.wait() => return Ok(status?),
            _ = terminate.recv() => Signal::TERM,
            // A terminal sends its interrupt to the child as well.
            _ = interrupt.recv() => if is_in_foreground() { continue } else { Signal::INT },
        };
        if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, passed_on);
        }
    }
}

fn is_in_foreground() -> bool {
    let stat = procfs::process::Process::myself().and_then(|me| me.stat());
    stat.is_ok_and(|stat| stat.tpgid == stat.pgrp)
}
