//! Takes the readings of one process.

use std::{fs, ops::Range, sync::Arc, time::Instant};

use anyhow::Context;
use model::{
    SiteSearch,
    survey::{Outside, Reading, Survey},
};
use procfs::process::Process;
use runtimes::{Look, Plan, Sampling, memory::Error};

use super::{
    super::{files, memory::Memory, touches::Sampler},
    freed, outside,
};
use crate::source::process::mapping;

/// A process runs on while it is read, and may free a table meanwhile. So only this many failed
/// readings in a row are an error.
const MAX_FAILURES: u32 = 3;

pub struct Search {
    memory: Arc<Memory>,
    /// Its `sampling` is taken when the sampler starts.
    plan: Plan,
    sampler: Option<Sampler>,
    /// Where glibc has its variables.
    library_data: Option<Range<u64>>,
    opened: Instant,
    /// When the sampling began, or else the search.
    began: Instant,
    first_resident: f64,
    failures: u32,
}

impl Search {
    /// Fails while a runtime is still starting.
    pub fn begin(pid: u32) -> anyhow::Result<Self> {
        let memory = Arc::new(Memory::open(pid)?);
        Ok(Self {
            plan: plan(&memory)?,
            memory,
            sampler: None,
            library_data: freed::find_library_data(pid),
            opened: Instant::now(),
            began: Instant::now(),
            first_resident: private_bytes(pid)?,
            failures: 0,
        })
    }

    pub fn pid(&self) -> u32 {
        self.memory.pid
    }

    /// Whether the process is paying for this search.
    pub fn is_sampling(&self) -> bool {
        self.sampler.is_some()
    }

    pub fn has_ended(&self) -> bool {
        self.memory.has_ended()
    }

    /// Lets the search sample the process from now on, if it has to. That costs the process a little.
    pub fn allow_sampling(&mut self, wanted: SiteSearch) -> Result<(), Error> {
        let is_wanted = |sampling: &mut Sampling| match sampling {
            Sampling::BesideHeap(_) => wanted == SiteSearch::BesideHeap,
            Sampling::Native | Sampling::Python(_) => wanted == SiteSearch::Warned,
        };
        let Some(sampling) = self.plan.sampling.take_if(is_wanted) else { return Ok(()) };
        match Sampler::new(self.memory.clone(), sampling) {
            Ok(sampler) => self.sampler = Some(sampler),
            Err(error) => {
                self.plan.obstacle = Some(format!(
                    "No code is named, because the page faults could not be sampled: {}.",
                    error.root_cause()
                ));
            }
        }
        // The readings of a heap go on as they were.
        if wanted == SiteSearch::Warned {
            self.began = Instant::now();
            self.first_resident = private_bytes(self.memory.pid)?;
        }
        Ok(())
    }

    /// Takes one more reading. A walk of the heap costs as much as dozens of those.
    pub fn advance(&mut self, may_walk: bool) -> Result<Reading, Error> {
        let seconds = self.began.elapsed().as_secs_f64().round();
        let (memory, resident) = (&self.memory.visit(), &self.memory.resident());
        let look = Look { memory, resident, may_walk };
        let mut results: Vec<_> =
            self.plan.surveys.iter_mut().map(|survey| survey.read(&look)).collect();
        let heap = self.plan.collected_heap.as_ref();
        let resident_bytes = private_bytes(self.memory.pid)?;
        let freed = match &self.library_data {
            Some(data) if may_walk => {
                freed::read(data, memory, &self.memory.pagemap, resident_bytes)
            }
            _ => None,
        };
        let outside = outside::read(heap, &self.memory, memory);
        results.push(Ok(outside.map(|outside| Survey::Outside(Outside { freed, ..outside }))));
        if let Some(sampler) = &mut self.sampler {
            results.push(
                sampler.read().map(|touches| Some(Survey::Touches(touches))).map_err(Error::Io),
            );
        }

        self.failures = if results.iter().all(Result::is_ok) { 0 } else { self.failures + 1 };
        let surveys = results.into_iter().map(|result| match result {
            Err(Error::Io(_) | Error::Implausible) if self.failures < MAX_FAILURES => Ok(None),
            result => result,
        });
        Ok(Reading {
            seconds,
            clock_seconds: self.opened.elapsed().as_secs_f64(),
            resident_bytes: resident_bytes as u64,
            surveys: surveys.collect::<Result<_, _>>()?,
            resident_growth: resident_bytes - self.first_resident,
            obstacle: self.plan.obstacle.clone(),
        })
    }
}

/// Asks the process's runtime how to search it. Without one, it is native code.
fn plan(memory: &Memory) -> anyhow::Result<Plan> {
    let pid = memory.pid;
    let mappings = mapping::of(pid);
    let path = fs::read_link(format!("/proc/{pid}/exe"))?;
    let program =
        mappings.iter().find(|mapping| mapping.path == path).context("it maps no program")?;
    let libraries = mappings
        .iter()
        .filter(|mapping| mapping.path != path && runtimes::may_be_in(&mapping.name()));

    let mut best = None;
    for mapping in [program].into_iter().chain(libraries) {
        let file = files::open(pid, mapping).context("its binary cannot be opened")?;
        let found = runtimes::probe(&mapping.name(), &file, |_| true)?;
        let candidate = found.map(|found| (found, file, mapping.code_base));
        best = best.into_iter().chain(candidate).min_by_key(|(found, ..)| found.rank);
    }
    Ok(match best {
        Some((found, file, code_base)) => found.build.plan(&file, code_base, &memory.visit())?,
        None => Plan::sampling(Sampling::Native),
    })
}

/// The process's own memory, with what is in swap. Unlike `smaps`, this takes no lock that the process
/// could wait for. A process that is exiting has no such figure.
pub(super) fn private_bytes(pid: u32) -> Result<f64, Error> {
    let status = Process::new(pid as i32).and_then(|process| process.status()).ok();
    let kib = status.and_then(|status| Some(status.rssanon? + status.vmswap.unwrap_or(0)));
    Ok(kib.ok_or(Error::Ended)? as f64 * 1024.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Says for each reading whether it succeeds.
    struct Flaky(std::vec::IntoIter<bool>);

    impl runtimes::Survey for Flaky {
        fn read(&mut self, _: &Look) -> Result<Option<Survey>, Error> {
            if self.0.next().unwrap() { Ok(None) } else { Err(Error::Implausible) }
        }
    }

    #[test]
    fn only_the_third_torn_reading_in_a_row_is_an_error() {
        let readings = vec![false, false, true, false, false, false];
        let mut search = Search::begin(std::process::id()).unwrap();
        search.plan = Plan::survey(Flaky(readings.into_iter()));
        let is_ok = [(); 6].map(|()| search.advance(true).is_ok());
        assert_eq!(is_ok, [true, true, true, true, true, false]);
    }
}
