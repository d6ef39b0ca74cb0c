//! Attaching a probe by the cheapest kind of hook that the kernel accepts.

use std::{cell::OnceCell, fs, io};

use anyhow::{Context, Result, bail};
use aya::{
    Btf, Ebpf,
    programs::{Program, ProgramError},
};
use rustix::{
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    thread::{CapabilitySet, UnshareFlags},
};

use super::{
    layout::Shape,
    privileges,
    probes::{Hook, Probe, Site},
};
use crate::model::{HookKind, ProbeStatus};

/// Attaches probes. Use it on a thread of its own, which it may move to a new mount namespace.
pub struct Attacher<'a> {
    ebpf: &'a mut Ebpf,
    shape: &'a Shape,
    /// The kind that the user asked for.
    only: Option<HookKind>,
    /// Large, and needed only for fentry.
    btf: OnceCell<Result<Btf, aya::BtfError>>,
}

impl<'a> Attacher<'a> {
    pub fn new(ebpf: &'a mut Ebpf, shape: &'a Shape, only: Option<HookKind>) -> Self {
        Self { ebpf, shape, only, btf: OnceCell::new() }
    }

    pub fn attach(&mut self, probe: &Probe) -> ProbeStatus {
        let failed = |problem| ProbeStatus::failed(probe.name, problem);
        if let Some(member) = self.shape.lacks(probe.needs) {
            return failed(format!(
                "this kernel has no `{member}`, so it is too old or too new for this probe; use one that docs/kernels.md lists"
            ));
        }
        if probe.reads_workloads()
            && !privileges::held().contains(CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_PTRACE)
        {
            return failed(
                "looking into workloads' binaries takes CAP_SYS_ADMIN and CAP_SYS_PTRACE; grant them, or pass `--parser-probes false`".into(),
            );
        }
        // A probe with a single way has no choice to override.
        let only = self.only.filter(|_| probe.ways.len() > 1);
        let (mut problems, mut was_rejected) = (Vec::new(), false);
        for (kind, hooks) in
            probe.ways.iter().filter(|(kind, _)| only.is_none_or(|only| only == *kind))
        {
            let Err(error) = hooks.iter().try_for_each(|hook| self.attach_either(*hook)) else {
                return ProbeStatus::attached(probe.name, *kind);
            };
            tracing::debug!("the {} probe cannot use {} hooks: {error:#}", probe.name, kind.name());
            was_rejected |= is_rejection(&error);
            problems.push(format!("{}: {error}: {}", kind.name(), error.root_cause()));
            for name in hooks.iter().flat_map(|(names, _)| names.split('|')) {
                self.ebpf.program_mut(name).map(unload);
            }
        }
        let advice = match only {
            _ if was_rejected => {
                "the kernel's verifier rejected the program; report this with the output of `--log-level debug`"
            }
            Some(_) => "try `--hooks auto`",
            None => privilege_advice(),
        };
        failed(format!("{}; {advice}", problems.join("; ")))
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
            (Program::KProbe(program), Site::Function(function)) => (
                once(program.load()).and_then(|()| program.attach(function, 0).map(drop)),
                function,
            ),
            (Program::RawTracePoint(program), Site::RawTracepoint(point)) => {
                (once(program.load()).and_then(|()| program.attach(point).map(drop)), point)
            }
            (Program::RawTracePoint(program), Site::OnDemand) => (program.load(), name),
            (Program::UProbe(program), Site::OnDemand) => (program.load(), name),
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

/// A refusal for want of privilege comes before the verifier has anything to say.
fn is_rejection(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ProgramError::LoadError { verifier_log, .. }) if !verifier_log.to_string().is_empty())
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
