//! Measures the agent on this machine's own kernel. It watches only a cgroup created for the run.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{self, Command},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::{
    calls,
    subject::{AGENT_PORT, Subject, get, until},
};

pub fn measure(agent: &Path) -> Result<()> {
    let name = format!("nodescope-bench-{}", process::id());
    let trees = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"].map(PathBuf::from);
    let cgroup = trees
        .into_iter()
        .find(|tree| tree.join("cgroup.controllers").exists())
        .context("there is no cgroup v2 tree")?
        .join(&name);
    let directory = env::temp_dir().join(&name);
    fs::create_dir(&cgroup).context("the native benchmark needs root")?;
    let outcome = measure_in(agent, &cgroup, &directory);
    let _ = fs::remove_dir(cgroup);
    let _ = fs::remove_dir_all(directory);
    outcome
}

fn measure_in(agent: &Path, cgroup: &Path, directory: &Path) -> Result<()> {
    fs::create_dir(directory)?;
    let run_in_cgroup = |role: &str| -> Result<Vec<f64>> {
        let script = format!("echo 0 > \"$1\"/cgroup.procs && exec \"$0\" bench --role {role}");
        let output = Command::new("sh")
            .args(["-c", &script])
            .arg(env::current_exe()?)
            .arg(cgroup)
            .env("TMPDIR", directory)
            .output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    };
    // Take the minimum of several rounds, because other work on the machine can only add time.
    let fastest_times = || -> Result<Vec<f64>> {
        let mut fastest = vec![f64::MAX; calls::NAMES.len()];
        for _ in 0..5 {
            for (best, time) in fastest.iter_mut().zip(run_in_cgroup("calls")?) {
                *best = time.min(*best);
            }
        }
        Ok(fastest)
    };
    let baseline = fastest_times()?;

    let began = Instant::now();
    let _agent = Subject::agent(
        Command::new(agent),
        directory,
        &format!("--hooks tracepoint --cgroup {}", cgroup.display()),
    )?;
    println!("ready after {:.0?}", began.elapsed());
    println!(
        "{}\n{}",
        calls::heading(&calls::NAMES, "ns", &baseline),
        calls::row("nodescope, tracepoint", &fastest_times()?, &baseline)
    );

    let figures = run_in_cgroup("loads")?;
    let loads = figures[0];
    let rate = figures[1];
    let counted = || -> Option<f64> {
        let metrics = get(AGENT_PORT, "/metrics").ok()?;
        let line = metrics.lines().find(|line| {
            line.starts_with("nodescope_config_loads_total") && line.contains("\"ok\"")
        })?;
        line.rsplit(' ').next()?.parse().ok()
    };
    let waited = Instant::now();
    until("the count", || counted() == Some(loads) || waited.elapsed() > Duration::from_secs(10))?;
    println!(
        "{loads} loads at {rate:.0} a second, of which {} were counted",
        counted().unwrap_or(0.0)
    );
    Ok(())
}

/// Runs the workload `calls` or `loads` in this process, and prints its figures as JSON.
pub fn run_workload(role: &str) -> Result<()> {
    const LOADS: u32 = 1_000_000;
    let figures = if role == "calls" {
        calls::time_all(&env::temp_dir(), 20_000)?.to_vec()
    } else {
        let path = env::temp_dir().join("app.yaml");
        let began = Instant::now();
        fs::write(&path, "level: info")?;
        for _ in 0..LOADS {
            fs::read(&path)?;
        }
        vec![LOADS.into(), f64::from(LOADS) / began.elapsed().as_secs_f64()]
    };
    println!("{}", serde_json::json!(figures));
    Ok(())
}
