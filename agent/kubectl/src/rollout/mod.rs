//! `kubectl nodescope rollout status`: waits until every pod has taken a change, and has stayed up.
//!
//! [`objects`] follows the cluster. For each look at it, [`judge`] gives each pod a state, [`progress`]
//! adds the pods' [`owners`], and [`soak`] decides whether that is the end. Then [`leaks`] compares
//! a workload's new revision with the last.

mod containers;
mod edit;
mod history;
mod judge;
mod leaks;
mod logs;
mod objects;
mod owners;
mod progress;
mod soak;
mod summary;
mod target;
#[cfg(test)]
mod tests;
mod times;
mod uses;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use model::{Printable, resource::PodState};
use tokio::time::sleep;

use self::{
    judge::Requirement,
    objects::Objects,
    progress::Progress,
    soak::{Soak, Stage},
    summary::{Change, Summary},
    target::Target,
};
use crate::{
    cluster::{Cluster, Flags},
    output,
    output::Format,
};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// A pipeline may apply a workload a moment after its config, so the gate waits this long for any pod.
const NO_PODS_TIMEOUT: Duration = Duration::from_secs(15);
/// A lost watch gets this long beyond the timeout to come back.
const RECONNECT_TIME: Duration = Duration::from_secs(5);
/// Replicas log the same words, so the logs of a few are enough.
const MAX_LOGS: usize = 3;

#[derive(clap::Args)]
#[command(after_help = "Exit status:
  0  every pod runs the change, and none has shown trouble during the soak
  1  a pod has refused the change, has crashed since, or has a new leak; roll it back
  2  invalid flags
  3  undecided, as at the timeout; ask a person, and do not roll back")]
pub struct Args {
    /// configmap/NAME, secret/NAME, deploy/NAME, sts/NAME or ds/NAME.
    #[arg(value_name = "KIND/NAME")]
    target: String,
    /// The name, if the first argument is only the kind.
    name: Option<String>,
    /// How long to wait for every pod to have the change; 0 means for ever.
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// How long each pod must then stay up and ready; from 2m on, a new leak in a workload fails too.
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = humantime::parse_duration)]
    soak: Duration,
    /// What a process must have done with the file; `parsed` needs a parser that the agent probes.
    #[arg(long, value_name = "EVIDENCE", default_value = "read")]
    require: Requirement,
    /// With --watch=false, show the present state and do not wait.
    #[arg(long, short, default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    watch: bool,
    /// Print the result as JSON or YAML. The progress then goes to standard error.
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
}

/// An error that has an exit status of its own. Any other says nothing about the change.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Rejected(String),
    #[error("{0}")]
    Usage(anyhow::Error),
}

pub fn exit_status(error: &anyhow::Error) -> u8 {
    match error.downcast_ref() {
        Some(Failure::Rejected(_)) => 1,
        Some(Failure::Usage(_)) => 2,
        None => 3,
    }
}

impl Args {
    fn say(&self, line: &str) -> io::Result<()> {
        match self.output {
            Some(_) => writeln!(io::stderr(), "{}", Printable(line)),
            None => output::print_text(line),
        }
    }

    fn is_time_up(&self, waited: Duration) -> bool {
        !self.watch || (!self.timeout.is_zero() && waited >= self.timeout)
    }
}

