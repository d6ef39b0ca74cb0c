//! The binaries that have been read, and the probes on them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use agent_common::parse::SLOTS;
use inotify::{Inotify, WatchDescriptor, WatchMask};

use super::{
    go_process::GoTraits,
    mapped::{FileId, Mapped},
    sites,
    table::{Function, RUBY_BINDING, Role},
};
use crate::{
    model::{Fact, Loss, Losses, Moment, event::ProbeDetached},
    source::{
        binary, clock,
        kernel::{Uprobe, Uprobes},
    },
};

const MAX_DULL: usize = 16_384;
const MAX_BINARIES: usize = 512;
/// A function is detached after it has been too busy for this many checks in a row, so that one
/// large file does not cost it its probes.
const BUSY_CHECKS: u32 = 3;

pub struct Probed {
    /// `None` where only the Go runtime advice is to be had.
    uprobes: Option<Uprobes>,
    functions: Arc<[Function]>,
    pub binaries: HashMap<FileId, Known>,
    dull: HashSet<FileId>,
    free_slots: Vec<u16>,
    /// Tells when a probed file is overwritten.
    pub inotify: Option<Inotify>,
    losses: Arc<Losses>,
}

pub struct Known {
    pub go: Option<GoTraits>,
    pub is_ruby_binding: bool,
    pub needs_libyaml: bool,
    pub last_used: Moment,
    /// When its latest probes were all in place.
    pub attached_at: Option<Moment>,
    name: String,
    functions: Vec<(binary::Function, State)>,
    watch: Option<WatchDescriptor>,
}

enum State {
    Waiting,
    Attached {
        slot: u16,
        hits: u64,
        busy_checks: u32,
        probes: Vec<Uprobe>,
    },
    /// Detached for firing too often, or refused by the kernel.
    Resting {
        until: Moment,
    },
}

impl Probed {
    pub fn new(uprobes: Option<Uprobes>, functions: Arc<[Function]>, losses: Arc<Losses>) -> Self {
        let free_slots = (0..SLOTS as u16).collect();
        Self {
            uprobes,
            functions,
            binaries: HashMap::new(),
            dull: HashSet::new(),
            free_slots,
            inotify: Inotify::init().ok(),
            losses,
        }
    }

    /// Reads a file unless it has been. Returns whether there is anything of interest in it.
    pub fn learn(&mut self, file: &Mapped) -> bool {
        if self.binaries.contains_key(&file.identity) || self.dull.contains(&file.identity) {
            return self.binaries.contains_key(&file.identity);
        }
        let names: Vec<_> = self
            .functions
            .iter()
            .map(|function| function.symbol.as_str())
            .chain([RUBY_BINDING])
            .collect();
        let inspected =
            file.open().map_err(Into::into).and_then(|opened| binary::inspect(&opened, &names));
        let binary::Binary { go, mut functions, imports } = inspected.unwrap_or_else(|error| {
            tracing::debug!("cannot look for parsers in {:?}: {error}", file.name());
            self.losses.add(Loss::UnreadableBinary, 1);
            binary::Binary::default()
        });
        let is_ruby_binding = functions.iter().any(|found| names[found.name] == RUBY_BINDING);
        let needs_libyaml = imports
            .iter()
            .any(|name| self.functions.get(*name).is_some_and(|row| row.role == Role::YamlInput));
        functions.retain(|found| {
            self.functions.get(found.name).is_some_and(|row| sites::applies(row, go.as_ref()))
        });
        // The table has each library before those that it calls, and the end of a parse before its start.
        functions.sort_by_key(|found| found.name);
        if go.is_none() && functions.is_empty() && !is_ruby_binding && !needs_libyaml {
            if self.dull.len() == MAX_DULL {
                self.dull.clear();
            }
            self.dull.insert(file.identity);
            return false;
        }
        if self.binaries.len() == MAX_BINARIES {
            self.losses.add(Loss::TooManyProbes, 1);
            return false;
        }
        let known = Known {
            go: go.as_ref().map(GoTraits::from),
            is_ruby_binding,
            needs_libyaml,
            last_used: clock::now(),
            attached_at: None,
            name: file.name(),
            functions: functions.into_iter().map(|found| (found, State::Waiting)).collect(),
            watch: None,
        };
        self.binaries.insert(file.identity, known);
        true
    }

    pub fn is_dull(&self, identity: FileId) -> bool {
        self.dull.contains(&identity)
    }

