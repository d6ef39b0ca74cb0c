//! `cargo xtask bench` measures the CPU and memory costs of the agent and of similar tools.
//!
//! Most parts run in a guest, where xtask starts itself again with the hidden flag `--role`.

mod cadvisor;
mod calls;
mod commands;
mod hooks;
mod moving;
mod native;
mod profile;
mod programs;
mod restless;
mod scale;
mod servers;
mod subject;

use std::{
    env,
    path::{Path, PathBuf, absolute},
    time::Duration,
};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    cargo, cluster, debian,
    guest::{Guest, Network, quote},
    step, tools, workloads,
};

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run; by default, all of them
    parts: Vec<Part>,
    /// Leave out opensnoop, bpftrace and cAdvisor
    #[arg(long)]
    no_peers: bool,
    /// Also show where the instructions go
    #[arg(long)]
    profile: bool,
    /// Measure this static binary, and build none
    #[arg(long, value_name = "FILE")]
    agent: Option<PathBuf>,
    /// Run as one of the benchmark's own subprocesses
    #[arg(long, hide = true)]
    role: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// What each kind of hook adds to system calls and servers
    Hooks,
    /// What short programs and readers of data files pay, with the agent's own work
    Programs,
    /// The agent's time with crash loops, new pods, and 100 Go, Node.js and Java programs
    Restless,
    /// The agent's and cAdvisor's time and memory with 250 containers that all keep moving
    Moving,
    /// The agent's time and memory with 250 containers, most of which sleep
    Scale,
    /// The agent's time and memory with 2,500 containers
    Crowd,
    /// The agent's memory with 128 CPUs
    Cpus,
    /// How long the commands take on a small, a full and a tenfold journal
    Commands,
    /// What can be measured on this machine's own kernel; needs root
    Native,
}

pub fn run(sh: &Shell, args: Args) -> Result<()> {
    let Args { parts, no_peers, profile, agent, role } = args;
    match role.as_deref() {
        Some("hooks") => return hooks::measure(!no_peers, profile),
        Some("programs") => return programs::measure(profile),
        Some("restless") => return restless::measure(profile),
        Some("scale") => return scale::measure(250, profile),
        Some("cpus") => return scale::measure_memory(250),
        Some("moving") => return moving::measure(!no_peers, profile),
        Some("servers") => {
            let agent = agent.context("this role needs --agent")?;
            return in_guest(sh, &agent, "moving", 2, no_peers, profile);
        }
        Some("crowd") => return scale::measure(2500, profile),

        Some("opens") => return calls::open_many(),
        Some("forks") => {
            (0..8).for_each(|_| hooks::fork_many());
            return Ok(());
        }
        Some("mover") => return moving::keep_moving(),
        Some("busy") => return scale::be_busy(),
        Some(role) => return native::run_workload(role),
        None => {}
    }

    let parts = if parts.is_empty() { clap::ValueEnum::value_variants() } else { &parts[..] };
    let agent = match agent {
        Some(agent) => agent,
        None => cargo::build_static(sh, "release")?,
    };
    for part in parts {
        let (role, cpus) = match part {
            Part::Hooks => ("hooks", 2),
            Part::Programs => ("programs", 2),
            Part::Restless => ("restless", 2),
            Part::Scale => ("scale", 2),
            Part::Moving => {
                // The servers' namespace reaches no network, so everything is installed first.
                install(sh, "moving", profile)?;
                Guest::default().install(sh)?;
                tools::jaeger(sh)?;
                let [xtask, agent] = [env::current_exe()?, absolute(&agent)?].map(quote);
                let flags = flags(no_peers, profile);
                let command = format!("{xtask} bench --role servers --agent {agent} {flags}");
                step("moving", || cluster::beside_control_plane(sh, &command))?;
                continue;
            }
            Part::Crowd => ("crowd", 2),
            Part::Cpus => ("cpus", 128),
            Part::Commands => {
                step("commands", || commands::measure(sh, &agent))?;
                continue;
            }
            Part::Native => {
                step("native", || native::measure(&agent))?;
                continue;
            }
        };
        step(role, || in_guest(sh, &agent, role, cpus, no_peers, profile))?;
    }
    Ok(())
}

fn in_guest(
    sh: &Shell,
    agent: &Path,
    role: &str,
    cpus: u32,
    no_peers: bool,
    profile: bool,
) -> Result<()> {
    let share = Guest::share(sh, &format!("bench-{role}"))?;
    sh.copy_file(agent, share.join("nodescope"))?;
    sh.copy_file("/proc/self/exe", share.join("xtask"))?;
    if role == "hooks" {
        // Installing the servers' own packages would start them.
        let redis = debian::require(sh, "redis-check-rdb", "redis-tools")?;
        cmd!(sh, "ln -s {redis} {share}/redis-server").run()?;
    }
    if role == "programs" {
        sh.copy_file(tools::jaeger(sh)?, share.join("jaeger"))?;
    }
    if role == "restless" {
        let programs = workloads::build(sh)?;
        let class = workloads::compile_java(sh)?.join("Figures.class");
        let [go, script] = ["figures", "figures.js"].map(|name| programs.join(name));
        for file in [go, script, class, tools::node(sh, 24)?] {
            sh.copy_file(file, &share)?;
        }
    }
    let path: String =
        install(sh, role, profile)?.iter().map(|directory| quote(directory) + ":").collect();
    // The limit on descriptors is the one that systemd and containerd give.
    let mut script = format!(
        "ulimit -n 524288 && cp /share/nodescope /share/xtask . && mount -t tracefs tracefs /sys/kernel/tracing
         PATH=/scratch:/share:{path}$PATH xtask bench --role {role} {}",
        flags(no_peers, profile),
    );
    let mut network = Network::None;
    if role == "moving" {
        servers::start(sh, &share)?;
        script.insert_str(0, servers::CONNECT);
        network = Network::Open(cadvisor::KUBELET_PORT);
    }

    // QEMU cannot count instructions with many CPUs, so that guest gives only memory.
    let count_instructions = cpus <= 2;
    let offline_cpus = cpus - 1;
    let guest = Guest {
        count_instructions,
        cpus: 1,
        offline_cpus,
        memory: 12_288,
        network,
        ..Guest::default()
    };
    guest.run(sh, &share, &script, Duration::from_hours(1))
}

/// Installs what a role runs in the guest, and returns the directories for its PATH.
fn install(sh: &Shell, role: &str, profile: bool) -> Result<Vec<PathBuf>> {
    if profile {
        debian::require(sh, "perf", "linux-perf")?;
    }
    Ok(match role {
        "hooks" => {
            let unpacked = tools::cached(sh, "bench-peers", |directory| {
                debian::unpack(sh, &["nginx", "libbpf-tools"], directory)
            })?;
            debian::require(sh, "bpftrace", "bpftrace")?;
            vec![unpacked.join("usr/sbin")]
        }
        "moving" => {
            let [kubernetes, runtime] = cluster::programs(sh)?;
            vec![kubernetes, runtime.join("usr/bin")]
        }
        _ => Vec::new(),
    })
}

fn flags(no_peers: bool, profile: bool) -> String {
    let given = [("--no-peers ", no_peers), ("--profile", profile)];
    given.into_iter().filter_map(|(flag, is_given)| is_given.then_some(flag)).collect()
}
