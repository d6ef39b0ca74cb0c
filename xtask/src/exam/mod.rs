//! `cargo xtask exam` scores the OOM forecast against common alert rules.
//!
//! For each seed, a guest runs the [`scenarios`]: real programs under real memory limits. The agent
//! watches them while [`runner`] records the cgroup files. Afterwards, [`score`] compares the
//! agent's warnings with those that the [`rules`] would have given.

pub mod diagnosis;
mod leaks;
mod programs;
mod rules;
mod runner;
mod scenarios;
mod score;

use std::{
    path::{Path, PathBuf, absolute},
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use self::{
    runner::Outcome,
    score::{Score, Verdict},
};
use crate::{cargo, guest::Guest, root, step};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    other: Option<OtherExam>,
    /// Each seed is one run, with its own rates, limits and noise. Seeds below 300 were used for
    /// tuning
    #[arg(default_values_t = [311, 312, 313])]
    seeds: Vec<u64>,
    /// Run the three-hour leak and the daily cycle instead, in a guest that skips idle time, and restart
    /// the agent 40 minutes before the kill
    #[arg(long)]
    long: bool,
    /// Score the recordings of the last runs with the current engine, without a guest
    #[arg(long)]
    replay: bool,
    #[arg(long, hide = true)]
    in_guest: bool,
}

#[derive(clap::Subcommand)]
enum OtherExam {
    /// Score the verdicts on the causes of deaths instead
    Diagnosis(diagnosis::Args),
    /// Score the naming of the code that leaks instead
    Leaks(leaks::Args),
    /// Score the forecast on production traces instead
    Traces {
        /// CSV files with the columns trace, second and level, compressed if their names end in .gz
        #[arg(required = true)]
        files: Vec<PathBuf>,
        /// Draws the limits and the leaks. Seeds below 300 were used for tuning
        #[arg(long, default_value_t = 301)]
        seed: u64,
    },
}

pub fn run(sh: &Shell, args: Args) -> Result<()> {
    let Args { other, mut seeds, long, replay, in_guest } = args;
    match other {
        Some(OtherExam::Diagnosis(args)) => return diagnosis::run(sh, args),
        Some(OtherExam::Leaks(args)) => return leaks::run(sh, args),
        Some(OtherExam::Traces { files, seed }) => return score_traces(sh, &files, seed),
        None => {}
    }
    if in_guest {
        let seed = seeds[0];
        let scenarios = if long { scenarios::long() } else { scenarios::all(seed) };
        return runner::run_scenarios(scenarios, seed);
    }
    if long {
        seeds.truncate(1);
    }

    let agent = cargo::build(sh, &[])?.get("nodescope")?;
    let mut outcomes = Vec::new();
    let mut verdicts = Vec::new();
    for &seed in &seeds {
        let name = if long { format!("exam-long-{seed}") } else { format!("exam-{seed}") };
        let share = root().join("target/guest").join(&name);
        let events = if replay {
            cmd!(sh, "{agent} replay {share}/recording --events -").read()?
        } else {
            step(&name, || run_in_guest(sh, &Guest::share(sh, &name)?, &agent, seed, long))?;
            sh.read_file(share.join("events"))?
        };
        let events: Vec<Value> =
            events.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;

        let json = sh.read_file(share.join("outcomes.json"))?;
        for outcome in serde_json::from_str::<Vec<Outcome>>(&json)? {
            let verdict = Verdict::of_agent(&events, &outcome)?;
            println!("{seed:>4} {:<28} {}", outcome.name, describe(&outcome, &verdict));
            outcomes.push(outcome);
            verdicts.push(verdict);
        }
    }

    if long {
        let state = root().join(format!("target/guest/exam-long-{}/state", seeds[0]));
        cmd!(sh, "{agent} explain --state-dir {state}").run()?;
        check_long_scenarios(&outcomes, &verdicts)
    } else {
        check_scores(&outcomes, &verdicts)
    }
}

fn score_traces(sh: &Shell, files: &[PathBuf], seed: u64) -> Result<()> {
    let files = files.iter().map(absolute).collect::<Result<Vec<_>, _>>()?;
    let seed = seed.to_string();
    let example = cmd!(sh, "cargo run --quiet --locked -p nodescope-engine --example traces");
    Ok(example.arg(seed).args(files).run()?)
}

