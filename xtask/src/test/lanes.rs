//! Runs several guests at once.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use anyhow::{Result, anyhow, ensure};
use xshell::Shell;

/// Does `work` for each job, in order, with one lane for each CPU.
///
/// A guest has two CPUs but spends much of its time waiting, so one real CPU is enough for it. A
/// failure does not stop the other jobs, and the error names every job that failed.
pub fn in_lanes<T: Sync>(jobs: &[T], work: impl Fn(&Shell, &T) -> Result<()> + Sync) -> Result<()> {
    let next = AtomicUsize::new(0);
    let lane = || -> Result<Vec<String>> {
        let sh = Shell::new()?;
        let mut failures = Vec::new();
        while let Some(job) = jobs.get(next.fetch_add(1, Ordering::Relaxed)) {
            if let Err(error) = work(&sh, job) {
                failures.push(format!("{error:#}"));
            }
        }
        Ok(failures)
    };

    let count = thread::available_parallelism()?.get().min(jobs.len());
    let mut failures = Vec::new();
    thread::scope(|scope| -> Result<()> {
        let lanes: Vec<_> = (0..count).map(|_| scope.spawn(lane)).collect();
        for lane in lanes {
            failures.extend(lane.join().map_err(|_| anyhow!("a lane's thread panicked"))??);
        }
        Ok(())
    })?;
    ensure!(failures.is_empty(), "these jobs failed:\n  {}", failures.join("\n  "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_runs_and_every_failure_is_named() {
        let done = AtomicUsize::new(0);
        let result = in_lanes(&[1, 2, 3, 4, 5], |_, job| {
            done.fetch_add(1, Ordering::Relaxed);
            ensure!(job % 2 == 1, "job {job}");
            Ok(())
        });
        let message = result.unwrap_err().to_string();
        assert!(message.contains("job 2") && message.contains("job 4"), "{message}");
        assert_eq!(done.into_inner(), 5);
    }
}
