//! Measures the agent on a node where processes and pods come and go, and on one with many runtimes. This
//! runs in the guest.

use std::{
    fs,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{self, sleep},
    time::Duration,
};

use anyhow::{Result, ensure};

use super::{
    profile,
    scale::{self, Pod},
    subject::{AGENT_PORT, series, until},
};

const SLEEPING: usize = 150;
const SCRAPES: u32 = 4;
/// kubelet waits at least this long before it restarts a container.
const CRASH_LOOP: &str = "/run/busybox sh -c 'while :; do tail /dev/zero; sleep 10; done 2>&-'";
const CRASH_LOOPS: usize = 20;
const NEW_POD_INTERVAL: Duration = Duration::from_secs(1);
/// This many of the new pods run at once.
const NEW_PODS: usize = 30;
/// Each runtime's name in the metrics, its number of processes, and its program. The programs wait for input.
const RUNTIMES: [(&str, usize, &str); 3] = [
    ("go", 60, "/scratch/figures filling"),
    ("node", 30, "/scratch/node /share/figures.js"),
    ("jvm", 10, "java -cp /share Figures"),
];

pub fn measure(with_profile: bool) -> Result<()> {
    let (agent, _sleeping) = scale::node(SLEEPING, 0)?;
    let report = |case: &str| {
        let cpu = scale::cost(&agent, AGENT_PORT, "/metrics", SCRAPES)?.cpu;
        println!("{SLEEPING} sleeping containers, {case}: {cpu:.1} million instructions a second");
        scale::show_memory(&agent)?;
        if with_profile {
            profile::show(&["-a", "-G", "agent", "sleep", "30"], 100_003)?;
        }
        Ok(())
    };
    let mut numbers = SLEEPING..;

    report("and nothing else")?;
    with_new_pods(10_000, || report("and a new pod each second"))?;

    let crash = |number| Pod::numbered(number, CRASH_LOOP);
    let crashing = numbers.by_ref().take(CRASH_LOOPS).map(crash).collect::<Result<Vec<_>>>()?;
    report(&format!("and {CRASH_LOOPS} that are killed every 10 s"))?;
    let kills =
        series("nodescope_oom_kills_total{", "")?.iter().filter(|kills| **kills > 1.0).count();
    ensure!(kills == CRASH_LOOPS, "{kills} containers were in a crash loop");
    crashing.into_iter().try_for_each(Pod::remove)?;

    let _runtimes = start_runtimes(numbers)?;
    report("and 100 with Go, Node.js or Java")
}

/// Replaces the oldest of some pods at each interval, while `measure` runs.
fn with_new_pods(first_number: usize, measure: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_done = AtomicBool::new(false);
    let replace = || {
        let mut pods = Vec::new();
        for number in (first_number..).take_while(|_| !is_done.load(Relaxed)) {
            pods.push(Pod::numbered(number, "/run/busybox sleep 1d")?);
            if pods.len() > NEW_PODS {
                pods.remove(0).remove()?;
            }
            sleep(NEW_POD_INTERVAL);
        }
        pods.into_iter().try_for_each(Pod::remove)
    };
    thread::scope(|scope| {
        let replacer = scope.spawn(replace);
        let measured = measure();
        is_done.store(true, Relaxed);
        replacer.join().expect("replacing pods does not panic").and(measured)
    })
}

/// Starts the programs, and waits until the agent reads all of their heaps.
fn start_runtimes(mut numbers: impl Iterator<Item = usize>) -> Result<Vec<Pod>> {
    // The guest's root is a network file system, whose programs the agent would not read.
    for name in ["figures", "node"] {
        fs::copy(format!("/share/{name}"), name)?;
    }
    ensure!(Command::new("mkfifo").arg("input").status()?.success(), "mkfifo failed");
    let mut pods = Vec::new();
    for (runtime, count, program) in RUNTIMES {
        for number in numbers.by_ref().take(count) {
            let pod = Pod::numbered(number, &format!("{program} <>input"))?;
            pod.limit("512M")?;
            pods.push(pod);
        }
        let label = format!(r#"runtime="{runtime}""#);
        until(runtime, || {
            sleep(Duration::from_secs(5));
            series("nodescope_runtime_heap_live_bytes{", &label)
                .is_ok_and(|heaps| heaps.len() == count)
        })?;
    }
    Ok(pods)
}
