//! Measures the agent and cAdvisor on a node whose containers all keep moving. This runs in the guest.

use std::{fs, hint::black_box, path::Path, process::Command, thread::sleep, time::Duration};

use anyhow::{Result, bail, ensure};

use super::{
    cadvisor, profile,
    scale::{self, AGENT, Cost, Pod, ROOT},
    servers::NODE,
    subject::{AGENT_PORT, Subject, get},
};
use crate::cluster::control_plane::SERVER;

/// A container holds nine, ten or eleven of these, and gains or loses one each second.
const BLOCK_BYTES: usize = 640 << 10;
/// With what a process needs besides, these are a quarter and three quarters full.
const LIMITS: [(&str, &str); 2] = [("a quarter", "26M"), ("three quarters", "8800K")];
/// The two measurements together span the interval at which the histories are saved.
const SCRAPES: u32 = 9;

pub fn measure(with_peers: bool, with_profile: bool) -> Result<()> {
    scale::create_cgroup(ROOT, true)?;
    let empty = with_peers.then(|| cadvisor::cost(r#"id="/pods""#)).transpose()?;

    // Without this threshold the C library would keep freed memory.
    let mover = "env MALLOC_MMAP_THRESHOLD_=65536 xtask bench --role mover";
    let uids = fs::read_to_string("/share/uids")?;
    let start = |(number, uid)| Pod::start(number, uid, mover);
    let pods = uids.split(' ').enumerate().map(start).collect::<Result<Vec<_>>>()?;

    scale::create_cgroup(AGENT, false)?;
    let mut command = scale::command_in(AGENT, "nodescope");
    command.env("KUBERNETES_SERVICE_HOST", SERVER);
    let flags = format!(
        "--parse-json --kube-api --kube-credentials /share --node-name {NODE} --otlp-endpoint {SERVER}"
    );
    let agent = Subject::agent(command, Path::new("state"), &flags)?;
    println!("Starting took {:.1} MiB at the peak.", agent.memory("VmHWM"));
    for (fill, limit) in LIMITS {
        pods.iter().try_for_each(|pod| pod.limit(limit))?;
        let Cost { cpu, series, .. } = scale::cost(&agent, AGENT_PORT, "/metrics", SCRAPES)?;
        println!(
            "{} containers, {fill} full: {cpu:.1} million instructions a second, {series} series",
            pods.len()
        );
        scale::show_memory(&agent)?;
        check_and_describe(pods.len())?;
        if with_profile {
            profile::show(&["-p", &agent.0.id().to_string(), "sleep", "30"], 100_003)?;
        }
    }
    println!("The saved histories take {} KiB.", fs::metadata("state/history.jsonl")?.len() >> 10);
    drop(agent);

    if let Some(empty) = empty {
        let full = cadvisor::cost(&format!("{:064x}", pods.len() - 1))?;
        println!(
            "kubelet with cAdvisor: {:.1} million instructions a second, {} series, {:.1} MiB resident; with no containers {:.1} and {:.1}",
            full.cpu, full.series, full.resident, empty.cpu, empty.resident,
        );
    }
    Ok(())
}

/// Fails unless the agent has seen all containers alive, and has heard from the API server.
fn check_and_describe(containers: usize) -> Result<()> {
    let metrics = get(AGENT_PORT, "/metrics")?;
    fs::write("/share/metrics", &metrics)?;
    let value = |line: &str| line.rsplit(' ').next()?.parse::<f64>().ok();
    let total = |start: &str| -> f64 {
        metrics.lines().filter(|line| line.starts_with(start)).filter_map(value).sum()
    };
    let is_app = |line: &&str| line.contains(r#"container="app""#);
    let named = metrics.lines().filter(|line| line.starts_with("nodescope_memory_own_ratio{"));
    let fills: Vec<f64> = named.filter(is_app).filter_map(value).collect();
    ensure!(fills.len() == containers, "the agent shows {} containers", fills.len());
    if total("nodescope_oom_kills_total") > 0.0 {
        let story = Command::new("nodescope").args(["explain", "--state-dir", "state"]).output()?;
        bail!("a container was killed:\n{}", String::from_utf8_lossy(&story.stdout));
    }
    ensure!(total(r#"nodescope_probe_attached{probe="kubernetes_api""#) > 0.0, "no API server");
    println!(
        "On average they are {:.0}% full, and {} have a warning.",
        100.0 * fills.iter().sum::<f64>() / containers as f64,
        total("nodescope_oom_warning{"),
    );
    Ok(())
}

/// Runs a container's workload.
pub fn keep_moving() -> Result<()> {
    let touched_block = || {
        let mut block = vec![0u8; BLOCK_BYTES];
        block.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
        black_box(block)
    };
    let mut blocks: Vec<_> = (0..10).map(|_| touched_block()).collect();
    loop {
        sleep(Duration::from_secs(1));
        if blocks.len() == 9 || (blocks.len() == 10 && fastrand::bool()) {
            blocks.push(touched_block());
        } else {
            blocks.pop();
        }
    }
}
