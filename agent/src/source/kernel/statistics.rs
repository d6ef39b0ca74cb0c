//! What the kernel has counted of each program's runs.

use std::{
    fs,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
};

use aya::Ebpf;
use model::ProgramCost;

/// The loaded programs. Any thread can ask for their statistics, so a scrape costs the engine's none.
#[derive(Default)]
pub struct Programs(Vec<(String, OwnedFd)>);

impl Programs {
    /// `second_uprobe` is the copy of the parsers' program that `ebpf` does not hold.
    pub(super) fn of(ebpf: &Ebpf, second_uprobe: Option<BorrowedFd<'_>>) -> Self {
        let loaded =
            ebpf.programs().filter_map(|(name, program)| Some((name, program.fd().ok()?.as_fd())));
        let mut programs: Vec<_> = loaded
            .chain(second_uprobe.map(|descriptor| ("parser_site_multi", descriptor)))
            .filter_map(|(name, descriptor)| {
                Some((name.to_owned(), descriptor.try_clone_to_owned().ok()?))
            })
            .collect();
        programs.sort_by(|(a, _), (b, _)| a.cmp(b));
        Self(programs)
    }

    /// Runs and times are all zero until the kernel is told to keep statistics.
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
