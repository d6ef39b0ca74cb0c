//! Putting probes on the functions that were found in one file.

use std::{collections::BTreeSet, os::fd::OwnedFd, sync::Arc};

use model::{Holder, Loss};

use super::{
    Shared,
    attachments::{AttachmentId, Scope},
    catalog::{Binary, Found},
    detacher::Detachment,
    inspector::Inspector,
    lease::Lease,
    locate::{CodeFile, FileId},
    mapping, sites,
    table::Role,
};
use crate::{
    source::{clock, processes},
    worker::{Task, lock},
};

/// A file with something of interest in it, in a process or about to be.
pub struct Target<'a> {
    pub id: FileId,
    pub name: &'a str,
    pub binary: &'a Binary,
    pub for_ruby: bool,
    pub holder: Holder,
    /// `None` for a command that has yet to start.
    pub process: Option<Process<'a>>,
}

#[derive(Clone, Copy)]
pub struct Process<'a> {
    pub pid: u32,
    /// `None` if it has already ended.
    pub pidfd: Option<&'a Arc<OwnedFd>>,
    pub is_young: bool,
    /// The file's inode, as the process's mappings give it.
    pub inode: u64,
}

#[derive(PartialEq)]
pub enum Placed {
    /// All that can be done has been.
    Done,
    /// The process should be looked at again in a while.
    Later,
}

/// Attaches whichever functions lack probes. `reach` is called if the file itself is needed.
pub fn place(
    shared: &Shared,
    target: &Target,
    reach: impl FnOnce() -> Option<CodeFile>,
    task: &Task<Inspector>,
) -> Placed {
    let attachments = lock(&shared.attachments);
    let id = attachments.covering(target.process.map(|process| process.pid), target.id);
    let existing = id.and_then(|id| attachments.get(id));
    let is_due = |found: &&Found| {
        let row = &shared.options.functions[found.function.name];
        (row.role != Role::YamlEvent || target.for_ruby)
            && existing.is_none_or(|existing| !existing.has(found.function.name))
    };
    let due: Vec<_> = target.binary.functions.iter().filter(is_due).collect();
    let existing = id.zip(existing.map(|existing| existing.scope.clone()));
    drop(attachments);
    if due.is_empty() || shared.uprobes.is_none() {
        return Placed::Done;
    }

    let file = match &existing {
        Some((_, Scope::Everyone(lease))) => Some(lease.file.clone()),
        _ => reach(),
    };
    let Some(file) = file else { return Placed::Done };
    let opened = match existing {
        Some(existing) => Ok(existing),
        None => open(shared, target, &file),
    };
    match opened {
        Ok((id, scope)) => {
            attach(shared, target, (id, &scope), &file, &due, task);
            Placed::Done
        }
        Err(placed) => placed,
    }
}

fn open(
    shared: &Shared,
    target: &Target,
    file: &CodeFile,
) -> Result<(AttachmentId, Scope), Placed> {
    let lease = if file.is_installed {
        Lease::take(file)
            .inspect_err(|error| tracing::debug!("cannot lease {:?}: {error}", target.name))
            .ok()
    } else {
        None
    };
    let scope = match (lease, target.process) {
        (Some(lease), _) => Scope::Everyone(Arc::new(lease)),
        (None, Some(Process { pid, pidfd: Some(pidfd), is_young, .. })) => {
            // Without this, deleted files could pile up faster than their probes come off.
            if is_young || lock(&shared.attachments).is_detaching() {
                return Err(Placed::Later);
            }
            Scope::Process(pid, pidfd.clone())
        }
        (None, _) => return Err(Placed::Done),
    };
    let id = lock(&shared.attachments).open(target.holder, target.id, target.name, scope.clone());
    let id = id.ok_or(Placed::Done)?;
    // From here on an exec is reported, but it may have come already.
    if let (Scope::Process(..), Some(Process { pid, inode, .. })) = (&scope, target.process)
        && mapping::of(pid).iter().all(|mapping| mapping.inode != inode)
    {
        lock(&shared.attachments).remove(id, false);
        return Err(Placed::Done);
    }
    Ok((id, scope))
}

/// `scope` is held throughout, so a writer waits for these probes as well.
fn attach(
    shared: &Shared,
    target: &Target,
    (id, scope): (AttachmentId, &Scope),
    file: &CodeFile,
    due: &[&Found],
    task: &Task<Inspector>,
) {
    let Some(uprobes) = &shared.uprobes else { return };
    if !file.open().is_ok_and(|opened| due.iter().all(|found| found.is_in(&opened))) {
        tracing::debug!("{:?} is not the file that was read", target.name);
        task.lose(Loss::UnreadableBinary, 1);
        lock(&shared.catalog).remove(target.id);
        return lock(&shared.attachments).remove(id, false);
    }
    let pid = match scope {
        Scope::Everyone(_) => None,
        Scope::Process(pid, _) => Some(*pid),
    };
    let mut attached = BTreeSet::new();
    for Found { function, .. } in due {
        if !task.progress() || lock(&shared.attachments).get(id).is_none() {
            return;
        }
        let Some(slot) = lock(&shared.attachments).take_slot() else { return };
        let row = &shared.options.functions[function.name];
        let links = match uprobes.attach(&file.path(), pid, &sites::of(function, row, slot)) {
            Ok(links) => {
                let is_for_ruby = row.role == Role::YamlEvent;
                attached.insert(if is_for_ruby { "libyaml for Ruby" } else { &row.name });
                links
            }
            Err(error) => {
                tracing::debug!("cannot probe {} in {:?}: {error:#}", row.symbol, target.name);
                if !matches!(scope, Scope::Process(_, pidfd) if processes::has_ended(pidfd)) {
                    task.lose(Loss::AttachFailed, 1);
                }
                Vec::new()
            }
        };
        let probes = Detachment { name: target.name.into(), links, lease: scope.lease() };
        let retry_at = clock::now() + shared.options.keep;
        let counter = (slot, uprobes.hits(slot));
        lock(&shared.attachments).record(id, function.name, counter, probes, retry_at);
    }
    if !attached.is_empty() {
        let whose = pid.map(|pid| format!(" in process {pid}")).unwrap_or_default();
        let parsers = Vec::from_iter(attached).join(", ");
        tracing::info!("probing {:?}{whose} for {parsers}", target.name);
    }
}
