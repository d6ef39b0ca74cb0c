//! Finds out who writes last to new memory, with hardware watchpoints.
//!
//! An allocator gives the same bytes to one caller after another, until one of them keeps them. So the
//! first to touch a page may be a buffer that was freed at once, but the last to write is the owner.
//! A pool that replaces its buffers slowly would pass for that, so some addresses get a second look.

use std::{
    fs::File,
    hash::{BuildHasher, RandomState},
    io,
    ops::Range,
    time::Duration,
};

use agent_common::touch::MAX_WATCHES;
use model::Moment;

use super::{
    pages::Pages,
    probe::Probe,
    stacks::{Stack, Stacks},
    witness::Witness,
};
use crate::linux::{pagemap::Pagemap, perf::Event, processes};

/// Each hit costs the workload a trap. An address with this many is in constant use, and is no leak.
const MAX_HITS: u16 = 400;
/// A write counts as the last if no other has followed for this long.
const QUIET: Duration = Duration::from_millis(600);
/// A watch is given up after this many readings.
const MAX_READINGS: u32 = 3;
/// A watchpoint belongs to one thread, so each address needs one for each of them.
const MAX_THREADS: usize = 16;
const MAX_WRITES: usize = 128;

#[derive(Default)]
pub struct Watches {
    armed: Vec<Watch>,
    pub writes: Vec<Write>,
    /// Whether the kernel has refused a watchpoint. A debugger or another search may hold them all.
    pub was_refused: bool,
}

struct Watch {
    _events: Vec<Event>,
    address: u64,
    /// See [`Write::near`]. It is `None` for a second look.
    near: Option<Stack>,
    since: Moment,
    readings: u32,
}

pub struct Write {
    pub stack: Stack,
    /// The first toucher of the memory next to the watched address.
    pub near: Stack,
    pub written: Moment,
    pub witness: Witness,
    /// Whether a second look saw no further write; `None` until there has been one.
    pub has_stayed_quiet: Option<bool>,
}

impl Watches {
    /// Ends the watches that have an answer, or will get none.
    pub fn collect(&mut self, now: Moment, probe: &mut Probe, stacks: &mut Stacks, memory: &File) {
        let mut settled = Vec::new();
        self.armed.retain_mut(|watch| {
            watch.readings += 1;
            let touch = probe.writes.get(&watch.address, 0).ok().map(|touch| touch.0);
            match (touch, &watch.near) {
                (_, None) if now - watch.since >= QUIET => {
                    let is_own = |write: &&mut Write| write.witness.address == watch.address;
                    if let Some(write) = self.writes.iter_mut().find(is_own) {
                        write.has_stayed_quiet = Some(touch.is_none());
                    }
                    false
                }
                (Some(touch), Some(_)) if touch.count >= MAX_HITS.into() => false,
                (Some(touch), Some(near)) if now - Moment(touch.time) >= QUIET => {
                    settled.push((watch.address, near.clone(), touch));
                    false
                }
                _ => watch.readings < MAX_READINGS || now - watch.since < 2 * QUIET,
            }
        });
        let ended = probe.writes.keys().flatten().filter(|key| !self.is_watching(*key));
        for address in ended.collect::<Vec<_>>() {
            let _ = probe.writes.remove(&address);
        }

        let found = stacks.of(&settled.iter().map(|(.., touch)| touch).collect::<Vec<_>>(), memory);
        for ((address, near, touch), stack) in settled.into_iter().zip(found) {
            self.writes.extend(stack.map(|stack| Write {
                stack,
                near,
                written: Moment(touch.time),
                witness: Witness::new(address, Some(touch.written)),
                has_stayed_quiet: None,
            }));
        }
        self.writes.drain(..self.writes.len().saturating_sub(MAX_WRITES));
    }

    /// Marks the writes that were not the last after all, and forgets the memory that was given back.
    pub fn check(&mut self, pagemap: &Pagemap, memory: &File) {
        self.writes.retain_mut(|write| {
            let page = pagemap.page(write.witness.address);
            if page.is_in_memory() {
                write.witness.check(memory);
            }
            page.is_held()
        });
    }

    /// Sets the free watchpoints: one for a second look, and the others next to pages that were touched
    /// in the `latest` interval.
    pub fn arm(
        &mut self,
        pid: u32,
        (pages, latest): (&Pages, Range<Moment>),
        probe: &Probe,
        pagemap: &Pagemap,
    ) {
        let recent: Vec<_> = pages.0.iter().filter(|(_, own)| own.touched > latest.start).collect();
        let Some(program) = probe.on_write().filter(|_| !recent.is_empty()) else { return };
        let mut threads = processes::threads(pid);
        threads.sort_by_key(|thread| recent.iter().all(|(_, page)| page.thread != *thread));
        threads.truncate(MAX_THREADS);

        let is_looking = self.armed.iter().any(|watch| watch.near.is_none());
        let unchecked =
            self.writes.iter().find(|own| own.has_stayed_quiet.is_none() && !is_looking);
        let second_look = unchecked.map(|write| (write.witness.address, None));
        let fresh = (0..2 * MAX_WATCHES).filter_map(|_| {
            let random = RandomState::new().hash_one(());
            let (address, page) = recent[(random >> 32) as usize % recent.len()];
            Some((pages.frontier(*address, pagemap, random)?, Some(page.stack.clone())))
        });

        let free = MAX_WATCHES as usize - self.armed.len();
        for (address, near) in second_look.into_iter().chain(fresh).take(free) {
            if self.is_watching(address) {
                continue;
            }
            let watch = |thread: &u32| Event::on_writes(*thread, program, address, MAX_HITS);
            let has_ended = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
            let opened =
                threads.iter().map(watch).filter(|own| !own.as_ref().is_err_and(has_ended));
            // An address that is watched in only some threads could seem quiet while it is in use.
            let Ok(events) = opened.collect() else {
                self.was_refused = true;
                return;
            };
            self.armed.push(Watch {
                _events: events,
                address,
                near,
                since: latest.end,
                readings: 0,
            });
        }
    }

    pub fn disarm(&mut self) {
        self.armed.clear();
    }

    fn is_watching(&self, address: u64) -> bool {
        self.armed.iter().any(|watch| watch.address == address)
    }
}
