//! Attaching a probe by the cheapest kind of hook that the kernel accepts.

use std::{cell::OnceCell, collections::BTreeMap, fs, io};

use anyhow::{Context, Result, bail};
use aya::{
    Btf, Ebpf,
    programs::{KProbe, Program, ProgramError},
};
use model::{HookKind, Probe, ProbeStatus};
use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    thread::{CapabilitySet, UnshareFlags},
};

use super::{
    layout::KernelLayout,
    probe::{Hook, Part, ProbePlan, Site},
};
use crate::linux::privileges;

/// Attaches probes. Use it on a thread of its own, which it may move to a new mount namespace.
pub struct Attacher<'a> {
    ebpf: &'a mut Ebpf,
    layout: &'a KernelLayout,
    /// The kind that the user asked for.
    only: Option<HookKind>,
    /// Large, and needed only for fentry.
    btf: OnceCell<Result<Btf, aya::BtfError>>,
}

impl<'a> Attacher<'a> {
    pub fn new(ebpf: &'a mut Ebpf, layout: &'a KernelLayout, only: Option<HookKind>) -> Self {
        Self { ebpf, layout, only, btf: OnceCell::new() }
    }

    pub fn attach(&mut self, plan: &ProbePlan) -> ProbeStatus {
        let probe = plan.probe;
        let failed = |problem| ProbeStatus::failed(probe, problem);
        if let Some(member) = self.layout.missing_member(plan.needs) {
            return failed(format!(
                "this kernel has no `{member}`, so it is too old or too new for this probe; use one that docs/reference/kernels.md lists"
            ));
        }
        if let Some(obstacle) = plan.obstacle {
            return failed(obstacle.into());
        }
        let mut kinds = Vec::new();
        for part in &plan.parts {
            match self.attach_part(probe, part) {
                Ok(kind) => kinds.push(kind),
                Err(problem) => {
                    self.unload(plan.hooks());
                    return failed(problem);
                }
            }
        }
        let hook = kinds.last().copied();
        let mut other_hooks = BTreeMap::new();
        for (part, kind) in plan.parts.iter().zip(kinds) {
            if part.alternatives.len() > 1 && Some(kind) != hook {
                other_hooks.insert(part.name.into(), kind);
            }
        }
        ProbeStatus { probe, hook, other_hooks, problem: None }
    }

    /// An error says what went wrong with each alternative, and what to do.
    fn attach_part(&mut self, probe: Probe, part: &Part) -> Result<HookKind, String> {
        // A part with a single alternative has no choice to override.
        let only = self.only.filter(|_| part.alternatives.len() > 1);
        let (mut problems, mut rejections) = (Vec::new(), Vec::new());
        for (kind, hooks) in &part.alternatives {
            if only.is_some_and(|only| only != *kind) {
                continue;
            }
            let Err(error) = hooks.iter().try_for_each(|hook| self.attach_either(*hook)) else {
                return Ok(*kind);
            };
            tracing::debug!("the {probe} probe cannot use {} hooks: {error:#}", kind.name());
            rejections.extend(verifier_log(&error));
            problems.push(format!("{}: {error}: {}", kind.name(), error.root_cause()));
            self.unload(hooks);
        }
        if rejections.iter().any(|log| is_lockdown(log)) {
            return Err("kernel lockdown forbids eBPF programs to read the kernel's memory; boot with lockdown=integrity".into());
        }
        let advice = match only {
            _ if !rejections.is_empty() => {
                "the kernel's verifier rejected the program; report this with the output of `--log-level debug`"
            }
            Some(_) => "try `--hooks auto`",
            None => privilege_advice(),
        };
        Err(format!("{}; {advice}", problems.join("; ")))
    }

    fn unload<'h>(&mut self, hooks: impl IntoIterator<Item = &'h Hook>) {
        for name in hooks.into_iter().flat_map(|(names, _)| names.split('|')) {
            if let Some(program) = self.ebpf.program_mut(name) {
                unload(program);
            }
        }
    }

    fn attach_either(&mut self, (names, site): Hook) -> Result<()> {
        let Some((first, second)) = names.split_once('|') else {
            return self.attach_one((names, site));
        };
        self.attach_one((first, site)).or_else(|_| self.attach_one((second, site)))
    }

    fn attach_one(&mut self, (name, site): Hook) -> Result<()> {
        let btf = || {
            self.btf
                .get_or_init(Btf::from_sys_fs)
                .as_ref()
                .ok()
                .context("cannot parse the kernel's BTF")
        };
        let program =
            self.ebpf.program_mut(name).with_context(|| format!("there is no program `{name}`"))?;
        let (attached, target) = match (program, site) {
            (Program::FEntry(program), Site::Function(function)) => {
                (program.load(function, btf()?).and_then(|()| program.attach().map(drop)), function)
            }
            (Program::FExit(program), Site::Function(function)) => {
                (program.load(function, btf()?).and_then(|()| program.attach().map(drop)), function)
            }
            (Program::KProbe(program), Site::Function(function)) => {
                (attach_kprobe(program, function), function)
            }
            (Program::RawTracePoint(program), Site::RawTracepoint(point)) => {
                (once(program.load()).and_then(|()| program.attach(point).map(drop)), point)
            }
            (Program::RawTracePoint(program), Site::OnDemand) => (program.load(), name),
            (Program::UProbe(program), Site::Uprobe) => (program.load(), name),
            (Program::TracePoint(program), Site::Syscall(point)) => {
                ensure_tracefs().context("cannot mount tracefs")?;
                (
                    once(program.load()).and_then(|()| program.attach("syscalls", point).map(drop)),
                    point,
                )
            }
            _ => bail!("the program `{name}` is of the wrong type for its hook"),
        };
        attached.with_context(|| format!("cannot hook {target}"))
    }
}

