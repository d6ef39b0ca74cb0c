//! The part of the exam that runs in the guest. It runs each scenario and records the cgroup's
//! files. Those readings are the input of the alert rules, and show whether a kill happened.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    programs::Program,
    scenarios::{Scenario, Twist},
};

/// Two emulated CPUs can keep up with this many scenarios at once.
const PARALLEL_SCENARIOS: usize = 12;

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub name: String,
    /// Times are seconds since 1970.
    pub started: f64,
    pub killed: Option<f64>,
    pub readings: Vec<Reading>,
}

/// One sample of the cgroup that has the limit. Sizes are in bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reading {
    pub time: f64,
    pub limit: f64,
    pub usage: f64,
    pub working_set: f64,
    pub unreclaimable: f64,
    pub some_avg10: f64,
    pub full_avg10: f64,
}

/// Runs the scenarios, and writes their outcomes to `/share/outcomes.json`.
pub fn run_scenarios(scenarios: Vec<Scenario>, seed: u64) -> Result<()> {
    ensure!(
        fs::read_to_string("/proc/cmdline")?.contains("nodescope.guest"),
        "the exam runs only in a guest"
    );

    // Each scenario gets its own seed for its noise.
    let queue = Mutex::new(scenarios.into_iter().zip(seed << 8..));
    let take_next = || queue.lock().ok()?.next();
    let work = || -> Result<Vec<Outcome>> {
        let mut outcomes = Vec::new();
        while let Some((scenario, seed)) = take_next() {
            outcomes.push(run_scenario(&scenario, seed).context(scenario.name)?);
        }
        Ok(outcomes)
    };

    let outcomes = thread::scope(|scope| {
        let workers: Vec<_> = (0..PARALLEL_SCENARIOS).map(|_| scope.spawn(work)).collect();
        let mut outcomes = Vec::new();
        for worker in workers {
            let result = worker.join().ok().context("a scenario panicked")?;
            outcomes.extend(result?);
        }
        anyhow::Ok(outcomes)
    })?;
    fs::write("/share/outcomes.json", serde_json::to_vec(&outcomes)?)?;
    Ok(())
}

/// Runs one scenario. A second thread drives the program while this one takes the readings.
fn run_scenario(scenario: &Scenario, seed: u64) -> Result<Outcome> {
    let limited = PathBuf::from("/sys/fs/cgroup/exam").join(scenario.name);
    let limit = scenario.limit_mib << 20;
    fs::create_dir(&limited)?;
    fs::write(limited.join("memory.max"), limit.to_string())?;
    let started = now();
    let is_over = AtomicBool::new(false);
    let (readings, killed) = thread::scope(|scope| {
        let driver = scope.spawn(|| {
            let result = drive(scenario, &limited, limit, seed);
            is_over.store(true, Relaxed);
            result
        });
        let mut readings = Vec::new();
        let mut killed = None;
        while killed.is_none() {
            let was_over = is_over.load(Relaxed);
            if field(&fs::read_to_string(limited.join("memory.events"))?, "oom_kill ") > 0.0 {
                // Use the last time at which the program was alive, so that no lead is overstated.
                killed = Some(readings.last().map_or(started, |reading: &Reading| reading.time));
            } else if was_over {
                break;
            } else {
                readings.push(read(&limited)?);
                thread::sleep(Duration::from_secs_f64(scenario.step));
            }
        }
        fs::write(limited.join("cgroup.kill"), "1")?;
        let result = driver.join().ok().context("the driver panicked")?;
        // A kill breaks the pipe to the program, so the driver may fail only after a kill.
        if killed.is_none() {
            result?;
        }
        anyhow::Ok((readings, killed))
    })?;
    eprintln!(
        "{:<28} {} after {:.0} s",
        scenario.name,
        if killed.is_some() { "was killed" } else { "survived" },
        now() - started
    );
    Ok(Outcome { name: scenario.name.into(), started, killed, readings })
}

/// Starts the scenario's program, and makes its memory follow the curve until the scenario ends.
fn drive(scenario: &Scenario, limited: &Path, limit: u64, seed: u64) -> Result<()> {
    let mut cgroup = limited.to_owned();
    let mut sibling = None;
    if scenario.twist == Twist::SharedLimit {
        fs::write(limited.join("cgroup.subtree_control"), "+memory")?;
        fs::create_dir(limited.join("steady"))?;
        fs::create_dir(limited.join("growing"))?;
        let mut steady = Program::Python.start("sibling", &limited.join("steady"), limit)?;
        steady.demand(limit * 2 / 5)?;
        // The sibling runs for as long as its input stays open.
        sibling = Some(steady);
        cgroup.push("growing");
    }
    let taken = if sibling.is_some() { limit * 2 / 5 } else { 0 };
    let mut program = scenario.program.start(scenario.name, &cgroup, limit)?;
    if scenario.twist == Twist::FullCache {
        let path = format!("/scratch/{}/data", scenario.name);
        File::create(&path)?.set_len(limit * 2)?;
        Command::new("sh")
            .args([
                "-ec",
                &format!("echo 0 > {}/cgroup.procs; cat {path} > /dev/null", cgroup.display()),
            ])
            .status()?;
    }
    let room = (limit - taken) as f64 - read(&cgroup)?.unreclaimable;

    let began = Instant::now();
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut twist = scenario.twist;
    while began.elapsed().as_secs_f64() < scenario.life {
        let time = began.elapsed().as_secs_f64() / scenario.period;
        if let Twist::Resize { at, factor } = twist
            && time >= at
        {
            fs::write(limited.join("memory.max"), ((limit as f64 * factor) as u64).to_string())?;
            twist = Twist::None;
        }
        let fraction = (scenario.curve)(time) + scenario.noise * rng.f64();
        program.demand((fraction * room) as u64)?;
        thread::sleep(Duration::from_secs_f64(scenario.step));
    }
    ensure!(program.child.try_wait()?.is_none(), "the program ended by itself");
    Ok(program.child.kill()?)
}

fn read(cgroup: &Path) -> Result<Reading> {
    let file = |name: &str| fs::read_to_string(cgroup.join(name));
    let stat = file("memory.stat")?;
    let pressure = file("memory.pressure")?;
    let usage = field(&file("memory.current")?, "");
    let kinds = ["anon ", "shmem ", "sock ", "kernel "].map(|kind| field(&stat, kind));
    Ok(Reading {
        time: now(),
        limit: field(&file("memory.max")?, ""),
        usage,
        working_set: usage - field(&stat, "inactive_file "),
        unreclaimable: kinds.iter().sum::<f64>() - field(&stat, "slab_reclaimable "),
        some_avg10: field(&pressure, "some avg10="),
        full_avg10: field(&pressure, "full avg10="),
    })
}

/// Parses the number that follows `start` at the start of a line. Returns zero if there is none.
fn field(text: &str, start: &str) -> f64 {
    text.lines()
        .find_map(|line| line.strip_prefix(start)?.split(' ').next()?.parse().ok())
        .unwrap_or(0.0)
}

fn now() -> f64 {
    super::seconds(SystemTime::now())
}
