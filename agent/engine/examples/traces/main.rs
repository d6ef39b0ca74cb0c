//! Scores the forecast on production traces, beside the usual alert rules, and the sizes beside their peers'.
//! `cargo xtask traces` runs this as `traces SEED FILE…`. `docs/measurements.md` defines the scores.

mod rules;
mod score;
mod sizes;
mod trace;

use std::{env, fmt::Write, path::PathBuf};

use anyhow::{Context, Result};

use self::{rules::RULES, score::Score};

/// Each trace is used this many times, with another limit and another leak.
const USES: usize = 3;

fn main() -> Result<()> {
    let mut arguments = env::args_os().skip(1);
    let seed = arguments.next().and_then(|seed| seed.to_str()?.parse().ok());
    let seed = seed.context("usage: traces SEED FILE…")?;
    for path in arguments.map(PathBuf::from) {
        let traces =
            trace::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut random = fastrand::Rng::with_seed(seed);
        let uses = traces.iter().flat_map(|trace| [trace; USES]);
        let cases: Vec<_> = uses.map(|trace| trace.cases(&mut random)).collect();

        println!("\n{}, {} traces:\n", path.display(), traces.len());
        print_sizes(&traces);
        println!("| Rule | Caught | Median lead | False in 100 days |\n|---|---|---|---|");
        for (name, rule) in RULES {
            let mut score = Score::default();
            for (healthy, leaking) in &cases {
                score.add_healthy(healthy, &rule(healthy));
                if let Some(leaking) = leaking {
                    score.add_leaking(leaking, &rule(leaking));
                }
            }
            println!("| {name} | {score} |");
        }
    }
    Ok(())
}

/// Prints nothing for traces that are too short.
fn print_sizes(traces: &[trace::Trace]) {
    let mut table =
        String::from("| Rule | Days over | Slack | Days without a limit |\n|---|---|---|---|\n");
    for (name, rule) in sizes::RULES {
        let mut score = sizes::Score::default();
        for trace in traces {
            score.add(&trace.0, rule);
        }
        if score.is_empty() {
            return;
        }
        let _ = writeln!(table, "| {name} | {score} |");
    }
    println!("{table}");
}
