//! The agent on this machine's own kernel, watching only a cgroup that is made for it.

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
    let outcome = fs::create_dir(&directory)
        .map_err(Into::into)
        .and_then(|()| within(agent, &cgroup, &directory));
    let _ = (fs::remove_dir(cgroup), fs::remove_dir_all(directory));
    outcome
}

fn within(agent: &Path, cgroup: &Path, directory: &Path) -> Result<()> {
    let play = |role: &str| -> Result<Vec<f64>> {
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
    // The least of a few rounds, since other work on the machine can only add.
    let least = || {
        (0..5).try_fold(vec![f64::MAX; calls::NAMES.len()], |least, _| {
            anyhow::Ok(
                play("calls")?.into_iter().zip(least).map(|(new, least)| new.min(least)).collect(),
            )
        })
    };
    let baseline: Vec<f64> = least()?;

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
        calls::row("nodescope, tracepoint", &least()?, &baseline)
    );

    let made = play("loads")?;
    let counted = || -> Option<f64> {
        let metrics = get(AGENT_PORT, "/metrics").ok()?;
        let line = metrics.lines().find(|line| {
            line.starts_with("nodescope_config_loads_total") && line.contains("\"ok\"")
        })?;
        line.rsplit(' ').next()?.parse().ok()
    };
    let waited = Instant::now();
    until("the count", || {
        counted() == Some(made[0]) || waited.elapsed() > Duration::from_secs(10)
    })?;
    println!(
        "{} loads at {:.0} a second, of which {} were counted",
        made[0],
        made[1],
        counted().unwrap_or(0.0)
    );
    Ok(())
}

pub fn play(role: &str) -> Result<()> {
    const LOADS: u32 = 1_000_000;
    let figures = if role == "calls" {
        calls::time_all(&env::temp_dir(), 20_000)?.to_vec()
    } else {
        let path = env::temp_dir().join("app.yaml");
        let began = Instant::now();
        fs::write(&path, "level: info")?;
        (0..LOADS).try_for_each(|_| fs::read(&path).map(drop))?;
        vec![LOADS.into(), f64::from(LOADS) / began.elapsed().as_secs_f64()]
    };
    println!("{}", serde_json::json!(figures));
    Ok(())
}
