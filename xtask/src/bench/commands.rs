//! Times the commands that read a state directory, on this machine.

use std::{path::Path, time::Instant};

use anyhow::Result;
use xshell::{Shell, cmd};

/// The journal's MiB and the number of summaries: a small state, a full one, and ten times that.
const SIZES: [(u32, u32); 3] = [(2, 250), (32, 4096), (320, 40_960)];
const COMMANDS: [&str; 7] = [
    "explain",
    "explain shop/web-7",
    "events",
    "events --type oom.kill --json",
    "events --verify",
    "recommend",
    "recommend --json",
];

pub fn measure(sh: &Shell, agent: &Path) -> Result<()> {
    println!("| Seconds | {} |", COMMANDS.join(" | "));
    for (mib, summaries) in SIZES {
        let directory = sh.create_temp_dir()?;
        let state = directory.path();
        let sizes = [mib, summaries].map(|size| size.to_string());
        cmd!(sh, "cargo run -q -p nodescope-model --example fill_state {state} {sizes...}")
            .quiet()
            .run()?;

        print!("| {mib} MiB, {summaries} summaries |");
        for words in COMMANDS {
            let command = cmd!(sh, "{agent}").args(words.split(' ')).arg("--state-dir").arg(state);
            let command = command.quiet().ignore_stdout();
            let mut times = [0.0; 3];
            for time in &mut times {
                let began = Instant::now();
                command.run()?;
                *time = began.elapsed().as_secs_f64();
            }
            times.sort_by(f64::total_cmp);
            print!(" {:.2} |", times[1]);
        }
        println!();
    }
    Ok(())
}
