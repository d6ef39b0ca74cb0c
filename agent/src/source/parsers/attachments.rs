//! The probes that are attached. Nothing here waits: what must come off goes to the detacher.

use std::{
    collections::{BTreeMap, HashSet},
    io::Write,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Arc,
    time::Duration,
};

use agent_common::parse::{ATTACHMENTS, SLOTS};
use model::{FairMap, Holder, Loss, Losses, Moment};

use super::{
    detacher::{Detacher, Detachment},
    lease::Lease,
    maps::{ExecWatches, Hits},
};
use crate::{
    linux::clock,
    source::{bpf::Uprobe, process::FileId},
    worker::{Worker, Workers},
};

/// A function is detached after it has been too busy for this many checks in a row, so that one
/// large file does not cost it its probes.
const MAX_BUSY_CHECKS: u32 = 3;
/// A file that no process has been seen with for this long has none.
const UNUSED_AFTER: Duration = Duration::from_secs(5);

pub type AttachmentId = u64;

pub struct Attachments {
    all: FairMap<AttachmentId, Attachment>,
    last_id: AttachmentId,
    free_slots: Vec<u16>,
    /// The files whose processes are to be looked at again, since they may lack probes.
    to_revisit: HashSet<FileId>,
    exec_watches: ExecWatches,
    detacher: Arc<Worker<Detacher>>,
    /// Has the keeper look at what is new.
    waker: UnixStream,
    is_closed: bool,
    losses: Arc<Losses>,
}

/// The probes on one file, for one process or for all.
pub struct Attachment {
    pub file: FileId,
    pub name: String,
    pub scope: Scope,
    pub last_used: Moment,
    /// When its latest probes were in place.
    pub attached_at: Option<Moment>,
    /// By the function's place in the table.
    functions: BTreeMap<usize, ProbeState>,
}

#[derive(Clone)]
pub enum Scope {
    AllProcesses(Arc<Lease>),
    /// With a descriptor that is readable once the process has ended.
    Process(u32, Arc<OwnedFd>),
}

enum ProbeState {
    Attached {
        slot: u16,
        hits: u64,
        busy_checks: u32,
        links: Vec<Uprobe>,
    },
    /// Detached for firing too often, or refused by the kernel.
    Suspended {
        until: Moment,
    },
}

/// A function that has lost its probes for firing too often.
pub struct Throttled {
    pub name: String,
    pub function: usize,
    pub hits_per_second: u64,
}

impl Attachments {
    pub fn new(exec_watches: ExecWatches, waker: UnixStream, workers: &Workers) -> Self {
        Self {
            all: FairMap::default(),
            last_id: 0,
            free_slots: (0..SLOTS as u16).collect(),
            to_revisit: HashSet::new(),
            exec_watches,
            detacher: Arc::new(workers.start(Detacher)),
            waker,
            is_closed: false,
            losses: workers.losses.clone(),
        }
    }

    pub fn get(&self, id: AttachmentId) -> Option<&Attachment> {
        self.all.get(&id)
    }

    pub fn scopes(&self) -> Vec<(AttachmentId, Scope)> {
        self.all.iter().map(|(id, attachment)| (*id, attachment.scope.clone())).collect()
    }

    /// The attachment that covers a file in a process, or with no `pid` in every process.
    pub fn covering(&self, pid: Option<u32>, file: FileId) -> Option<AttachmentId> {
        let covers = |attachment: &Attachment| match attachment.scope {
            Scope::AllProcesses(_) => attachment.file == file,
            // Deleting a file changes its id, and the process still has the same probes.
            Scope::Process(own, _) => {
                Some(own) == pid
                    && (attachment.file.inode, attachment.file.size) == (file.inode, file.size)
            }
        };
        self.all.iter().find(|(_, attachment)| covers(attachment)).map(|(id, _)| *id)
    }

    /// Whether some probes are still coming off, and so still hold their files.
    pub fn is_detaching(&self) -> bool {
        !self.detacher.is_idle()
    }

    /// Makes an attachment with no probes yet. `None` if there is no room for it.
    pub fn open(
        &mut self,
        holder: Holder,
        file: FileId,
        name: &str,
        scope: Scope,
    ) -> Option<AttachmentId> {
        if self.is_closed {
            return None;
        }
        match scope {
            // Both kinds together would report each parse twice.
            Scope::AllProcesses(_) => self.remove_where(|attachment| attachment.file == file),
            Scope::Process(pid, _) => {
                if self.exec_watches.add(pid).is_err() {
                    self.losses.add(Loss::TooManyProbes, 1);
                    return None;
                }
            }
        }
        self.last_id += 1;
        let attachment = Attachment {
            file,
            name: name.into(),
            scope,
            last_used: clock::now(),
            attached_at: None,
            functions: BTreeMap::new(),
        };
        self.all.insert(holder, self.last_id, attachment);
        if self.all.len() > ATTACHMENTS as usize {
            self.evict();
        }
        // A full socket will wake the keeper just as well.
        let _ = self.waker.write(&[0]);
        Some(self.last_id).filter(|id| self.all.contains_key(id))
    }

    /// A place to count a function's hits in. It must be handed back to [`Self::record`].
    pub fn take_slot(&mut self) -> Option<u16> {
        while self.free_slots.is_empty() && !self.all.is_empty() {
            self.evict();
        }
        self.free_slots.pop()
    }

