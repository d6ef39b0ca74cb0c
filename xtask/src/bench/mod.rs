//! `cargo xtask bench`: what the agent and its peers cost.

mod cadvisor;
mod calls;
mod hooks;
mod native;
mod profile;
mod scale;
mod subject;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    cargo, cluster, debian,
    guest::{Guest, quote},
    step, tools,
};

#[derive(clap::Args)]
pub struct Args {
    /// By default, all of them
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
    /// One of the things that the benchmark runs
    #[arg(long, hide = true)]
    role: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// What each kind of hook adds to system calls and servers
    Hooks,
    /// The agent's own time and memory with 250 containers
    Scale,
    /// cAdvisor's, on the same cgroups
    Cadvisor,
    /// The agent's with 2,500
    Crowd,
    /// Its memory with 128 CPUs
    Cpus,
    /// What can be measured on this machine's own kernel; needs root
    Native,
}

pub fn run(sh: &Shell, args: Args) -> Result<()> {
    match args.role.as_deref() {
        Some("hooks") => return hooks::measure(!args.no_peers, args.profile),
        Some("scale") => return scale::measure(250, args.profile),
        Some("cpus") => return scale::measure_memory(250),
        Some("cadvisor") => return cadvisor::measure(250),
        Some("crowd") => return scale::measure(2500, args.profile),

        Some("opens") => return calls::open_many(),
        Some("busy") => return scale::be_busy(),
        Some(role) => return native::play(role),
        None => {}
    }
    let parts =
        if args.parts.is_empty() { clap::ValueEnum::value_variants() } else { &args.parts[..] };
    let agent = args.agent.clone().map_or_else(|| cargo::build_static(sh, "release"), Ok)?;
    for part in parts {
        let (role, cpus) = match part {
            Part::Hooks => ("hooks", 2),
            Part::Scale => ("scale", 2),
            Part::Cadvisor if args.no_peers => continue,
            Part::Cadvisor => ("cadvisor", 2),
            Part::Crowd => ("crowd", 2),
            Part::Cpus => ("cpus", 128),
            Part::Native => {
                step("native", || native::measure(&agent))?;
                continue;
            }
        };
        step(role, || in_guest(sh, &agent, role, cpus, &args))?;
    }
    Ok(())
}

fn in_guest(sh: &Shell, agent: &Path, role: &str, cpus: u32, args: &Args) -> Result<()> {
    let share = Guest::share(sh, &format!("bench-{role}"))?;
    sh.copy_file(agent, share.join("nodescope"))?;
    sh.copy_file("/proc/self/exe", share.join("xtask"))?;
    let mut directories = vec![];
    if role == "hooks" {
        // Installing the servers' own packages would start them.
        let redis = debian::require(sh, "redis-check-rdb", "redis-tools")?;
        cmd!(sh, "ln -s {redis} {share}/redis-server").run()?;
        let unpacked = tools::cached(sh, "bench-peers", |directory| {
            debian::unpack(sh, &["nginx", "libbpf-tools"], directory)
        })?;
        debian::require(sh, "bpftrace", "bpftrace")?;
        directories.push(unpacked.join("usr/sbin"));
    } else if role == "cadvisor" {
        let [kubernetes, runtime] = cluster::programs(sh)?;
        directories.extend([kubernetes, runtime.join("usr/bin")]);
    }
    if args.profile {
        debian::require(sh, "perf", "linux-perf")?;
    }
    let path: String = directories.iter().map(|directory| quote(directory) + ":").collect();
    // The limit on descriptors is the one that systemd and containerd give.
    let script = format!(
        "ulimit -n 524288 && cp /share/nodescope /share/xtask . && mount -t tracefs tracefs /sys/kernel/tracing
         PATH=/scratch:/share:{path}$PATH xtask bench --role {role} {} {}",
        if args.no_peers { "--no-peers" } else { "" },
        if args.profile { "--profile" } else { "" },
    );

    // QEMU cannot count instructions with many CPUs, so that guest gives only memory.
    let count_instructions = cpus <= 2;
    let offline_cpus = cpus - 1;
    let guest =
        Guest { count_instructions, cpus: 1, offline_cpus, memory: 6144, ..Guest::default() };
    guest.run(sh, &share, &script, Duration::from_hours(1))
}
