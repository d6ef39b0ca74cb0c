//! Saves the files, their readers and what stands for them, and restores them after a restart.
//!
//! Content is compared by editions, which mean nothing to the next agent. So a checkpoint keeps
//! only each file's latest version, and for each reader the conclusion: it has that content, or it
//! is behind.

use std::time::Duration;

use model::{
    Moment,
    change::{Content, Place, Route, Syntax},
    checkpoint::{Entry, SavedFile, SavedReader, SavedRejection, Standing},
    event::RejectionReason,
};

use super::{
    behind,
    findings::latest_update,
    programs::ProgramKey,
    propagation::Propagation,
    reader::Reader,
    rejections::Rejection,
    versions::{File, VersionState},
};
use crate::{
    cgroups::{Cgroups, UpdateMark},
    context::Context,
};

/// A process that was already stale is assumed not to have reloaded in a gap up to this long.
const MAX_TRUSTED_GAP: Duration = Duration::from_mins(5);

impl Propagation {
    pub fn save(&self, entries: &mut Vec<Entry>) {
        let mut renderings = Vec::new();
        for (place, file) in self.files.iter() {
            let mut living =
                file.readers.iter().filter(|(_, reader)| reader.gone.is_none()).peekable();
            let is_needed = living.peek().is_some()
                || !file.renderings.is_empty()
                || !file.sources.is_empty()
                || self.outcomes.rejections.stands_for(place);
            if is_needed && let Some(saved) = save_file(place, file) {
                entries.push(Entry::File(saved));
                for ((pid, _), reader) in living {
                    entries.push(Entry::Reader(*pid, save_reader(file, Some(*pid), reader)));
                }
                for ((rendered, _), reader) in &file.renderings {
                    renderings.push(Entry::Rendering(*rendered, save_reader(file, None, reader)));
                }
            }
        }
        entries.append(&mut renderings);

        for Standing { place, key, cgroup, since, event } in self.files.staleness.standing() {
            entries.push(Entry::Stale(Standing {
                place,
                key,
                cgroup,
                since,
                event: event.clone(),
            }));
        }
        let rejections = &self.outcomes.rejections;
        for (_, Rejection { standing, version, .. }) in rejections.refused() {
            let is_replaced = self.files.get(standing.place).is_some_and(|file| {
                file.latest_version().is_some_and(|own| !file.is_same(*version, own, standing.key))
            });
            let replaced = is_replaced.then_some(*version);
            entries.push(Entry::Rejected(SavedRejection { standing: standing.clone(), replaced }));
        }
        entries.extend(rejections.invalid().cloned().map(Entry::Invalid));
    }

    /// `taken` is when the checkpoint was taken.
    pub fn restore(
        &mut self,
        entry: Entry,
        taken: Moment,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        match entry {
            Entry::File(saved) => self.restore_file(saved, cgroups, context),
            Entry::Reader(pid, saved) => self.restore_reader(pid, saved, taken, cgroups, context),
            Entry::Rendering(place, saved) => self.restore_rendering(place, saved),
            Entry::Stale(stale) => self.files.staleness.restore(stale),
            Entry::Rejected(saved) => self.restore_rejection(saved, taken, cgroups, context),
            Entry::Invalid(invalid) => {
                self.outcomes.rejections.insert_invalid(invalid, cgroups, context);
            }
            Entry::Taken(_)
            | Entry::WatchedCgroups(_)
            | Entry::Warning(_)
            | Entry::Track(..)
            | Entry::Counters(..) => {}
        }
    }

    fn restore_file(&mut self, saved: SavedFile, cgroups: &Cgroups, context: &mut Context) {
        let holder = cgroups.tree.holder(saved.cgroup);
        let Some(file) = self.files.follow(saved.place, holder, context) else { return };

        let mut state = VersionState::new(Some(saved.version), saved.since, saved.how);
        for key in saved.well_formed {
            state.learn(key, Content { syntax: Some(Syntax::WellFormed), ..Content::default() });
        }
        state.update = saved.update.map(|span| UpdateMark {
            span,
            path: saved.volume_path.clone().unwrap_or_default(),
            volume: None,
            configmap: None,
            edited: None,
            first: saved.since,
            last: saved.since,
            count: 1,
        });
        file.push(state);
        file.volume_path = saved.volume_path;
        file.names = if saved.is_directory { Some(Vec::new()) } else { None };
        file.baseline = Some(saved.version);
        file.is_restored = true;
    }

