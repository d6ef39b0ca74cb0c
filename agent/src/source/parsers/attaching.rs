//! Attaches probes to the functions that were found in one file.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use model::{Holder, Loss};

use super::{
    Shared,
    attachments::{AttachmentId, HitCounter, Scope},
    detacher::Detachment,
    lease::Lease,
    search::{FoundFunction, FoundParsers},
    sites,
    table::Role,
};
use crate::{
    linux::{clock, processes},
    source::{
        bpf::Uprobe,
        process::{Binary, CodeFile, Outcome, Process, mapping},
    },
    worker::{FactTask, lock},
};

/// A binary with parsers in it, which a process has mapped or is about to.
pub struct Target<'a> {
    pub binary: &'a Binary<'a>,
    pub parsers: &'a FoundParsers,
    /// Whether the process uses Ruby's libyaml binding, and so needs a probe on each YAML event.
    pub for_ruby: bool,
    /// `None` for a command that has not started yet.
    pub process: Option<&'a Process<'a>>,
}

/// An entry in the table of attachments, to which probes are being added.
struct Opened {
    id: AttachmentId,
    /// Holding the scope holds its lease, so a writer also waits for probes that are being attached.
    scope: Scope,
}

/// Attaches to those of the binary's functions that have no probes yet.
pub fn attach_missing(shared: &Shared, target: &Target, task: &dyn FactTask) -> Outcome {
    let (existing, missing) = find_missing(shared, target);
    if missing.is_empty() {
        return Outcome::Done;
    }

    let file = match &existing {
        Some(Opened { scope: Scope::AllProcesses(lease), .. }) => Some(lease.file.clone()),
        _ => target.binary.open_file(),
    };
    let Some(file) = file else { return Outcome::Done };

    let opened = match existing {
        Some(existing) => existing,
        None => match open(shared, target, &file) {
            Ok(opened) => opened,
            Err(outcome) => return outcome,
        },
    };
    attach(shared, target, &opened, &file, &missing, task);
    Outcome::Done
}

/// Returns the attachment that already covers the target, if any, and the functions that it lacks.
fn find_missing<'a>(
    shared: &Shared,
    target: &Target<'a>,
) -> (Option<Opened>, Vec<&'a FoundFunction>) {
    let is_wanted = |found: &&FoundFunction| {
        let row = &shared.options.functions[found.function.name];
        row.role != Role::YamlEvent || target.for_ruby
    };
    let wanted = target.parsers.functions.iter().filter(is_wanted);

    let attachments = lock(&shared.attachments);
    let pid = target.process.map(|process| process.pid);
    if let Some(id) = attachments.covering(pid, target.binary.id)
        && let Some(existing) = attachments.get(id)
    {
        let missing = wanted.filter(|found| !existing.has(found.function.name)).collect();
        return (Some(Opened { id, scope: existing.scope.clone() }), missing);
    }
    (None, wanted.collect())
}

/// Adds an attachment for the target. The error says whether to try again later.
fn open(shared: &Shared, target: &Target, file: &CodeFile) -> Result<Opened, Outcome> {
    let binary = target.binary;
    let scope = choose_scope(shared, target, file)?;
    let holder = target.process.map_or(Holder::NODE, |process| process.cgroup.into());
    let id = lock(&shared.attachments).open(holder, binary.id, &binary.name, scope.clone());
    let Some(id) = id else { return Err(Outcome::Done) };

    // The kernel reports an exec from now on, but the process may have exec'd already.
    if let Scope::Process(pid, _) = scope
        && mapping::of(pid).iter().all(|mapping| mapping.inode != binary.inode)
    {
        lock(&shared.attachments).remove(id, false);
        return Err(Outcome::Done);
    }
    Ok(Opened { id, scope })
}

/// Chooses all processes if the file is installed and can be leased, and otherwise one process.
fn choose_scope(shared: &Shared, target: &Target, file: &CodeFile) -> Result<Scope, Outcome> {
    if file.is_installed {
        match Lease::take(file) {
            Ok(lease) => return Ok(Scope::AllProcesses(Arc::new(lease))),
            Err(error) => tracing::debug!("cannot lease {:?}: {error}", target.binary.name),
        }
    }

    let Some(&Process { pid, pidfd: Some(pidfd), is_young, .. }) = target.process else {
        return Err(Outcome::Done);
    };
    // Without this wait, deleted files could pile up faster than their probes are detached.
    if is_young || lock(&shared.attachments).is_detaching() {
        return Err(Outcome::Later);
    }
    Ok(Scope::Process(pid, pidfd.clone()))
}

/// Checks that `file` has the expected code, and then attaches to each of the `missing` functions.
fn attach(
    shared: &Shared,
    target: &Target,
    opened: &Opened,
    file: &CodeFile,
    missing: &[&FoundFunction],
    task: &dyn FactTask,
) {
    let Opened { id, ref scope } = *opened;
    let name = &target.binary.name;
    let has_expected_code =
        file.open().is_ok_and(|code| missing.iter().all(|found| found.matches_code_in(&code)));
    if !has_expected_code {
        tracing::debug!("{name:?} is not the file that was read");
        task.lose(Loss::UnreadableBinary, 1);
        target.binary.forget_findings();
        lock(&shared.attachments).remove(id, false);
        return;
    }

    let pid = match scope {
        Scope::AllProcesses(_) => None,
        Scope::Process(pid, _) => Some(*pid),
    };
    let mut attached = BTreeSet::new();
    for found in missing {
        if !task.progress() || lock(&shared.attachments).get(id).is_none() {
            return;
        }
        let Some(slot) = lock(&shared.attachments).take_slot() else { return };

        let index = found.function.name;
        let row = &shared.options.functions[index];
        let links = match attach_function(shared, found, slot, file, pid) {
            Ok(links) => {
                let is_for_ruby = row.role == Role::YamlEvent;
                attached.insert(if is_for_ruby { "libyaml for Ruby" } else { &row.name });
                links
            }
            Err(error) => {
                tracing::debug!("cannot probe {} in {name:?}: {error:#}", row.symbol);
                let has_ended =
                    matches!(scope, Scope::Process(_, pidfd) if processes::has_ended(pidfd));
                if !has_ended {
                    task.lose(Loss::AttachFailed, 1);
                }
                Vec::new()
            }
        };

        let probes = Detachment { name: name.clone(), links, lease: scope.lease() };
        let retry_at = clock::now() + shared.options.keep;
        let counter = HitCounter { slot, hits: shared.hits.of(slot) };
        lock(&shared.attachments).record(id, index, counter, probes, retry_at);
    }

    if !attached.is_empty() {
        let in_process = pid.map(|pid| format!(" in process {pid}")).unwrap_or_default();
        let parsers = Vec::from_iter(attached).join(", ");
        tracing::info!("probing {name:?}{in_process} for {parsers}");
    }
}

/// Attaches a probe at each site of one function. The site is the probe's cookie.
fn attach_function(
    shared: &Shared,
    found: &FoundFunction,
    slot: u16,
    file: &CodeFile,
    pid: Option<u32>,
) -> Result<Vec<Uprobe>> {
    let row = &shared.options.functions[found.function.name];
    let points: Vec<_> = sites::of(&found.function, row, slot)
        .into_iter()
        .map(|(offset, site)| (offset, zerocopy::transmute!(site)))
        .collect();
    shared.uprobes.attach(&file.path(), pid, &points)
}
