//! The part of the exam that runs in the guest. It plays each scenario and writes down what the
//! kernel's own files said, for the usual rules and for the truth.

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

/// As many as two emulated CPUs keep up with.
const AT_ONCE: usize = 12;

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub name: String,
    /// Times are seconds since 1970.
    pub started: f64,
    pub killed: Option<f64>,
    pub readings: Vec<Reading>,
}

/// Of the cgroup with the limit. Sizes are in bytes.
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

pub fn sit(scenarios: Vec<Scenario>, seed: u64) -> Result<()> {
    ensure!(
        fs::read_to_string("/proc/cmdline")?.contains("nodescope.guest"),
        "the exam runs only in a guest"
    );
    let waiting = Mutex::new(scenarios.into_iter().zip(seed << 8..));
    let next = || waiting.lock().ok()?.next();
    let work = || {
        std::iter::from_fn(next)
            .map(|(scenario, seed)| play(&scenario, seed).context(scenario.name))
            .collect::<Result<Vec<_>>>()
    };
    let outcomes = thread::scope(|scope| {
        let workers: Vec<_> = (0..AT_ONCE).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .map(|worker| worker.join().ok().context("a scenario panicked")?)
            .collect::<Result<Vec<_>>>()
    })?;
    Ok(fs::write(
        "/share/outcomes.json",
        serde_json::to_vec(&outcomes.into_iter().flatten().collect::<Vec<_>>())?,
    )?)
}

fn play(scenario: &Scenario, seed: u64) -> Result<Outcome> {
    let limited = PathBuf::from("/sys/fs/cgroup/exam").join(scenario.name);
    let limit = scenario.limit_mib << 20;
    fs::create_dir(&limited)?;
    fs::write(limited.join("memory.max"), limit.to_string())?;
    let started = now();
    let is_over = AtomicBool::new(false);
    let (readings, killed) = thread::scope(|scope| {
        let driver = scope.spawn(|| {
            let driven = drive(scenario, &limited, limit, seed);
            is_over.store(true, Relaxed);
            driven
        });
        let mut readings = Vec::new();
        let mut killed = None;
        while killed.is_none() {
            let was_over = is_over.load(Relaxed);
            if field(&fs::read_to_string(limited.join("memory.events"))?, "oom_kill ") > 0.0 {
                // The last moment at which it was known to be alive, so that no lead is flattered.
                killed = Some(readings.last().map_or(started, |reading: &Reading| reading.time));
            } else if was_over {
                break;
            } else {
                readings.push(read(&limited)?);
                thread::sleep(Duration::from_secs_f64(scenario.step));
            }
        }
        fs::write(limited.join("cgroup.kill"), "1")?;
        let driven = driver.join().ok().context("the driver panicked")?;
        // A kill breaks the pipe to the program. Any other break spoils the scenario.
        if killed.is_none() { driven.map(|()| (readings, killed)) } else { Ok((readings, killed)) }
    })?;
    eprintln!(
        "{:<28} {} after {:.0} s",
        scenario.name,
        if killed.is_some() { "was killed" } else { "survived" },
        now() - started
    );
    Ok(Outcome { name: scenario.name.into(), started, killed, readings })
}

fn drive(scenario: &Scenario, limited: &Path, limit: u64, seed: u64) -> Result<()> {
    let mut cgroup = limited.to_owned();
    let mut sibling = None;
    if scenario.twist == Twist::SharedLimit {
        fs::write(limited.join("cgroup.subtree_control"), "+memory")?;
        ["steady", "growing"].iter().try_for_each(|child| fs::create_dir(limited.join(child)))?;
        sibling
            .insert(Program::Python.start("sibling", &limited.join("steady"), limit)?)
            .demand(limit * 2 / 5)?;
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
    let mut dice = fastrand::Rng::with_seed(seed);
    let mut twist = scenario.twist;
    while began.elapsed().as_secs_f64() < scenario.life {
        let time = began.elapsed().as_secs_f64() / scenario.period;
        if let Twist::Resize(at, factor) = twist
            && time >= at
        {
            fs::write(limited.join("memory.max"), ((limit as f64 * factor) as u64).to_string())?;
            twist = Twist::None;
        }
        program.demand((((scenario.curve)(time) + scenario.noise * dice.f64()) * room) as u64)?;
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

/// The number that follows `start` at the start of a line.
fn field(text: &str, start: &str) -> f64 {
    text.lines()
        .find_map(|line| line.strip_prefix(start)?.split(' ').next()?.parse().ok())
        .unwrap_or(0.0)
}

fn now() -> f64 {
    super::seconds(SystemTime::now())
}
