//! Measures the agent's own CPU and memory use on a full node. This runs in the guest.

use std::{
    fs::{self, File},
    hint::black_box,
    os::unix::fs::{FileExt, symlink},
    path::Path,
    process::Command,
    thread::sleep,
    time::Duration,
};

use anyhow::Result;

use super::subject::{AGENT_PORT, Subject, field, get};

pub const ROOT: &str = "/sys/fs/cgroup/pods";
pub const AGENT: &str = "/sys/fs/cgroup/agent";
/// The number of containers that allocate and read. The others sleep.
const BUSY_CONTAINERS: usize = 10;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
/// This many scrapes span the agent's longest interval, so that all periodic work is measured.
const SCRAPES: u32 = 20;

pub fn measure(containers: usize, with_profile: bool) -> Result<()> {
    let (agent, _pods) = node(containers)?;
    let Cost { cpu, series, .. } = cost(&agent, AGENT_PORT, "/metrics", SCRAPES)?;
    let before = agent.cpu();
    for _ in 0..4 {
        get(AGENT_PORT, "/metrics")?;
    }
    let scrape = (agent.cpu() - before) / 4e6;
    println!(
        "{containers} containers: {cpu:.1} million instructions a second, {scrape:.0} million a scrape of {series} series"
    );
    show_memory(&agent)?;
    if with_profile {
        super::profile::show(&["-p", &agent.0.id().to_string(), "sleep", "300"], 100_003)?;
    }
    Ok(())
}

pub fn measure_memory(containers: usize) -> Result<()> {
    let (agent, _pods) = node(containers)?;
    cost(&agent, AGENT_PORT, "/metrics", 4)?;
    show_memory(&agent)
}

/// Starts the containers and the agent. Returns the agent and the pods.
fn node(containers: usize) -> Result<(Subject, Vec<Pod>)> {
    create_cgroup(ROOT, true)?;
    let start = |number| {
        let is_busy = number < BUSY_CONTAINERS;
        let program = if is_busy { "xtask bench --role busy" } else { "/run/busybox sleep 1d" };
        Pod::start(number, &format!("00000000-0000-4000-8000-{number:012x}"), program)
    };
    let pods = (0..containers).map(start).collect::<Result<_>>()?;
    create_cgroup(AGENT, false)?;
    let flags = "--parse-json --kube-api --otlp-endpoint 127.0.0.1";
    Ok((Subject::agent(command_in(AGENT, "nodescope"), Path::new("state"), flags)?, pods))
}

pub fn show_memory(agent: &Subject) -> Result<()> {
    let stat = fs::read_to_string(format!("{AGENT}/memory.stat"))?;
    let size = |kind| field(&stat, kind).unwrap_or(f64::NAN);
    let charged = size("anon") + size("kernel") - size("slab_reclaimable");
    let resident = agent.memory("VmRSS");
    let heap = agent.memory("RssAnon");
    let peak = agent.memory("VmHWM");
    println!(
        "MiB on CPUs {}: {resident:.1} resident, {heap:.1} of it heap, {peak:.1} at the peak; {:.1} of maps; {:.1} unreclaimable in its cgroup",
        fs::read_to_string("/sys/devices/system/cpu/possible")?.trim(),
        agent.maps(),
        charged / f64::from(1 << 20),
    );
    Ok(())
}

pub struct Cost {
    /// Millions of instructions a second.
    pub cpu: f64,
    /// Resident memory, in MiB.
    pub resident: f64,
    pub series: usize,
}

/// Measures the cost over `scrapes` scrapes, after two scrapes to warm up.
pub fn cost(subject: &Subject, port: u16, path: &str, scrapes: u32) -> Result<Cost> {
    let scrape = || {
        sleep(SCRAPE_INTERVAL);
        anyhow::Ok(get(port, path)?.lines().filter(|line| !line.starts_with('#')).count())
    };
    scrape()?;
    scrape()?;

    // This makes the peak that of the measurement, and not that of the start-up.
    fs::write(format!("/proc/{}/clear_refs", subject.0.id()), "5")?;
    let before = subject.cpu();
    let began = std::time::Instant::now();
    let mut series = 0;
    for _ in 0..scrapes {
        series = scrape()?;
    }
    Ok(Cost {
        cpu: (subject.cpu() - before) / 1e6 / began.elapsed().as_secs_f64(),
        resident: subject.memory("VmRSS"),
        series,
    })
}

pub fn create_cgroup(cgroup: &str, has_children: bool) -> Result<()> {
    fs::create_dir(cgroup)?;
    if has_children {
        fs::write(format!("{cgroup}/cgroup.subtree_control"), "+cpu +cpuset +io +memory +pids")?;
    }
    Ok(())
}

pub fn command_in(cgroup: &str, program: &str) -> Command {
    let mut command = Command::new("/run/busybox");
    command.args([
        "sh",
        "-c",
        &format!("echo 0 > {cgroup}/cgroup.procs; exec {program} \"$@\""),
        "sh",
    ]);
    command
}

pub fn pod_name(number: usize) -> String {
    format!("service-7c9d8b6f5d-{number:05}")
}

pub struct Pod {
    /// The cgroups of the pod and of its container.
    cgroups: [String; 2],
    _process: Subject,
}

impl Pod {
    /// Creates a pod as kubelet does, with cgroups for the pod, its sandbox and its container.
    pub fn start(number: usize, uid: &str, program: &str) -> Result<Self> {
        let (id, name) = (format!("{number:064x}"), pod_name(number));
        let pod = format!("{ROOT}/pod{uid}");
        let container = format!("{pod}/{id}");
        create_cgroup(&pod, true)?;
        create_cgroup(&format!("{pod}/{number:f>64}"), false)?;
        create_cgroup(&container, false)?;
        for cgroup in [&pod, &container] {
            fs::write(format!("{cgroup}/memory.max"), "32M")?;
            fs::write(format!("{cgroup}/cpu.max"), "50000 100000")?;
        }
        fs::create_dir_all(format!("/var/log/pods/production_{name}_{uid}"))?;
        fs::create_dir_all("/var/log/containers")?;
        symlink("/", format!("/var/log/containers/{name}_production_app-{id}.log"))?;
        Ok(Self {
            _process: Subject::start(&mut command_in(&container, program))?,
            cgroups: [pod, container],
        })
    }

    pub fn limit(&self, size: &str) -> std::io::Result<()> {
        self.cgroups.iter().try_for_each(|cgroup| fs::write(format!("{cgroup}/memory.max"), size))
    }
}

/// Runs a busy container's workload. It holds most of its memory limit, keeps allocating and
/// freeing, and fills the rest with page cache.
pub fn be_busy() -> Result<()> {
    let path = format!("/scratch/data-{}", std::process::id());
    let file = File::options().create_new(true).read(true).write(true).open(path)?;
    file.set_len(64 << 20)?;
    let _held = black_box(vec![1u8; 26 << 20]);
    for round in 0u64.. {
        let mut buffer = vec![1u8; (128 + 64 * (round as usize % 4)) << 10];
        file.read_at(&mut buffer, (round % 200) << 18)?;
        sleep(Duration::from_millis(250));
    }
    Ok(())
}