fn run_in_guest(sh: &Shell, share: &Path, agent: &Path, seed: u64, long: bool) -> Result<()> {
    programs::install(sh, share)?;
    // Copy the binaries, so that a build cannot change them while the guest runs.
    sh.copy_file(agent, share.join("nodescope"))?;
    sh.copy_file("/proc/self/exe", share.join("xtask"))?;

    // Run each program once outside the limits. Otherwise its page cache would be charged to the
    // first scenario that starts it.
    let warm_up = if long {
        ""
    } else {
        "/share/node /share/hold.js; /share/java -cp /share Hold; /share/redis-server --version"
    };
    // The three-hour leak ends after about 185 minutes.
    let restart = if long { "sleep 8700; kill $agent; wait $agent; start" } else { "" };
    let script = format!(
        "cp /share/nodescope /share/xtask .
         ({warm_up}\n /share/python3 -IS /share/hold.py) </dev/null >/dev/null
         mkdir /sys/fs/cgroup/exam; echo +memory > /sys/fs/cgroup/exam/cgroup.subtree_control
         start() {{
             ./nodescope run --cgroup /exam --exclude '*' --state-dir state --events events --record recording >/dev/null &
             agent=$!
             until /run/busybox wget -qO- http://127.0.0.1:9464/readyz 2>/dev/null; do kill -0 $agent; sleep 1; done
         }}
         start
         ./xtask exam --in-guest {} {seed} & scenarios=$!
         {restart}
         wait $scenarios; kill $agent; wait $agent; cp -r events recording state /share",
        if long { "--long" } else { "" },
    );
    let guest = Guest { memory: 4096, count_instructions: long, ..Guest::default() };
    guest.run(sh, share, &script, Duration::from_hours(1))
}

fn describe(outcome: &Outcome, verdict: &Verdict) -> String {
    let peak = outcome
        .readings
        .iter()
        .map(|reading| 100.0 * reading.unreclaimable / reading.limit)
        .fold(0.0, f64::max);
    let Some(killed) = outcome.killed else {
        return format!(
            "survived, peaking at {peak:.0}%{}",
            if verdict.has_warned { ": FALSE ALARM" } else { "" }
        );
    };

    let warned = match (verdict.lead, verdict.forecast) {
        (Some(lead), Some(forecast)) => {
            format!(", warned {lead:.0} s ahead with a forecast of {forecast:.0} s")
        }
        _ => String::new(),
    };
    let mark = if verdict.caught().is_none() { ": MISSED" } else { "" };
    format!("killed after {:.0} s{warned}{mark}", killed - outcome.started)
}

/// Prints the table of scores, and fails unless the agent reaches its targets.
fn check_scores(outcomes: &[Outcome], verdicts: &[Verdict]) -> Result<()> {
    let kills = outcomes.iter().filter(|outcome| outcome.killed.is_some()).count();
    println!(
        "\n| Rule | Caught of {kills} | False of {} | F1 | Median lead |\n|---|---|---|---|---|",
        outcomes.len() - kills
    );
    let row = |name: &str, verdicts: &[Verdict]| {
        let score = Score::of(outcomes.iter().zip(verdicts));
        println!(
            "| {name} | {} | {} | {:.2} | {:.0} s |",
            score.caught, score.false_alarms, score.f1, score.lead
        );
        score
    };
    let of_rule = |rule: &rules::Rule| {
        row(
            rule.name,
            &outcomes.iter().map(|outcome| Verdict::of_rule(rule, outcome)).collect::<Vec<_>>(),
        )
    };
    let best_usual = rules::USUAL.iter().map(|rule| of_rule(rule).f1).fold(0.0, f64::max);
    of_rule(&rules::FLOOR_TREND);
    let own = row("**nodescope**", verdicts);
    println!(
        "\nOn leaks of one to two minutes, its median lead is {:.0} s.",
        own.lead_on_short_leaks
    );
    let is_later = |(outcome, _): &(&Outcome, _)| scenarios::LATER_KINDS.contains(&&*outcome.name);
    let later = Score::of(outcomes.iter().zip(verdicts).filter(is_later));
    println!(
        "On the six later kinds, it caught {} and raised {} false alarms: F1 {:.2}.",
        later.caught, later.false_alarms, later.f1
    );
    ensure!(later.f1 >= 0.9, "their F1 must be at least 0.90");
    ensure!(
        own.f1 >= 0.9 && own.f1 >= best_usual + 0.15,
        "F1 must be at least 0.90, and 0.15 above every usual rule"
    );
    ensure!(own.lead_on_short_leaks >= 15.0, "that lead must be at least 15 s");
    Ok(())
}

fn check_long_scenarios(outcomes: &[Outcome], verdicts: &[Verdict]) -> Result<()> {
    for (Outcome { name, started, killed, .. }, verdict) in outcomes.iter().zip(verdicts) {
        if name.starts_with("leak") {
            let is_good = match (verdict.lead, verdict.forecast) {
                (Some(lead), Some(forecast)) => {
                    lead >= 1800.0 && (forecast / lead - 1.0).abs() <= 0.25
                }
                _ => false,
            };
            ensure!(is_good, "{name} must be warned of 30 minutes ahead, to within 25%");
            ensure!(
                verdict.charted >= 0.95 * (killed.unwrap_or(0.0) - started),
                "{name} must be charted whole"
            );
        } else {
            ensure!(killed.is_none() && !verdict.has_warned, "{name} must raise nothing");
        }
    }
    Ok(())
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}