pub async fn run(args: &Args, access: &Flags) -> Result<()> {
    let target = &Target::parse(&args.target, args.name.as_deref()).map_err(Failure::Usage)?;
    let cluster = &Cluster::connect(access).await?;
    let mut summary = wait(args, target, cluster).await?;
    summary.logs = fetch_logs(cluster, &summary.progress).await;
    if summary.stage == Stage::Complete
        && target.kind.is_workload()
        && args.soak >= leaks::MIN_SOAK
        && let Some(revision) = summary.progress.pods.iter().find_map(|pod| pod.revision.as_ref())
    {
        args.say(&format!("Comparing the memory of {target} with its previous revision..."))?;
        let mut found = leaks::find(cluster, target, revision).await?;
        summary.change.notes.append(&mut found.notes);
        if !found.leaks.is_empty() {
            summary.stage = Stage::Rejected;
        }
        summary.leaks = found.leaks;
    }

    let printed = match args.output {
        Some(format) => format.print(&summary.json()),
        None => Ok(output::print_text(&summary.text())?),
    };
    let Summary { stage, progress, .. } = &summary;
    let (rejected, total) = (progress.count(PodState::Rejected), progress.pods.len());
    ensure!(
        rejected == 0,
        Failure::Rejected(format!("{target} was rejected in {rejected} of {total} pods"))
    );
    if let Some(leak) = summary.leaks.first() {
        bail!(Failure::Rejected(format!("{target} has a new leak, in {}", leak.holder)));
    }
    printed?;
    let timed_out = if args.watch && *stage == Stage::Waiting { "timed out: " } else { "" };
    ensure!(
        *stage == Stage::Complete,
        "{timed_out}the rollout of {target} is undecided: {}",
        summary::state(progress, *stage)
    );
    Ok(args.say(&format!("{target} successfully rolled out"))?)
}

async fn wait<'a>(args: &Args, target: &'a Target, cluster: &'a Cluster) -> Result<Summary<'a>> {
    let began = Instant::now();
    let mut objects = Objects::watch(cluster, target).await?;
    let mut soak = Soak::new(args.soak);
    let mut failing = BTreeSet::new();
    let mut has_seen_pods = false;
    let mut last_line = String::new();
    loop {
        let look = objects.look(|view| {
            let progress = Progress::of(view, args.require, &mut failing);
            let stage = soak.look(&progress, view.now);
            has_seen_pods |= stage != Stage::NoPods;
            let is_over = match stage {
                Stage::Rejected | Stage::Complete => true,
                // The timeout does not cut short a soak that has begun.
                Stage::Soaking => args.is_time_up(began.elapsed().saturating_sub(args.soak)),
                Stage::NoPods if !has_seen_pods && began.elapsed() >= NO_PODS_TIMEOUT => true,
                Stage::NoPods | Stage::Waiting => args.is_time_up(began.elapsed()),
            };
            (progress, stage, is_over.then(|| Change::of(view)))
        });
        match look.await? {
            Some((progress, stage, Some(mut change))) => {
                change.notes.append(&mut objects.notes);
                return Ok(Summary {
                    target,
                    namespace: &cluster.namespace,
                    stage,
                    progress,
                    change,
                    logs: BTreeMap::new(),
                    leaks: Vec::new(),
                });
            }
            Some((progress, stage, None)) => {
                let line = format!(
                    "Waiting for {target} rollout to finish: {}...",
                    summary::state(&progress, stage)
                );
                if line != last_line {
                    args.say(&line)?;
                    last_line = line;
                }
            }
            None => ensure!(
                began.elapsed() < RECONNECT_TIME
                    || !args.is_time_up(began.elapsed().saturating_sub(RECONNECT_TIME)),
                "timed out while the API server did not answer"
            ),
        }
        sleep(CHECK_INTERVAL).await;
    }
}

async fn fetch_logs(cluster: &Cluster, progress: &Progress) -> BTreeMap<String, Vec<String>> {
    let mut with_lines: Vec<_> =
        progress.pods.iter().filter_map(|pod| Some((pod, pod.judgement.log.as_ref()?))).collect();
    with_lines.sort_by_key(|(pod, _)| pod.judgement.state != PodState::Rejected);
    let mut logs = BTreeMap::new();
    for (pod, line) in with_lines.into_iter().take(MAX_LOGS) {
        match logs::fetch(cluster, pod, line).await {
            Ok(lines) if lines.is_empty() => None,
            Ok(lines) => logs.insert(pod.name.clone(), lines),
            Err(error) => logs.insert(pod.name.clone(), vec![format!("({error:#})")]),
        };
    }
    logs
}
