//! Opens workloads' files, hashes their content and checks its syntax, within a budget that the
//! workloads share.
//!
//! A hash never leaves the sources. Each content gets a serial number instead, its *edition*.

use std::{
    collections::HashMap,
    fs::File,
    hash::{BuildHasher, RandomState},
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
    sync::{Arc, Mutex, OnceLock},
};

use model::{Holder, change::Syntax};

use super::{
    budget::{Budget, Rate},
    syntax,
};
use crate::{source::bpf::OnDemand, worker::lock};

/// A workload may have 8 MiB examined at once, and then 32 KiB a second.
const WORKLOAD_BUDGET: Rate = Rate { burst: 8 << 20, bytes_per_second: 32 << 10 };
const NODE_BUDGET: Rate = Rate { burst: 128 << 20, bytes_per_second: 512 << 10 };
const MAX_CACHED_CHECKS: usize = 4096;
/// How many recent contents of one file are remembered.
const MAX_EDITIONS: usize = 8;

#[derive(Clone, Default)]
pub struct Examiner {
    /// The hasher has a random key, so a hash means nothing outside this process.
    hasher: RandomState,
    state: Arc<Mutex<State>>,
    /// The program that tells whether a file is leased. It is set before any file is opened.
    is_leased: Arc<OnceLock<OnDemand>>,
}

#[derive(Default)]
struct State {
    /// The results by content and format. Replicas share them, and so do a volume's unchanged keys.
    checks: HashMap<(u64, &'static str), Option<Syntax>>,
    budget: Budget,
    refusals: u64,
}

impl Examiner {
    pub fn check_leases_with(&self, program: OnDemand) {
        self.is_leased.get_or_init(|| program);
    }

    /// Opens for reading the very file that an `O_PATH` descriptor refers to. Returns `None` for
    /// anything but a regular file, and for a file that is leased: the open would send its holder SIGIO.
    pub fn open(&self, handle: &File) -> Option<File> {
        let descriptor = handle.as_raw_fd();
        let may_be_leased = |program: &OnDemand| program.run(&[descriptor as u64]).ok() != Some(0);
        if !handle.metadata().ok()?.is_file() || self.is_leased.get().is_some_and(may_be_leased) {
            return None;
        }
        let path = format!("/proc/self/fd/{descriptor}");
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()
    }

    pub fn hash(&self, content: &[u8]) -> u64 {
        self.hasher.hash_one(content)
    }

    /// Charges work on this many bytes to a workload. Returns false if it is over the budget.
    pub fn spend(&self, holder: Holder, bytes: u64) -> bool {
        let mut state = lock(&self.state);
        let is_granted = state.budget.spend([WORKLOAD_BUDGET, NODE_BUDGET], holder, bytes);
        state.refusals += u64::from(!is_granted);
        is_granted
    }

    /// Returns how often the budget has refused work since the last call.
    pub fn take_refusals(&self) -> u64 {
        std::mem::take(&mut lock(&self.state).refusals)
    }

    /// Checks content with this hash in the format that its file's name implies.
    pub fn check(&self, holder: Holder, name: &Path, hash: u64, content: &[u8]) -> Option<Syntax> {
        let format = syntax::format_of(name)?;
        let key = (hash, format.name());
        if let Some(known) = lock(&self.state).checks.get(&key) {
            return *known;
        }
        if !self.spend(holder, content.len() as u64) {
            return None;
        }

        let result = syntax::check(format, content);
        let mut state = lock(&self.state);
        if state.checks.len() == MAX_CACHED_CHECKS {
            state.checks.clear();
        }
        state.checks.insert(key, result);
        result
    }
}

/// The hashes and the editions of one file's recent contents, with the newest last.
#[derive(Clone, Default)]
pub struct History(Vec<(u64, u32)>);

impl History {
    pub fn newest_hash(&self) -> Option<u64> {
        self.0.last().map(|(hash, _)| *hash)
    }

    pub fn contents(&self) -> impl Iterator<Item = (u64, u32)> {
        self.0.iter().copied()
    }

    pub fn edition_of(&self, hash: u64) -> Option<u32> {
        self.0.iter().find(|(known, _)| *known == hash).map(|(_, edition)| *edition)
    }

    /// Makes this content the newest.
    pub fn push(&mut self, hash: u64, edition: u32) {
        self.0.retain(|(known, _)| *known != hash);
        if self.0.len() == MAX_EDITIONS {
            self.0.remove(0);
        }
        self.0.push((hash, edition));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workload_that_uses_up_its_budget_leaves_anothers() {
        let examiner = Examiner::default();
        let granted = (0..20).filter(|_| examiner.spend(Holder(1), 1 << 20)).count();
        assert_eq!((granted, examiner.take_refusals()), (8, 12));
        assert!(examiner.spend(Holder(2), 1 << 20));
    }
}
