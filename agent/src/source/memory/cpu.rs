//! Reads the CPU controller's files, in both cgroup versions.

use std::path::PathBuf;

use model::CpuSample;
use rustix::fs::CWD;

use super::{files::read_file, keyed::Keyed};
use crate::linux::cpus;

/// A cgroup's directories for the two controllers. On cgroup v1, each may be in its own hierarchy.
pub struct CpuFiles {
    pub cpu: Option<PathBuf>,
    pub cpuset: Option<PathBuf>,
}

impl CpuFiles {
    /// `limits` is an earlier sample whose quota and cpuset are still valid. If it is given, only
    /// `cpu.stat` is read.
    pub fn sample(&self, limits: Option<CpuSample>) -> CpuSample {
        let read = |name: &str| {
            let directory = if name.starts_with("cpuset.") { &self.cpuset } else { &self.cpu };
            read_file(CWD, directory.as_ref()?.join(name)).ok()
        };
        let Some(CpuSample { quota_millicpus, cpuset, .. }) = limits else { return sample(read) };
        let read_stat_only = |name: &str| if name == "cpu.stat" { read(name) } else { None };
        CpuSample { quota_millicpus, cpuset, ..sample(read_stat_only) }
    }
}

fn sample(read: impl Fn(&str) -> Option<String>) -> CpuSample {
    let quota_millicpus = quota_millicpus(&read);
    let stat = read("cpu.stat").unwrap_or_default();
    let stat = Keyed::new(&stat);
    let cpu_list = read("cpuset.cpus.effective").or_else(|| read("cpuset.effective_cpus"));
    CpuSample {
        quota_millicpus,
        cpuset: cpu_list.and_then(|list| cpus::count(&list)),
        periods: stat.get("nr_periods"),
        throttled_periods: stat.get("nr_throttled"),
        throttled_us: stat
            .get("throttled_usec")
            .or_else(|| stat.get("throttled_time").map(|nanoseconds| nanoseconds / 1000)),
    }
}

/// Returns `None` if the cgroup has no quota.
fn quota_millicpus(read: impl Fn(&str) -> Option<String>) -> Option<u64> {
    let text = match read("cpu.max") {
        Some(text) => text,
        None => format!("{} {}", read("cpu.cfs_quota_us")?.trim(), read("cpu.cfs_period_us")?),
    };
    let (quota, period) = text.trim().split_once(' ')?;
    // The absence of a quota is written as `max` or -1, and neither parses.
    let quota: u64 = quota.parse().ok()?;
    let period: u64 = period.parse().ok()?;
    quota.checked_mul(1000)?.checked_div(period)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(files: &[(&str, &str)]) -> CpuSample {
        sample(|name| {
            files.iter().find(|(file, _)| *file == name).map(|(_, text)| format!("{text}\n"))
        })
    }

    #[test]
    fn both_versions_give_the_same_sample() {
        let expected = CpuSample {
            quota_millicpus: Some(500),
            cpuset: Some(5),
            periods: Some(9),
            throttled_periods: Some(4),
            throttled_us: Some(7),
        };
        let v2 = [
            ("cpu.max", "50000 100000"),
            ("cpuset.cpus.effective", "0-3,8"),
            ("cpu.stat", "nr_periods 9\nnr_throttled 4\nthrottled_usec 7"),
        ];
        let v1 = [
            ("cpu.cfs_quota_us", "50000"),
            ("cpu.cfs_period_us", "100000"),
            ("cpuset.effective_cpus", "0-3,8"),
            ("cpu.stat", "nr_periods 9\nnr_throttled 4\nthrottled_time 7000"),
        ];
        assert_eq!([from(&v2), from(&v1)], [expected; 2]);
    }

    #[test]
    fn no_quota_and_an_empty_set_are_absent() {
        assert_eq!(
            from(&[("cpu.max", "max 100000"), ("cpuset.cpus.effective", "")]),
            CpuSample::default()
        );
        assert_eq!(
            from(&[("cpu.cfs_quota_us", "-1"), ("cpu.cfs_period_us", "100000")]),
            CpuSample::default()
        );
    }
}