fn attach_kprobe(program: &mut KProbe, function: &str) -> Result<(), ProgramError> {
    once(program.load())?;
    let Err(error) = program.attach(function, 0) else { return Ok(()) };
    let symbols = fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    match renamed_by_lto(&symbols, function) {
        Some(symbol) => program.attach(symbol, 0).map(drop),
        None => Err(error),
    }
}

/// ThinLTO gives a static function a suffix, as in `__fput.llvm.123`, and leaves its arguments
/// alone. GCC's suffixes, such as `.isra.0`, mean that the arguments have changed.
fn renamed_by_lto<'a>(kallsyms: &'a str, function: &str) -> Option<&'a str> {
    let names = kallsyms.lines().filter_map(|line| line.split(' ').nth(2));
    let mut renamed = names.filter(|name| {
        let suffix = name.strip_prefix(function).and_then(|rest| rest.strip_prefix(".llvm."));
        suffix.is_some_and(|suffix| suffix.bytes().all(|digit| digit.is_ascii_digit()))
    });
    let only = renamed.next()?;
    renamed.next().is_none().then_some(only)
}

/// `None` for a refusal for want of privilege, which comes before the verifier has anything to say.
fn verifier_log(error: &anyhow::Error) -> Option<String> {
    let Some(ProgramError::LoadError { verifier_log, .. }) = error.downcast_ref() else {
        return None;
    };
    Some(verifier_log.to_string()).filter(|log| !log.is_empty())
}

/// Under `lockdown=confidentiality` the verifier acts as if this helper did not exist.
fn is_lockdown(verifier_log: &str) -> bool {
    ["unknown func bpf_probe_read_kernel", "cannot use helper bpf_probe_read_kernel"]
        .iter()
        .any(|complaint| verifier_log.contains(complaint))
}

/// A program that serves several hooks is loaded for the first.
fn once(loaded: Result<(), ProgramError>) -> Result<(), ProgramError> {
    match loaded {
        Err(ProgramError::AlreadyLoaded) => Ok(()),
        other => other,
    }
}

/// Detaches it too. It is no error that it was never loaded.
fn unload(program: &mut Program) {
    let _ = match program {
        Program::FEntry(program) => program.unload(),
        Program::FExit(program) => program.unload(),
        Program::KProbe(program) => program.unload(),
        Program::RawTracePoint(program) => program.unload(),
        Program::TracePoint(program) => program.unload(),
        _ => Ok(()),
    };
}

/// System-call tracepoints are found by ids that only tracefs gives. Where it is not mounted,
/// this mounts it for the calling thread alone.
fn ensure_tracefs() -> io::Result<()> {
    const PLACES: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
    if PLACES.iter().any(|place| fs::exists(format!("{place}/events")).unwrap_or(false)) {
        return Ok(());
    }
    // SAFETY: only unsharing the descriptor table could invalidate anything, and this keeps it.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    Ok(mount("tracefs", PLACES[0], "tracefs", MountFlags::RDONLY, None)?)
}

/// What to do about a refusal by the kernel, going by the capabilities that the agent has.
pub fn privilege_advice() -> &'static str {
    let held = privileges::held();
    if held.contains(CapabilitySet::SYS_ADMIN) {
        "check that no seccomp filter, security module or kernel lockdown forbids eBPF"
    } else if held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON) {
        "kprobes and system-call tracepoints may also need CAP_SYS_ADMIN"
    } else {
        "run nodescope as root, or grant it CAP_BPF and CAP_PERFMON"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_one_function_that_lto_has_renamed_is_taken_for_another() {
        let kallsyms = "\
0000000000000000 T ____fput.llvm.1
0000000000000000 t __pfx___fput.llvm.42
0000000000000000 t __fput.llvm.42
0000000000000000 t __fput.llvm.42.cold
0000000000000000 t d_move.isra.0
0000000000000000 t twice.llvm.1
0000000000000000 t twice.llvm.2
";
        let found = ["__fput", "d_move", "twice"].map(|name| renamed_by_lto(kallsyms, name));
        assert_eq!(found, [Some("__fput.llvm.42"), None, None]);
    }
}
