//! Finds the native or Python code that a process grows in, from who touches its new memory.
//!
//! The [`probe`] samples page faults, and [`stacks`] names their calls. Only the [`pages`] that the
//! process keeps count. Where [`watches`] show who wrote there last, the [`blame`] goes to that code.

mod blame;
mod native;
mod pages;
mod probe;
mod stacks;
mod watches;
mod witness;

use std::{fs::File, io, time::Duration};

use agent_common::touch::{MAX_FAULTS, PAGE_BYTES};
use model::{Bytes, Moment, event::Site};

use self::{
    pages::{Page, Pages},
    probe::Probe,
    stacks::Stacks,
    watches::Watches,
    witness::Witness,
};
use super::{files::Files, python::Interpreter};
use crate::linux::{clock, pagemap::Pagemap, perf::Event};

const FIRST_SHIFT: u32 = 4;
const MAX_SHIFT: u32 = 16;
/// An answer waits for this many readings, so that the watches can correct a first toucher.
const MIN_READINGS: u32 = 6;
/// Once readings are this far apart, the sampling pauses after every few of them.
const SLOW_INTERVAL: Duration = Duration::from_secs(5);
const READINGS_BETWEEN_PAUSES: u32 = 2;
const READINGS_IN_PAUSE: u32 = 6;

pub struct Sampler {
    pid: u32,
    memory: File,
    pagemap: Pagemap,
    probe: Probe,
    /// These are empty during a pause.
    events: Vec<Event>,
    shift: u32,
    stacks: Stacks,
    pages: Pages,
    watches: Watches,
    began: Moment,
    last_reading: Moment,
    readings: u32,
    /// The readings that came after a slow interval.
    slow_readings: u32,
    /// The time for which the samples are complete.
    sampled: Duration,
}

impl Sampler {
    pub fn start(pid: u32, memory: File, python: Option<Interpreter>) -> anyhow::Result<Self> {
        let mut probe = Probe::load(python.as_ref().map(|own| own.layout).unwrap_or_default())?;
        probe.set_shift(FIRST_SHIFT)?;
        Ok(Self {
            pid,
            memory,
            pagemap: Pagemap::open(pid)?,
            events: probe.sample_faults(pid)?,
            probe,
            shift: FIRST_SHIFT,
            stacks: Stacks::new(Files::of(pid), python),
            pages: Pages::default(),
            watches: Watches::default(),
            began: clock::now(),
            last_reading: clock::now(),
            readings: 0,
            slow_readings: 0,
            sampled: Duration::ZERO,
        })
    }

    /// Takes a reading. Returns each site with its share of the lasting growth.
    pub fn read(&mut self) -> io::Result<Vec<(Site, f64)>> {
        let now = clock::now();
        let since = std::mem::replace(&mut self.last_reading, now);
        if !self.events.is_empty() {
            self.take_faults(now - since)?;
        }
        self.pages.check(&self.pagemap, &self.memory);
        self.watches.collect(now, &mut self.probe, &mut self.stacks, &self.memory);
        self.watches.check(&self.pagemap, &self.memory);
        self.readings += 1;
        self.slow_readings += u32::from(now - since >= SLOW_INTERVAL);
        self.prepare_next(since, now)?;

        if self.readings < MIN_READINGS {
            return Ok(Vec::new());
        }
        let mut sites = blame::sites(&self.pages, &self.watches.writes, now, now - self.began);
        for (site, _) in &mut sites {
            site.growth_bytes = Bytes((site.growth_bytes.as_f64() * self.scale()) as u64);
            site.count = (site.count as f64 * self.scale()) as u64;
        }
        Ok(sites)
    }

    /// Whether first touchers go unchecked for want of watchpoints.
    pub fn lacks_watchpoints(&self) -> bool {
        let is_refused = self.watches.was_refused && self.watches.writes.is_empty();
        self.probe.on_write().is_none() || is_refused
    }

    /// An estimate of all the memory that the process has touched since the start, and still holds.
    pub fn held_bytes(&self) -> f64 {
        self.pages.0.values().map(|page| page.weight.bytes as f64).sum::<f64>() * self.scale()
    }

    /// The sampled time stands for the pauses too.
    fn scale(&self) -> f64 {
        (self.last_reading - self.began).as_secs_f64() / self.sampled.as_secs_f64().max(1e-3)
    }

    fn take_faults(&mut self, interval: Duration) -> io::Result<()> {
        let addresses: Vec<u64> =
            self.probe.faults.keys().flatten().take(MAX_FAULTS as usize).collect();
        // A full map has missed faults, and it would favour what came first.
        let is_complete = addresses.len() < MAX_FAULTS as usize;
        let mut faults = Vec::new();
        for &address in &addresses {
            self.pages.0.remove(&address);
            if is_complete
                && let Some(weight) = pages::weigh(address, self.shift, &self.pagemap)
                && let Ok(touch) = self.probe.faults.get(&address, 0)
            {
                faults.push((address, weight, touch.0));
            }
            let _ = self.probe.faults.remove(&address);
        }

        let records: Vec<_> = faults.iter().map(|(.., touch)| touch).collect();
        let stacks = self.stacks.of(&records, &self.memory);
        for (&(address, weight, ref touch), stack) in faults.iter().zip(stacks) {
            if let Some(stack) = stack {
                let (touched, thread) = (Moment(touch.time), touch.thread);
                let witness = Witness::new(address + PAGE_BYTES / 2, None);
                self.pages.insert(address, Page { stack, touched, thread, witness, weight });
            }
        }

        if is_complete {
            self.sampled += interval;
            let is_sparse = addresses.len() < MAX_FAULTS as usize / 6;
            self.shift = self.shift.saturating_sub((is_sparse && self.readings > 0).into());
        } else {
            self.shift = (self.shift + 2).min(MAX_SHIFT);
            self.pages.thin_to(self.shift);
        }
        self.probe.set_shift(self.shift)
    }

    /// Pauses or resumes the sampling, and sets the free watchpoints.
    fn prepare_next(&mut self, since: Moment, now: Moment) -> io::Result<()> {
        let phase = self.slow_readings % (READINGS_BETWEEN_PAUSES + READINGS_IN_PAUSE);
        if phase < READINGS_BETWEEN_PAUSES {
            if self.events.is_empty() {
                self.events = self.probe.sample_faults(self.pid)?;
            }
            self.watches.arm(self.pid, (&self.pages, since..now), &self.probe, &self.pagemap);
        } else if !self.events.is_empty() {
            self.events.clear();
            self.watches.disarm();
            // A young page may yet be freed, and nothing would see who touches its address next.
            self.pages.0.retain(|_, page| now - page.touched > (now - since) / 4);
        }
        Ok(())
    }
}
