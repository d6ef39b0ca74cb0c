//! Putting probes on the functions that were found in one file.

use std::{collections::BTreeSet, sync::Arc};

use model::{Holder, Loss};

use super::{
    Shared,
    attachments::{AttachmentId, Scope},
    detacher::Detachment,
    lease::Lease,
    search::{FoundFunction, FoundParsers},
    sites,
    table::Role,
};
use crate::{
    linux::{clock, processes},
    source::process::{Binary, CodeFile, Outcome, Process, mapping},
    worker::{FactTask, lock},
};

/// A binary with parsers in it, which a process has mapped or is about to.
pub struct Target<'a> {
    pub binary: &'a Binary<'a>,
    pub parsers: &'a FoundParsers,
    pub for_ruby: bool,
    /// `None` for a command that has yet to start.
    pub process: Option<&'a Process<'a>>,
}

/// Attaches to whichever of the binary's functions lack probes.
pub fn attach_missing(shared: &Shared, target: &Target, task: &dyn FactTask) -> Outcome {
    let attachments = lock(&shared.attachments);
    let id = attachments.covering(target.process.map(|process| process.pid), target.binary.id);
    let existing = id.and_then(|id| attachments.get(id));
    let is_due = |found: &&FoundFunction| {
        let row = &shared.options.functions[found.function.name];
        (row.role != Role::YamlEvent || target.for_ruby)
            && existing.is_none_or(|existing| !existing.has(found.function.name))
    };
    let due: Vec<_> = target.parsers.functions.iter().filter(is_due).collect();
    let existing = id.zip(existing.map(|existing| existing.scope.clone()));
    drop(attachments);
    if due.is_empty() {
        return Outcome::Done;
    }

    let file = match &existing {
        Some((_, Scope::AllProcesses(lease))) => Some(lease.file.clone()),
        _ => target.binary.open_file(),
    };
    let Some(file) = file else { return Outcome::Done };
    let opened = match existing {
        Some(existing) => Ok(existing),
        None => open(shared, target, &file),
    };
    match opened {
        Ok((id, scope)) => {
            attach(shared, target, (id, &scope), &file, &due, task);
            Outcome::Done
        }
        Err(placed) => placed,
    }
}

fn open(
    shared: &Shared,
    target: &Target,
    file: &CodeFile,
) -> Result<(AttachmentId, Scope), Outcome> {
    let lease = if file.is_installed {
        Lease::take(file)
            .inspect_err(|error| tracing::debug!("cannot lease {:?}: {error}", target.binary.name))
            .ok()
    } else {
        None
    };
    let scope = match (lease, target.process) {
        (Some(lease), _) => Scope::AllProcesses(Arc::new(lease)),
        (None, Some(&Process { pid, pidfd: Some(pidfd), is_young, .. })) => {
            // Without this, deleted files could pile up faster than their probes come off.
            if is_young || lock(&shared.attachments).is_detaching() {
                return Err(Outcome::Later);
            }
            Scope::Process(pid, pidfd.clone())
        }
        (None, _) => return Err(Outcome::Done),
    };
    let holder = target.process.map_or(Holder::NODE, |process| process.cgroup.into());
    let id = lock(&shared.attachments).open(
        holder,
        target.binary.id,
        &target.binary.name,
        scope.clone(),
    );
    let id = id.ok_or(Outcome::Done)?;
    // From here on an exec is reported, but it may have come already.
    if let Scope::Process(pid, _) = scope
        && mapping::of(pid).iter().all(|mapping| mapping.inode != target.binary.inode)
    {
        lock(&shared.attachments).remove(id, false);
        return Err(Outcome::Done);
    }
    Ok((id, scope))
}

/// `scope` is held throughout, so a writer waits for these probes as well.
fn attach(
    shared: &Shared,
    target: &Target,
    (id, scope): (AttachmentId, &Scope),
    file: &CodeFile,
    due: &[&FoundFunction],
    task: &dyn FactTask,
) {
    if !file.open().is_ok_and(|opened| due.iter().all(|found| found.matches_code_in(&opened))) {
        tracing::debug!("{:?} is not the file that was read", target.binary.name);
        task.lose(Loss::UnreadableBinary, 1);
        target.binary.forget_findings();
        return lock(&shared.attachments).remove(id, false);
    }
    let pid = match scope {
        Scope::AllProcesses(_) => None,
        Scope::Process(pid, _) => Some(*pid),
    };
    let mut attached = BTreeSet::new();
    for FoundFunction { function, .. } in due {
        if !task.progress() || lock(&shared.attachments).get(id).is_none() {
            return;
        }
        let Some(slot) = lock(&shared.attachments).take_slot() else { return };
        let row = &shared.options.functions[function.name];
        let sites = sites::of(function, row, slot).into_iter();
        let points: Vec<_> =
            sites.map(|(offset, site)| (offset, zerocopy::transmute!(site))).collect();
        let links = match shared.uprobes.attach(&file.path(), pid, &points) {
            Ok(links) => {
                let is_for_ruby = row.role == Role::YamlEvent;
                attached.insert(if is_for_ruby { "libyaml for Ruby" } else { &row.name });
                links
            }
            Err(error) => {
                tracing::debug!(
                    "cannot probe {} in {:?}: {error:#}",
                    row.symbol,
                    target.binary.name
                );
                if !matches!(scope, Scope::Process(_, pidfd) if processes::has_ended(pidfd)) {
                    task.lose(Loss::AttachFailed, 1);
                }
                Vec::new()
            }
        };
        let probes = Detachment { name: target.binary.name.clone(), links, lease: scope.lease() };
        let retry_at = clock::now() + shared.options.keep;
        let counter = (slot, shared.hits.of(slot));
        lock(&shared.attachments).record(id, function.name, counter, probes, retry_at);
    }
    if !attached.is_empty() {
        let whose = pid.map(|pid| format!(" in process {pid}")).unwrap_or_default();
        let parsers = Vec::from_iter(attached).join(", ");
        tracing::info!("probing {:?}{whose} for {parsers}", target.binary.name);
    }
}
