//! Measures the agent and cAdvisor on a node whose containers all keep moving. This runs in the guest.

use std::{
    fs::{self, File},
    hint::black_box,
    io::{Read, Seek, Write},
    path::Path,
    process::Command,
    thread::sleep,
    time::Duration,
};

use anyhow::{Result, bail, ensure};

use super::{
    cadvisor, profile,
    scale::{self, AGENT, Pod, ROOT},
    servers::NODE,
    subject::{AGENT_PORT, Subject, series, until},
};
use crate::cluster::control_plane::SERVER;

/// A container holds nine, ten or eleven of these, and gains or loses one each second.
const BLOCK_BYTES: usize = 640 << 10;
/// Each case's name and limit. With what a process needs besides, the blocks take a quarter of the
/// first limit and three quarters of the second.
const CASES: [(&str, &str); 3] =
    [("a quarter full", "26M"), ("three quarters full", "8800K"), (CACHED, "26M")];
const CACHED: &str = "full of page cache";
/// Once this file exists, the containers also write logs and read a file that has no end.
const CACHE_SWITCH: &str = "/scratch/fill-the-cache";
const LOG_BYTES_PER_SECOND: usize = 4 << 10;
const READ_BYTES_PER_SECOND: usize = 256 << 10;
/// Two measurements together span the interval at which the histories are saved.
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
    for (case, limit) in CASES {
        pods.iter().try_for_each(|pod| pod.limit(limit))?;
        if case == CACHED {
            fs::write(CACHE_SWITCH, "")?;
            until("full containers", || {
                sleep(Duration::from_secs(5));
                pods.iter().all(Pod::has_reached_limit)
            })?;
        }
        let cpu = scale::cost(&agent, AGENT_PORT, "/metrics", SCRAPES)?.cpu;
        println!("{} containers, {case}: {cpu:.1} million instructions a second", pods.len());
        scale::show_memory(&agent)?;
        scale::show_scrape(&agent)?;
        check_and_describe(pods.len())?;
        if with_profile {
            profile::show(&["-p", &agent.0.id().to_string(), "sleep", "30"], 100_003)?;
            scale::profile_scrapes(&agent)?;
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
    let total = |start| anyhow::Ok(series(start, "")?.iter().sum::<f64>());
    let fills = series("nodescope_memory_own_ratio{", r#"container="app""#)?;
    ensure!(fills.len() == containers, "the agent shows {} containers", fills.len());
    if total("nodescope_oom_kills_total")? > 0.0 {
        let story = Command::new("nodescope").args(["explain", "--state-dir", "state"]).output()?;
        bail!("a container was killed:\n{}", String::from_utf8_lossy(&story.stdout));
    }
    ensure!(total(r#"nodescope_probe_attached{probe="kubernetes_api""#)? > 0.0, "no API server");
    println!(
        "On average they are {:.0}% full, and {} have a warning.",
        100.0 * fills.iter().sum::<f64>() / containers as f64,
        total("nodescope_oom_warning{")?,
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
    let mut files = None;
    loop {
        sleep(Duration::from_secs(1));
        match &mut files {
            Some(files) => use_files(files, READ_BYTES_PER_SECOND)?,
            None if fs::exists(CACHE_SWITCH)? => use_files(files.insert(open_files()?), 24 << 20)?,
            None => {}
        }
        if blocks.len() == 9 || (blocks.len() == 10 && fastrand::bool()) {
            blocks.push(touched_block());
        } else {
            blocks.pop();
        }
    }
}

/// Returns a log and a file of data. The data are one hole, so that reading them needs no disk.
fn open_files() -> Result<[File; 2]> {
    let create = |kind| File::create_new(format!("/scratch/{kind}-{}", std::process::id()));
    let data = create("data")?;
    data.set_len(1 << 40)?;
    Ok([create("log")?, data])
}

fn use_files([log, data]: &mut [File; 2], read_bytes: usize) -> Result<()> {
    log.write_all(&[b'.'; LOG_BYTES_PER_SECOND])?;
    // Reading a byte brings its page into the cache, and costs the guest far less than a copy.
    for _ in 0..read_bytes / 4096 {
        data.read_exact(&mut [0])?;
        data.seek_relative(4095)?;
    }
    Ok(())
}
