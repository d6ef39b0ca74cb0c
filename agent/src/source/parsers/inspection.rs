//! One look at one process: what it has mapped, and whether that has its probes.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, Once},
};

use model::{Fact, Loss};

use super::{
    Shared, Sighting,
    catalog::{Binary, ReadError},
    inspector::Inspector,
    locate::{CodeFile, FileId, Locator, Touched, Untouched, View},
    mapping::Mapping,
    placing,
    placing::{Placed, Process, Target},
    users,
    users::User,
};
use crate::{
    source::{clock, processes},
    worker::{Task, lock},
};

/// A mapped file with something of interest in it.
struct Interesting<'a> {
    mapping: &'a Mapping,
    id: FileId,
    binary: Arc<Binary>,
    /// If it has just been read. A program that fails as it starts is gone by now.
    file: Option<CodeFile>,
}

pub struct Inspection<'a> {
    pub shared: &'a Shared,
    pub locator: &'a Locator,
    pub task: &'a Task<Inspector>,
    pub view: View,
    pub sighting: &'a Sighting,
    pub pidfd: Option<Arc<OwnedFd>>,
    pub is_young: bool,
}

/// Reads a file into the catalog. The outer `None` is for a reading that was interrupted.
pub fn read(
    shared: &Shared,
    id: FileId,
    name: &str,
    file: &CodeFile,
    may_go_on: &dyn Fn() -> bool,
    task: &Task<Inspector>,
) -> Option<Option<Arc<Binary>>> {
    let binary = match Binary::read(file, &shared.options.functions, may_go_on) {
        Ok(binary) => binary.map(Arc::new),
        Err(ReadError::Interrupted) => return None,
        Err(ReadError::Failed(error)) => {
            tracing::debug!("cannot look for parsers in {name:?}: {error}");
            task.lose(Loss::UnreadableBinary, 1);
            None
        }
    };
    lock(&shared.catalog).insert(id, binary.clone());
    Some(binary)
}

