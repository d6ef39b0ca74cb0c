//! `nodescope doctor`: what works on this node, and the fix for what does not.

mod daemon;
mod node;
mod surroundings;

use std::{io, io::Write, process::ExitCode};

use anyhow::Result;
use report::phrases::paragraph;
use serde::Serialize;
use serde_json::json;

use super::{
    agent, cluster,
    flags::{SettingsFile, State},
    outputs::Collector,
    probing::Probing,
};
use crate::linux::cgroup::Mounts;

#[derive(clap::Args)]
#[command(after_help = "It exits with 1 if any check fails. Examples:
  sudo nodescope doctor
  sudo nodescope doctor --config /etc/nodescope.yaml --json
  nodescope doctor --otlp-endpoint jaeger:4317")]
pub struct Args {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub file: SettingsFile,
    #[command(flatten)]
    collector: Collector,
    #[command(flatten)]
    probing: Probing,
    #[command(flatten)]
    cluster: cluster::Flags,
    #[command(flatten)]
    state: State,
    #[command(flatten)]
    agent: agent::Flags,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Ok,
    /// The agent works, and sees less or costs more.
    Warn,
    Fail,
    /// Not asked for, or not possible to try.
    Skip,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Check {
    name: String,
    verdict: Verdict,
    detail: String,
    fix: Option<String>,
}

impl Verdict {
    fn on(self, name: &str, detail: impl Into<String>) -> Check {
        Check { name: name.into(), verdict: self, detail: detail.into(), fix: None }
    }
}

impl Check {
    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// The agent's messages give the cause and then, after a semicolon, the next step.
    fn of_problem(verdict: Verdict, name: &str, problem: &str) -> Self {
        let (cause, fix) = problem
            .rsplit_once("; ")
            .unwrap_or((problem, "run this again with `--log-level debug`"));
        verdict.on(name, cause).fix(fix)
    }

    fn lines(&self) -> String {
        let heading =
            format!("{:<5} {:<15}", json!(self.verdict).as_str().unwrap_or_default(), self.name);
        let indent = " ".repeat(heading.len());
        let fix = self.fix.as_ref().map(|fix| paragraph(&indent, &format!("Fix: {fix}")));
        paragraph(&heading, &self.detail) + &fix.unwrap_or_default()
    }
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let collector = args.collector.options()?;
    let sources = args.probing.sources()?;
    let mounts = Mounts::find();
    let mut checks = vec![
        node::kernel(),
        node::btf(),
        node::cgroups(&mounts),
        node::psi(),
        node::capabilities(&sources),
    ];
    let mounts = mounts.unwrap_or_default();
    checks.extend(node::hooks(&sources, args.probing.hooks(), mounts.clone()));
    checks.extend([
        surroundings::pod_names(mounts, &args.cluster.kubelet_logs),
        surroundings::api(&args.cluster).await,
        surroundings::collector(collector).await,
        surroundings::journal(&args.state.state_dir),
        daemon::health(&args.agent).await,
    ]);
    let is_ok = checks.iter().all(|check| check.verdict != Verdict::Fail);
    let text = match args.json {
        true => {
            json!({"ok": is_ok, "version": env!("NODESCOPE_VERSION"), "checks": checks}).to_string()
                + "\n"
        }
        false => checks.iter().map(Check::lines).collect(),
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(if is_ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
