//! Reads the kernel's statistics on each program's runs.

use std::{
    fs,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use aya::Ebpf;
use model::ProgramCost;

use super::uprobes::Uprobes;

/// The loaded programs. Any thread can read their statistics, so a metrics scrape takes no time on
/// the engine's thread.
#[derive(Default)]
pub struct Programs(Vec<(String, OwnedFd)>);

impl Programs {
    pub(super) fn of<'a>(ebpf: &Ebpf, uprobes: impl Iterator<Item = &'a Uprobes>) -> Self {
        let mut programs = Vec::new();
        let mut add = |name: String, descriptor: BorrowedFd<'_>| {
            if let Ok(descriptor) = descriptor.try_clone_to_owned() {
                programs.push((name, descriptor));
            }
        };
        for (name, program) in ebpf.programs() {
            if let Ok(descriptor) = program.fd() {
                add(name.into(), descriptor.as_fd());
            }
        }
        for (name, descriptor) in uprobes.filter_map(Uprobes::multi_program) {
            add(name, descriptor);
        }
        programs.sort_by(|(a, _), (b, _)| a.cmp(b));
        Self(programs)
    }

    /// Returns each program's cost. Runs and times are zero until the kernel's BPF statistics are
    /// enabled.
    pub fn costs(&self) -> Vec<ProgramCost> {
        self.0.iter().filter_map(|(name, descriptor)| cost(name, descriptor)).collect()
    }
}

fn cost(program: &str, descriptor: &OwnedFd) -> Option<ProgramCost> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", descriptor.as_raw_fd())).ok()?;
    let field =
        |name| info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    Some(ProgramCost {
        program: program.into(),
        runs: field("run_cnt:")?,
        seconds: field("run_time_ns:")? as f64 / 1e9,
        // Before Linux 5.12 no run is skipped.
        skipped_runs: field("recursion_misses:").unwrap_or(0),
    })
}