    /// Attaches whichever of a file's functions are due.
    pub fn attach(&mut self, file: &Mapped, for_ruby: bool, rest: Duration) {
        let Some((known, uprobes)) =
            self.binaries.get_mut(&file.identity).zip(self.uprobes.as_mut())
        else {
            return;
        };
        let mut attached = BTreeSet::new();
        for (found, state) in &mut known.functions {
            let row = &self.functions[found.name];
            if !state.is_due() || (row.role == Role::YamlEvent && !for_ruby) {
                continue;
            }
            // Probes left on a file that was overwritten would corrupt the new program, so none
            // is attached without a watch, or to a file that has changed since it was read.
            let watch =
                || self.inotify.as_ref()?.watches().add(file.handle(), WatchMask::MODIFY).ok();
            known.watch = known.watch.take().or_else(watch);
            *state = State::Resting { until: clock::now() + rest };
            let Some(slot) =
                self.free_slots.pop_if(|_| known.watch.is_some() && file.is_unchanged())
            else {
                self.losses.add(Loss::TooManyProbes, 1);
                continue;
            };
            match uprobes.attach(&file.handle(), &sites::of(found, row, slot)) {
                Ok(probes) => {
                    *state =
                        State::Attached { slot, hits: uprobes.hits(slot), busy_checks: 0, probes };
                    known.attached_at = Some(clock::now());
                    attached.insert(if row.role == Role::YamlEvent {
                        "libyaml for Ruby"
                    } else {
                        &row.name
                    });
                }
                Err(error) => {
                    tracing::debug!("cannot probe {} in {:?}: {error:#}", row.symbol, known.name);
                    self.losses.add(Loss::AttachFailed, 1);
                    self.free_slots.push(slot);
                }
            }
        }
        if !attached.is_empty() {
            tracing::info!("probing {:?} for {}", known.name, Vec::from_iter(attached).join(", "));
        }
    }

    /// Detaches the functions that have been hit more than `max_rate` times a second.
    pub fn shed(&mut self, elapsed: Duration, max_rate: u64, rest: Duration) -> Vec<Fact> {
        let (Some(uprobes), mut facts) = (&self.uprobes, Vec::new()) else { return Vec::new() };
        for known in self.binaries.values_mut() {
            for (found, state) in &mut known.functions {
                let State::Attached { slot, hits, busy_checks, probes } = state else { continue };
                let before = std::mem::replace(hits, uprobes.hits(*slot));
                let hits_per_second =
                    (hits.saturating_sub(before) as f64 / elapsed.as_secs_f64()) as u64;
                *busy_checks = if hits_per_second > max_rate { *busy_checks + 1 } else { 0 };
                if *busy_checks == BUSY_CHECKS {
                    let function = self.functions[found.name].symbol.clone();
                    facts.push(Fact::ProbeDetached(ProbeDetached {
                        path: known.name.clone(),
                        function,
                        hits_per_second,
                    }));
                    self.losses.add(Loss::TooFrequent, 1);
                    self.free_slots.push(*slot);
                    Uprobe::detach_all(std::mem::take(probes));
                    *state = State::Resting { until: clock::now() + rest };
                }
            }
        }
        facts
    }

    pub fn drop_overwritten(&mut self) {
        let mut buffer = [0; 1024];
        while let Some(Ok(events)) =
            self.inotify.as_mut().map(|inotify| inotify.read_events(&mut buffer))
        {
            for event in events {
                self.forget(|_, known| known.watch.as_ref() == Some(&event.wd));
            }
        }
    }

    pub fn forget(&mut self, which: impl Fn(&FileId, &Known) -> bool) {
        let mut links = Vec::new();
        for (_, known) in
            self.binaries.extract_if(|identity, known| which(identity, known)).collect::<Vec<_>>()
        {
            // Two versions of one file share a watch.
            let watch = known.watch.filter(|watch| {
                self.binaries.values().all(|other| other.watch.as_ref() != Some(watch))
            });
            if let Some((watch, inotify)) = watch.zip(self.inotify.as_ref()) {
                let _ = inotify.watches().remove(watch);
            }
            for (_, state) in known.functions {
                if let State::Attached { slot, probes, .. } = state {
                    self.free_slots.push(slot);
                    links.extend(probes);
                }
            }
        }
        Uprobe::detach_all(links);
    }
}

impl Known {
    pub fn has_rested(&self) -> bool {
        self.functions
            .iter()
            .any(|(_, state)| matches!(state, State::Resting { .. }) && state.is_due())
    }
}

impl State {
    fn is_due(&self) -> bool {
        match self {
            Self::Waiting => true,
            Self::Attached { .. } => false,
            Self::Resting { until } => clock::now() >= *until,
        }
    }
}
