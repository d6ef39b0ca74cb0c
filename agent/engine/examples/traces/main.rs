//! Scores the forecast on production traces, beside the usual alert rules. `cargo xtask exam traces`
//! runs this as `traces SEED FILE…`, and `docs/operate/forecast.md` defines the scores.

mod rules;
mod score;
mod trace;

use std::{env, path::PathBuf};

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
