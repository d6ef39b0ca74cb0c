//! Measures the agent's own CPU and memory use on a full node. This runs in the guest.

use std::{
    fs::{self, File},
    hint::black_box,
    os::unix::fs::{FileExt, symlink},
    path::Path,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};

use super::subject::{AGENT_PORT, Subject, field, get, until};

pub const ROOT: &str = "/sys/fs/cgroup/pods";
pub const AGENT: &str = "/sys/fs/cgroup/agent";
/// The number of containers that allocate and read. The others sleep.
const BUSY_CONTAINERS: usize = 10;
const SCRAPE_INTERVAL: Duration = Duration::from_secs(15);
/// This many scrapes span the agent's longest interval, so that all periodic work is measured.
const SCRAPES: u32 = 20;

pub fn measure(containers: usize, with_profile: bool) -> Result<()> {
    let (agent, _pods) = node(containers, BUSY_CONTAINERS)?;
    let Cost { cpu, .. } = cost(&agent, AGENT_PORT, "/metrics", SCRAPES)?;
    println!("{containers} containers: {cpu:.1} million instructions a second");
    show_memory(&agent)?;
    show_scrape(&agent)?;
    show_top()?;
    if with_profile {
        super::profile::show(&["-p", &agent.0.id().to_string(), "sleep", "60"], 100_003)?;
        profile_scrapes(&agent)?;
    }

    drop(agent);
    let lean = start_agent("--metrics lean")?;
    sleep(SCRAPE_INTERVAL);
    show_scrape(&lean)
}

pub fn measure_memory(containers: usize) -> Result<()> {
    let (agent, _pods) = node(containers, BUSY_CONTAINERS)?;
    cost(&agent, AGENT_PORT, "/metrics", 4)?;
    show_memory(&agent)
}

/// Starts the containers and the agent. Returns the agent and the pods.
pub fn node(containers: usize, busy: usize) -> Result<(Subject, Vec<Pod>)> {
    create_cgroup(ROOT, true)?;
    let start = |number| {
        let program =
            if number < busy { "xtask bench --role busy" } else { "/run/busybox sleep 1d" };
        Pod::numbered(number, program)
    };
    let pods = (0..containers).map(start).collect::<Result<_>>()?;
    create_cgroup(AGENT, false)?;
    Ok((start_agent("")?, pods))
}

fn start_agent(flags: &str) -> Result<Subject> {
    let flags = format!("--parse-json --kube-api --otlp-endpoint 127.0.0.1 {flags}");
    Subject::agent(command_in(AGENT, "nodescope"), Path::new("state"), &flags)
}

/// Prints the median cost of a scrape, which leaves out the periodic work that falls into a few of them.
pub fn show_scrape(agent: &Subject) -> Result<()> {
    let mut costs = [0.0; 9];
    let mut series = 0;
    for cost in &mut costs {
        sleep(Duration::from_secs(1));
        let before = agent.cpu();
        series = scrape(AGENT_PORT, "/metrics")?;
        *cost = (agent.cpu() - before) / 1e6;
    }
    costs.sort_by(f64::total_cmp);
    println!("A scrape of {series} series takes {:.1} million instructions.", costs[4]);
    Ok(())
}

pub fn profile_scrapes(agent: &Subject) -> Result<()> {
    let scrapes =
        format!("for i in $(seq 30); do wget -O- 127.0.0.1:{AGENT_PORT}/metrics; done 2>&1");
    let pid = agent.0.id().to_string();
    super::profile::show(&["-p", &pid, "/run/busybox", "sh", "-c", &scrapes], 50_021)
}

/// The guest has one CPU, so the time includes the agent's answer.
fn show_top() -> Result<()> {
    let began = Instant::now();
    let top = Command::new("nodescope")
        .arg("top")
        .arg(format!("--agent=127.0.0.1:{AGENT_PORT}"))
        .output()?;
    ensure!(top.status.success(), "top failed");
    println!("`top` takes {:.0} million instructions.", began.elapsed().as_secs_f64() * 1e3);
    Ok(())
}

/// Returns the number of series.
fn scrape(port: u16, path: &str) -> Result<usize> {
    Ok(get(port, path)?.lines().filter(|line| !line.starts_with('#')).count())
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
        scrape(port, path)
    };
    scrape()?;
    scrape()?;

    // This makes the peak that of the measurement, and not that of the start-up.
    fs::write(format!("/proc/{}/clear_refs", subject.0.id()), "5")?;
    let before = subject.cpu();
    let began = Instant::now();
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
    sandbox: String,
    process: Subject,
}

impl Pod {
    /// Creates a pod that no API server knows.
    pub fn numbered(number: usize, program: &str) -> Result<Self> {
        Self::start(number, &format!("00000000-0000-4000-8000-{number:012x}"), program)
    }

    /// Creates a pod as kubelet does, with cgroups for the pod, its sandbox and its container.
    pub fn start(number: usize, uid: &str, program: &str) -> Result<Self> {
        let (id, name) = (format!("{number:064x}"), pod_name(number));
        let pod = format!("{ROOT}/pod{uid}");
        let container = format!("{pod}/{id}");
        create_cgroup(&pod, true)?;
        let sandbox = format!("{pod}/{number:f>64}");
        create_cgroup(&sandbox, false)?;
        create_cgroup(&container, false)?;
        for cgroup in [&pod, &container] {
            fs::write(format!("{cgroup}/memory.max"), "32M")?;
            fs::write(format!("{cgroup}/cpu.max"), "50000 100000")?;
        }
        fs::create_dir_all(format!("/var/log/pods/production_{name}_{uid}"))?;
        fs::create_dir_all("/var/log/containers")?;
        symlink("/", format!("/var/log/containers/{name}_production_app-{id}.log"))?;
        Ok(Self {
            process: Subject::start(&mut command_in(&container, program))?,
            cgroups: [pod, container],
            sandbox,
        })
    }

    pub fn remove(self) -> Result<()> {
        let Self { cgroups: [pod, container], sandbox, process } = self;
        fs::write(format!("{pod}/cgroup.kill"), "1")?;
        drop(process);
        until("an empty cgroup", || fs::remove_dir(&container).is_ok())?;
        Ok([sandbox, pod].iter().try_for_each(fs::remove_dir)?)
    }

    /// Whether the usage is within a tenth of the limit.
    pub fn has_reached_limit(&self) -> bool {
        let [usage, limit] = ["current", "max"].map(|name| {
            let text = fs::read_to_string(format!("{}/memory.{name}", self.cgroups[1])).ok()?;
            text.trim().parse::<u64>().ok()
        });
        usage.zip(limit).is_some_and(|(usage, limit)| usage > limit / 10 * 9)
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