    /// Notes an attempt to probe a function. One that gave no links rests until `retry_at`.
    pub fn record(
        &mut self,
        id: AttachmentId,
        function: usize,
        (slot, hits): (u16, u64),
        detachment: Detachment,
        retry_at: Moment,
    ) {
        let Some(attachment) = self.all.get_mut(&id) else {
            // It was removed while these were being attached.
            self.free_slots.push(slot);
            return self.detacher.submit(Holder::NODE, detachment);
        };
        let probe = if detachment.links.is_empty() {
            self.free_slots.push(slot);
            ProbeState::Suspended { until: retry_at }
        } else {
            attachment.attached_at = Some(clock::now());
            ProbeState::Attached { slot, hits, busy_checks: 0, links: detachment.links }
        };
        attachment.functions.insert(function, probe);
    }

    /// Takes the probes off. If the file still has processes, they may get new ones.
    pub fn remove(&mut self, id: AttachmentId, may_have_users: bool) {
        if let Some(attachment) = self.all.remove(&id) {
            if may_have_users {
                self.to_revisit.insert(attachment.file);
            }
            self.detach(attachment);
        }
    }

    pub fn process_execed(&mut self, pid: u32) {
        for (id, scope) in self.scopes() {
            if matches!(scope, Scope::Process(own, _) if own == pid) {
                self.remove(id, true);
            }
        }
    }

    pub fn mark_used(&mut self, files: &HashSet<FileId>, now: Moment) {
        for attachment in self.all.values_mut() {
            if files.contains(&attachment.file) {
                attachment.last_used = now;
            }
        }
    }

    pub fn expire(&mut self, now: Moment, keep: Duration) {
        self.remove_where(|attachment| attachment.is_unused_for(keep.max(UNUSED_AFTER), now));
    }

    /// Detaches the functions that have been hit more than `max_rate` times a second.
    pub fn shed(
        &mut self,
        counts: &Hits,
        elapsed: Duration,
        max_rate: u64,
        retry_at: Moment,
    ) -> Vec<Throttled> {
        let mut shed = Vec::new();
        for attachment in self.all.values_mut() {
            for (&function, probe) in &mut attachment.functions {
                let ProbeState::Attached { slot, hits, busy_checks, links } = probe else {
                    continue;
                };
                let before = std::mem::replace(hits, counts.of(*slot));
                let hits_per_second =
                    (hits.saturating_sub(before) as f64 / elapsed.as_secs_f64()) as u64;
                *busy_checks = if hits_per_second > max_rate { *busy_checks + 1 } else { 0 };
                if *busy_checks == MAX_BUSY_CHECKS {
                    let name = attachment.name.clone();
                    shed.push(Throttled { name: name.clone(), function, hits_per_second });
                    self.free_slots.push(*slot);
                    let lease = attachment.scope.lease();
                    let detachment = Detachment { name, links: std::mem::take(links), lease };
                    self.detacher.submit(Holder::NODE, detachment);
                    *probe = ProbeState::Suspended { until: retry_at };
                }
            }
        }
        shed
    }

    /// The files that have lost probes, or have a function whose rest is over.
    pub fn take_files_to_revisit(&mut self, now: Moment) -> HashSet<FileId> {
        for attachment in self.all.values_mut() {
            let before = attachment.functions.len();
            let has_rested = |probe: &ProbeState| matches!(probe, ProbeState::Suspended { until } if *until <= now);
            attachment.functions.retain(|_, probe| !has_rested(probe));
            if attachment.functions.len() < before {
                self.to_revisit.insert(attachment.file);
            }
        }
        std::mem::take(&mut self.to_revisit)
    }

    /// Takes everything off for good. Returns the worker to wait for.
    pub fn close(&mut self) -> Arc<Worker<Detacher>> {
        self.is_closed = true;
        self.remove_where(|_| true);
        self.detacher.clone()
    }

    /// Probes that no process uses go first, and then one of the largest holder's.
    fn evict(&mut self) {
        let now = clock::now();
        let unused =
            self.all.iter().filter(|(_, attachment)| attachment.is_unused_for(UNUSED_AFTER, now));
        let evicted = match unused.min_by_key(|(_, attachment)| attachment.last_used) {
            Some((&id, _)) => self.all.remove(&id),
            None => self.all.evict_beyond(0).map(|(_, attachment)| attachment),
        };
        if let Some(attachment) = evicted {
            self.losses.add(Loss::TooManyProbes, 1);
            self.detach(attachment);
        }
    }

    fn remove_where(&mut self, is_removed: impl Fn(&Attachment) -> bool) {
        for (_, attachment) in self.all.extract(.., |_, attachment| is_removed(attachment)) {
            self.detach(attachment);
        }
    }

    fn detach(&mut self, attachment: Attachment) {
        if let Scope::Process(pid, _) = attachment.scope {
            let is_own =
                |other: &Attachment| matches!(other.scope, Scope::Process(own, _) if own == pid);
            if !self.all.values().any(is_own) {
                self.exec_watches.remove(pid);
            }
        }
        let mut all_links = Vec::new();
        for probe in attachment.functions.into_values() {
            if let ProbeState::Attached { slot, links, .. } = probe {
                self.free_slots.push(slot);
                all_links.extend(links);
            }
        }
        let lease = attachment.scope.lease();
        let detachment = Detachment { name: attachment.name, links: all_links, lease };
        self.detacher.submit(Holder::NODE, detachment);
    }
}

impl Attachment {
    /// Whether the function is attached or resting.
    pub fn has(&self, function: usize) -> bool {
        self.functions.contains_key(&function)
    }

    fn is_unused_for(&self, duration: Duration, now: Moment) -> bool {
        matches!(self.scope, Scope::AllProcesses(_)) && now - self.last_used > duration
    }
}

impl Scope {
    pub fn lease(&self) -> Option<Arc<Lease>> {
        match self {
            Self::AllProcesses(lease) => Some(lease.clone()),
            Self::Process(..) => None,
        }
    }
}