    fn restore_reader(
        &mut self,
        pid: u32,
        saved: SavedReader,
        taken: Moment,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        let mut reader = restored(saved);
        let place = reader.identity.place;
        let Some(file) = self.files.get_mut(place) else { return };
        let is_directory = file.is_directory();
        if let Some(mark) = file.states.back_mut().and_then(|latest| latest.update.as_mut())
            && mark.path.is_empty()
        {
            mark.path.clone_from(&reader.path);
        }

        if let Some(behind) = &mut reader.behind
            && !behind.cannot_reload
        {
            // A reader that still had time to reload is likely to have done so in the gap.
            let deadline = behind.since.zip(context.policy.stale_after);
            let was_stale = deadline.is_some_and(|(since, allowed)| since + allowed <= taken);
            if !was_stale || context.now - taken > MAX_TRUSTED_GAP {
                behind.is_proven = false;
            }
            if !behind.is_proven {
                reader.may_have_loaded = file.latest_version();
            }
        }

        if !reader.is_mount && !is_directory {
            self.outcomes.enrol(&reader, cgroups, context);
            if let Some(program) = self.outcomes.programs.get_mut(&ProgramKey::of(&reader)) {
                program.accepted = Some(reader.identity.version);
                program.was_running |= reader.behind.is_some();
            }
        }
        if reader.identity.key == 0 {
            let route = Route { cgroup: reader.cgroup, path: reader.path.clone(), place };
            self.routes.watch(&route, is_directory, reader.loaded, cgroups, context);
        }
        self.files.insert_reader(cgroups.tree.holder(Some(reader.cgroup)), pid, reader, context);
    }

    fn restore_rendering(&mut self, place: Place, saved: SavedReader) {
        let source = saved.identity.place;
        let key = saved.identity.key;
        if self.files.get(source).is_none() {
            return;
        }
        let Some(rendered) = self.files.get_mut(place) else { return };
        rendered.sources.push((source, key));
        if let Some(file) = self.files.get_mut(source) {
            file.renderings.insert((place, key), restored(saved));
        }
        self.files.review_soon(place);
    }

    fn restore_rejection(
        &mut self,
        SavedRejection { standing, replaced }: SavedRejection,
        taken: Moment,
        cgroups: &Cgroups,
        context: &mut Context,
    ) {
        let Some(latest) = self.files.get(standing.place).and_then(File::latest_version) else {
            return;
        };
        // A crashed container's cgroup is gone. Its next failures will raise the rejection again.
        if standing.event.reason == RejectionReason::Exited
            && cgroups.tree.get(standing.cgroup).is_none()
        {
            return;
        }
        let rejection = Rejection { standing, version: replaced.unwrap_or(latest), refused: taken };
        self.outcomes.rejections.insert(rejection, cgroups, context);
    }
}

fn save_file(place: Place, file: &File) -> Option<SavedFile> {
    let latest = file.states.back()?;
    let contents = latest.contents().iter();
    let well_formed = contents.filter(|(_, content)| content.syntax == Some(Syntax::WellFormed));
    Some(SavedFile {
        place,
        // A restored file that has not been looked at keeps its baseline for the next agent.
        version: if file.is_restored { file.baseline? } else { latest.version? },
        since: latest.since,
        how: latest.how,
        update: latest_update(file),
        volume_path: file.volume_path.clone(),
        is_directory: file.is_directory(),
        cgroup: file.readers.values().next().map(|reader| reader.cgroup),
        well_formed: well_formed.map(|(key, _)| *key).collect(),
    })
}

fn save_reader(file: &File, pid: Option<u32>, reader: &Reader) -> SavedReader {
    let behind = behind::check(file, pid, reader);
    let mut identity = reader.identity;
    let mut tried = reader.tried;
    if behind.is_none()
        && let Some(latest) = file.latest_version()
    {
        identity.version = latest;
        tried = latest;
    }
    SavedReader {
        comm: reader.comm.clone(),
        executable: reader.executable.clone(),
        cgroup: reader.cgroup,
        path: reader.path.clone(),
        identity,
        tried,
        loaded: reader.loaded,
        parent: reader.parent,
        is_parsed: reader.is_parsed,
        is_mount: reader.is_mount,
        behind,
    }
}

fn restored(saved: SavedReader) -> Reader {
    Reader {
        comm: saved.comm,
        executable: saved.executable,
        cgroup: saved.cgroup,
        path: saved.path,
        identity: saved.identity,
        tried: saved.tried,
        loaded: saved.loaded,
        parent: saved.parent,
        is_parsed: saved.is_parsed,
        has_dead_mount: saved.behind.is_some_and(|behind| behind.cannot_reload),
        is_mount: saved.is_mount,
        may_have_loaded: None,
        behind: saved.behind,
        gone: None,
    }
}