impl Inspection<'_> {
    /// Returns `Some` if the process must be looked at again, with whether it lacks probes until then.
    pub fn run(&self, mappings: &[Mapping], awaited_probes: bool) -> Option<bool> {
        let mut is_unfinished = false;
        let mut files = Vec::new();
        for mapping in mappings {
            if !self.task.begin(mapping.name()) {
                continue;
            }
            match self.view.touch(mapping, self.is_young) {
                Ok(touched) => files.extend(self.learn(mapping, touched)),
                Err(Untouched::TooYoung) => is_unfinished = true,
                Err(Untouched::Remote) => self.give_up_on_remote(mapping),
                Err(Untouched::Unreachable) => {}
            }
        }
        let for_ruby = files.iter().any(|file| file.binary.is_ruby_binding);
        let mut awaits_probes = false;
        for file in &mut files {
            awaits_probes |= self.place(file, for_ruby) == Placed::Later;
        }
        if !self.task.begin(format_args!("process {}", self.sighting.pid)) {
            return None;
        }
        self.note_user(&files, awaited_probes);
        let is_followed = is_unfinished || !files.is_empty();
        lock(&self.shared.announcements).follow_forks(self.sighting.pid, is_followed);
        (is_unfinished || awaits_probes).then_some(awaits_probes)
    }

    fn learn<'m>(&self, mapping: &'m Mapping, touched: Touched) -> Option<Interesting<'m>> {
        let id = touched.id;
        let known = lock(&self.shared.catalog).get(id);
        let (binary, file) = match known {
            Some(binary) => (binary, None),
            None => {
                let file = self.secure(mapping, touched)?;
                // Any other file is let go of as soon as its process has let go of it.
                let may_go_on = || self.task.progress() && (file.is_installed || !self.has_ended());
                (read(self.shared, id, &mapping.name(), &file, &may_go_on, self.task)?, Some(file))
            }
        };
        let Some(binary) = binary else {
            self.ignore(|inode, size| (inode as u32, size) == (id.inode, id.size));
            return None;
        };
        Some(Interesting { mapping, id, binary, file: file.filter(|file| file.is_installed) })
    }

    fn place(&self, file: &mut Interesting, for_ruby: bool) -> Placed {
        let name = file.mapping.name();
        if !self.task.begin(&name) {
            return Placed::Done;
        }
        let process = Process {
            pid: self.sighting.pid,
            pidfd: self.pidfd.as_ref(),
            is_young: self.is_young,
            inode: file.mapping.inode,
        };
        let target = Target {
            id: file.id,
            name: &name,
            binary: &file.binary,
            for_ruby,
            holder: self.sighting.cgroup.into(),
            process: Some(process),
        };
        let reach = || {
            file.file.take().or_else(|| {
                let touched = self.view.touch(file.mapping, self.is_young).ok()?;
                self.secure(file.mapping, touched)
            })
        };
        placing::place(self.shared, &target, reach, self.task)
    }

    fn secure(&self, mapping: &Mapping, touched: Touched) -> Option<CodeFile> {
        static ADVICE: Once = Once::new();
        let error = match self.locator.secure(&self.view, mapping, touched) {
            Ok(file) => return Some(file),
            Err(_) if self.has_ended() => return None,
            Err(error) => error,
        };
        self.task.lose(Loss::UnreadableBinary, 1);
        ADVICE.call_once(|| {
            tracing::warn!(
                "not probing {:?}, or others like it, since that would keep its mount busy: {error}; grant CAP_SYS_CHROOT",
                mapping.name()
            );
        });
        None
    }

    fn give_up_on_remote(&self, mapping: &Mapping) {
        let name = mapping.name();
        if lock(&self.shared.catalog).note_remote(mapping.inode, &name) {
            tracing::info!("not reading {name:?}: it is on a FUSE or network file system");
            self.task.lose(Loss::RemoteBinary, 1);
        }
        self.ignore(|inode, _| inode == mapping.inode);
    }

    /// Has the kernel announce no more mappings of the sighted file with this inode and size.
    fn ignore(&self, is_it: impl Fn(u64, u64) -> bool) {
        for key in self.sighting.keys.iter().filter(|key| is_it(key.inode, key.size)) {
            lock(&self.shared.announcements).ignore_file(*key);
        }
    }

    fn note_user(&self, files: &[Interesting], awaited_probes: bool) {
        let Sighting { pid, cgroup, at, .. } = *self.sighting;
        let now = clock::now();
        let start_time = processes::start_time(pid).unwrap_or(0);
        let known = lock(&self.shared.users).take(pid);
        let was_known = known.is_some();
        let same = known.filter(|user| user.start_time == start_time);
        let mut user = same.unwrap_or_else(|| User::new(cgroup, start_time));
        // What it had mapped before an exec is gone.
        let before = std::mem::replace(&mut user.files, files.iter().map(|file| file.id).collect());
        let mut probed_at = None;
        for file in files {
            let is_new = before.iter().all(|earlier| earlier.inode != file.id.inode);
            if is_new && let Some(go) = &file.binary.go {
                user.describe_soon(go, now);
            }
            if is_new || awaited_probes {
                let attachments = lock(&self.shared.attachments);
                let covering = attachments.covering(Some(pid), file.id);
                probed_at = probed_at.max(covering.and_then(|id| attachments.get(id)?.attached_at));
            }
        }
        if let Some(since) = probed_at.filter(|since| *since > at) {
            self.task.answer(Fact::Probed { pid, since });
        }
        lock(&self.shared.attachments).mark_used(&user.files, now);
        if !user.files.is_empty() {
            let evicted = lock(&self.shared.users).insert(pid, user);
            evicted.into_iter().for_each(|pid| users::report_evicted(pid, self.task));
        } else if was_known {
            self.task.answer(Fact::ProcessGone(pid));
        }
    }

    fn has_ended(&self) -> bool {
        self.pidfd.as_ref().is_none_or(processes::has_ended)
    }
}
