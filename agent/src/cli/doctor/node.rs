//! The checks on the kernel, and on what it lets the agent do.

use std::{fs, fs::File};

use anyhow::Result;
use model::{HookKind, Probe, ProbeStatus};

use super::{
    Check,
    Verdict::{Fail, Ok as Good, Skip, Warn},
};
use crate::{
    linux::{cgroup::Mounts, privileges, privileges::CapabilitySet},
    source::{Coverage, Scope, bpf, bpf::BTF_PATH, list},
};

pub fn kernel() -> Check {
    let system = rustix::system::uname();
    let (release, machine) =
        (system.release().to_string_lossy(), system.machine().to_string_lossy());
    let mut numbers = release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    let found = format!("Linux {release} on {machine}");
    // Distributions backport, so the hooks have the last word.
    if numbers.next().zip(numbers.next()).is_some_and(|version| version < (5, 10)) {
        return Warn
            .on("kernel", found + ", older than any that is tested")
            .fix("use Linux 5.10 or later");
    }
    Good.on("kernel", found)
}

pub fn btf() -> Check {
    match File::open(BTF_PATH) {
        Ok(_) => Good.on("btf", BTF_PATH),
        Err(error) => Fail
            .on("btf", format!("{BTF_PATH}: {error}, so no probe can load"))
            .fix("use a kernel built with CONFIG_DEBUG_INFO_BTF; in a container, mount /sys"),
    }
}

pub fn cgroups(mounts: &Result<Mounts>) -> Check {
    const NAME: &str = "cgroups";
    let has_memory = |tree: &std::path::Path| {
        fs::read_to_string(tree.join("cgroup.controllers"))
            .is_ok_and(|list| list.contains("memory"))
    };
    match mounts {
        Err(error) => Check::of_problem(Fail, NAME, &error.to_string()),
        Ok(Mounts { memory_v1: Some(_), .. }) => Warn
            .on(NAME, "memory is on cgroup v1, which hides the kernel's share of it and, unless there is a v2 twin, pressure")
            .fix("boot with systemd.unified_cgroup_hierarchy=1"),
        Ok(Mounts { unified: Some(tree), .. }) if has_memory(tree) => {
            Good.on(NAME, format!("v2 at {}", tree.display()))
        }
        Ok(_) => Fail
            .on(NAME, "there is no memory controller, so no workload has figures")
            .fix("boot with cgroup_enable=memory; in a container, mount the host's /sys/fs/cgroup"),
    }
}

pub fn psi() -> Check {
    match fs::read("/proc/pressure/memory") {
        Ok(_) => Good.on("psi", "the kernel measures memory pressure"),
        Err(_) => {
            Warn.on("psi", "unavailable, so the pressure metrics are absent").fix("boot with psi=1")
        }
    }
}

fn can_load() -> bool {
    let held = privileges::held();
    held.contains(CapabilitySet::SYS_ADMIN)
        || held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
}

pub fn capabilities(sources: &list::Options) -> Check {
    const NAME: &str = "capabilities";
    if !can_load() {
        return Fail
            .on(NAME, "without CAP_BPF and CAP_PERFMON there are only the cgroups' figures")
            .fix("use sudo, or grant those");
    }
    // The agent works without these two if it has CAP_SYS_ADMIN.
    let wanted = sources.capabilities() - CapabilitySet::BPF - CapabilitySet::PERFMON;
    let missing: Vec<_> =
        (wanted - privileges::held()).iter_names().map(|(name, _)| format!("CAP_{name}")).collect();
    if missing.is_empty() {
        return Good.on(NAME, "all that are needed");
    }
    Warn.on(NAME, "parses, inotify counts and the keys of an update need a look into workloads")
        .fix(format!("grant {}", missing.join(", ")))
}

pub fn hooks(sources: &list::Options, only: Option<HookKind>, mounts: Mounts) -> Vec<Check> {
    if !can_load() {
        return vec![Skip.on("hooks", "they cannot be tried without those capabilities")];
    }
    match bpf::survey(sources.plan(&Coverage { scope: Scope::Node, mounts }), only) {
        Ok(statuses) => statuses.iter().map(hook).collect(),
        Err(error) => vec![Check::of_problem(Fail, "hooks", &format!("{error:#}"))],
    }
}

fn hook(ProbeStatus { probe, hook, other_hooks, problem }: &ProbeStatus) -> Check {
    let name = format!("hooks.{probe}");
    let Some(kind) = hook else {
        let is_vital = matches!(probe, Probe::Config | Probe::Oom);
        let verdict = if is_vital { Fail } else { Warn };
        return Check::of_problem(verdict, &name, problem.as_deref().unwrap_or_default());
    };
    let others = other_hooks.iter().map(|(part, kind)| format!(", {} for {part}", kind.name()));
    let detail = kind.name().to_owned() + &others.collect::<String>();
    let has_tracepoints =
        other_hooks.values().chain([kind]).any(|kind| *kind == HookKind::Tracepoint);
    if *probe == Probe::Config && has_tracepoints {
        return Warn
            .on(&name, detail + ", which slows every system call")
            .fix("use `--hooks auto` on a kernel that allows fentry or kprobes");
    }
    Good.on(&name, detail)
}
