//! The settings of a running Go program.

use std::{fs::File, io::Read};

use model::{Bytes, CgroupId, observation::GoProcess};
use rustix::{process::Pid, thread::sched_getaffinity};

use crate::linux::{
    binary::{GoBuild, release},
    processes,
};

/// The kernel's own limit is of this order.
const MAX_ENVIRONMENT_BYTES: u64 = 2 << 20;

/// What matters of a build, without its list of modules.
#[derive(Clone)]
pub struct GoTraits {
    version: String,
    has_automaxprocs: bool,
    has_automemlimit: bool,
    follows_quota: Option<bool>,
}

impl From<&GoBuild> for GoTraits {
    fn from(build: &GoBuild) -> Self {
        Self {
            version: build.version.clone(),
            has_automaxprocs: build.dependency("go.uber.org/automaxprocs").is_some(),
            has_automemlimit: build.dependency("github.com/KimMachineGun/automemlimit").is_some(),
            follows_quota: (release(&build.version) >= [1, 25])
                .then(|| follows_quota(build.default_godebug()).unwrap_or(true)),
        }
    }
}

/// Of the environment it keeps two numbers and one switch: GOMEMLIMIT, GOMAXPROCS, and
/// `containermaxprocs` in GODEBUG.
pub fn describe(pid: u32, cgroup: CgroupId, traits: &GoTraits) -> Option<GoProcess> {
    let mut environment = Vec::new();
    File::open(format!("/proc/{pid}/environ"))
        .ok()?
        .take(MAX_ENVIRONMENT_BYTES)
        .read_to_end(&mut environment)
        .ok()?;
    let variable = |name: &[u8]| {
        str::from_utf8(
            environment.split(|byte| *byte == 0).find_map(|entry| entry.strip_prefix(name))?,
        )
        .ok()
    };
    let asked = variable(b"GODEBUG=").and_then(follows_quota);
    Some(GoProcess {
        pid,
        comm: processes::comm(pid)?,
        cgroup,
        version: traits.version.clone(),
        gomemlimit: variable(b"GOMEMLIMIT=").and_then(|limit| limit.parse::<Bytes>().ok()),
        gomaxprocs: variable(b"GOMAXPROCS=")
            .and_then(|count| count.parse().ok())
            .filter(|count| *count > 0),
        cpus: sched_getaffinity(Some(Pid::from_raw(pid as i32)?)).ok()?.count(),
        fits_cpu_itself: traits.has_automaxprocs
            || traits.follows_quota.is_some_and(|default| asked.unwrap_or(default)),
        fits_memory_itself: traits.has_automemlimit,
        has_memory_limit: release(&traits.version) >= [1, 19],
    })
}

fn follows_quota(godebug: &str) -> Option<bool> {
    godebug.rsplit(',').find_map(|setting| Some(setting.strip_prefix("containermaxprocs=")? != "0"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_the_quota_takes_both_a_new_toolchain_and_a_new_go_line() {
        let follows = |version: &str, modules: &str| {
            GoTraits::from(&GoBuild { version: version.into(), modules: modules.into() })
                .follows_quota
        };
        assert_eq!(follows("go1.24.9", ""), None);
        assert_eq!(follows("go1.25rc1", ""), Some(true));
        assert_eq!(
            follows("go1.26.1", "build\tDefaultGODEBUG=a=1,containermaxprocs=0,b=0\n"),
            Some(false)
        );
    }
}
