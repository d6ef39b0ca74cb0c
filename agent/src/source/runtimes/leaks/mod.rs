//! The worker that looks for the code that leaks, in the processes that the engine asks about.

mod budget;
mod choice;
mod growth;
mod search;
mod surveys;

use std::{
    collections::{HashMap, hash_map::Entry},
    time::{Duration, Instant},
};

use model::{Fact, Loss, SiteSearch};
use rustix::time::{ClockId, clock_gettime};

use self::budget::{Account, Budget};
pub use self::search::Search;
use crate::{
    linux::{process_memory::Error, processes},
    worker::{Spec, Task, Work},
};

const MAX_SEARCHES: usize = 16;
/// The engine asks more often than this while it is interested in a process.
const IDLE_TIMEOUT: Duration = Duration::from_mins(6);

#[derive(Default)]
pub struct Searcher {
    by_pid: HashMap<u32, Running>,
    budget: Budget,
}

struct Running {
    search: Search,
    asked: Instant,
    is_warned: bool,
    account: Account,
}

impl Work for Searcher {
    type Job = (u32, SiteSearch);
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "leaks",
        queue: 64,
        timeout: Duration::from_secs(10),
        queue_full: Loss::TooManySearches,
        timed_out: Some(Loss::SearchFailed),
    };

    fn run(&mut self, (pid, wanted): Self::Job, task: &Task<Self>) {
        if !task.begin(format_args!("the heap of process {pid}")) {
            return;
        }
        let is_over = |own: &Running| match wanted {
            SiteSearch::Early => own.search.is_sampling(),
            SiteSearch::Warned => false,
            SiteSearch::Ended => true,
        };
        if self.by_pid.get(&pid).is_some_and(|own| is_over(own) || own.search.has_ended()) {
            self.by_pid.remove(&pid);
        }
        if wanted != SiteSearch::Ended
            && let Err(error) = self.read(pid, wanted == SiteSearch::Warned, task)
            && !matches!(error.downcast_ref(), Some(Error::Ended))
            && processes::start_time(pid).is_some()
        {
            tracing::debug!("cannot look for a leak in process {pid}: {error}");
            task.lose(Loss::SearchFailed, 1);
        }
    }

    fn next_wake(&self) -> Option<Instant> {
        self.by_pid.values().map(|running| running.asked + IDLE_TIMEOUT).min()
    }

    fn wake(&mut self, _: &Task<Self>) {
        self.by_pid.retain(|_, running| running.asked.elapsed() < IDLE_TIMEOUT);
    }

    fn successor(&self) -> Option<Self> {
        Some(Self::default())
    }
}

impl Searcher {
    fn read(&mut self, pid: u32, is_warned: bool, task: &Task<Self>) -> anyhow::Result<()> {
        let now = Instant::now();
        if !self.by_pid.contains_key(&pid) && !self.make_room(is_warned) {
            // An early search is only a head start, so nothing is lost without it.
            task.lose(Loss::TooManySearches, is_warned.into());
            return Ok(());
        }
        let searches = self.by_pid.keys().filter(|other| **other != pid).count() + 1;
        let running = match self.by_pid.entry(pid) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Running::begin(pid)?),
        };
        (running.asked, running.is_warned) = (now, is_warned);
        let Some(grant) = self.budget.grant(&mut running.account, is_warned, now) else {
            return Ok(());
        };

        // The start is not charged, or a short warning would be over before its first readings.
        if is_warned {
            running.search.allow_sampling()?;
        }
        let cpu_before = cpu_time();
        let found = running.search.advance();
        grant.charge(cpu_time().saturating_sub(cpu_before), searches);
        task.answer(Fact::Sites { pid, sites: found?.map(Box::new) });
        Ok(())
    }

    /// Returns whether one more search fits. A warned one takes the place of an early one.
    fn make_room(&mut self, is_warned: bool) -> bool {
        self.by_pid.retain(|_, running| !running.search.has_ended());
        if is_warned && self.by_pid.len() == MAX_SEARCHES {
            self.by_pid.extract_if(|_, running| !running.is_warned).next();
        }
        self.by_pid.len() < MAX_SEARCHES
    }
}

impl Running {
    fn begin(pid: u32) -> anyhow::Result<Self> {
        let search = Search::begin(pid)?;
        Ok(Self { search, asked: Instant::now(), is_warned: false, account: Account::default() })
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_warned_search_displaces_another_and_only_an_early_one() {
        let running =
            |is_warned| Running { is_warned, ..Running::begin(std::process::id()).unwrap() };
        let by_pid = (0..MAX_SEARCHES as u32).map(|pid| (pid, running(pid != 3))).collect();
        let mut searcher = Searcher { by_pid, ..Searcher::default() };
        assert!(!searcher.make_room(false));
        assert!(searcher.make_room(true));
        assert!(searcher.by_pid.insert(3, running(true)).is_none());
        assert!(!searcher.make_room(true));
    }
}
