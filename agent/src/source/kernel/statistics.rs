//! What the kernel has counted of each program's runs.

use std::{fs, os::fd::RawFd};

use crate::model::ProgramCost;

pub struct Statistics {
    /// All zeros until the kernel is told to keep statistics.
    pub cost: ProgramCost,
    /// A kernel that preempts a program does not run it again on that CPU until it has finished.
    pub skipped: u64,
}

pub fn of(program: &str, descriptor: RawFd) -> Option<Statistics> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{descriptor}")).ok()?;
    let field =
        |name| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    let (runs, seconds) = (field("run_cnt:")?, field("run_time_ns:")? as f64 / 1e9);
    Some(Statistics {
        cost: ProgramCost { program: program.into(), runs, seconds },
        // Before Linux 5.12 no run is skipped.
        skipped: field("recursion_misses:").unwrap_or(0),
    })
}
