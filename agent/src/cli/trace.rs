//! `nodescope trace`: the config loads of one command.

use std::{
    env,
    ffi::OsString,
    io,
    io::{ErrorKind, Write},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitCode, ExitStatus},
    time::Duration,
};

use anyhow::{Result, bail};
use model::{Loss, Probe, observation::Policy};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    signal::unix::{SignalKind, signal},
};

use super::{outputs::Outputs, probing::Probing};
use crate::{
    daemon,
    daemon::{Daemon, pipeline::Pipeline},
    linux::cgroup::Mounts,
    sink::lines::WhenFull,
    source::{Coverage, Scope},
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
    let coverage = Coverage { scope: Scope::Children, mounts: Mounts::find()? };
    let mut sources = args.probing.sources()?;
    // The user wants to see these processes, however briefly they run.
    sources.process.min_age = Duration::ZERO;

    let mut pipeline = Pipeline::new(WhenFull::Drop, Workers::default());
    // The command shares its cgroup with the user's shell, so the cgroup is no name for it.
    let service = program.file_name().map(|name| name.display().to_string());
    args.outputs.add_to(&mut pipeline, service, daemon::host_name())?;
    pipeline.write_readable(io::stderr());
    let losses = pipeline.losses.clone();

    let options = daemon::Options {
        coverage,
        hooks: args.probing.hooks(),
        sources,
        policy: Policy::default(),
        reloader: None,
    };
    let mut daemon = Daemon::start(options, pipeline)?;
    for status in &daemon.ready().await?.probes {
        if let (Probe::Config | Probe::Children, Some(problem)) = (status.probe, &status.problem) {
            bail!("cannot trace: {problem}");
        }
    }
    if let (Some(tracking), Some(file)) = (daemon.tracking(), executable(program)) {
        tracking.prepare(&file).await;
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
    daemon.stop().await;
    for loss in Loss::ALL.iter().filter(|loss| losses.get(**loss) > 0) {
        let (stage, reason) = loss.stage_and_reason();
        tracing::warn!("{} dropped ({stage}: {reason})", losses.get(*loss));
    }
    Ok(ExitCode::from(code.unwrap_or(1) as u8))
}

/// The file that the command names. A bare name is looked up in `PATH`, as a shell would.
fn executable(program: &Path) -> Option<PathBuf> {
    if program.components().count() > 1 {
        return program.is_file().then(|| program.into());
    }
    let directories = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&directories)
        .map(|directory| directory.join(program))
        .find(|file| file.is_file())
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
