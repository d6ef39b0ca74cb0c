//! Choosing what a full journal gives up.
//!
//! Incidents, which tell the story of a kill, may fill three quarters of it whatever else happens.
//! The other events may fill the last quarter. Each kind can use what the other leaves. Within a
//! kind, the workload with the most gives up its oldest events, and among small ones the oldest go.
//!
//! The newest file is never touched, so the last kill can always be explained.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    fs,
    fs::File,
    io,
    io::{BufRead, BufReader, BufWriter, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use model::{
    Holder,
    event::EventType,
    format::{Format, MAX_JOURNAL_LINE, journal_file_name},
};
use serde::Deserialize;

/// A workload with less than this fraction of the journal is not singled out.
const SMALL_SHARE: u64 = 64;
/// Readers take no notice of this name.
const DRAFT: &str = "journal.draft";

pub struct Target {
    pub bytes: u64,
    pub files: usize,
}

/// One workload's events of one kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Account {
    is_incident: bool,
    holder: Holder,
}

/// The bytes that each account has in each file, less those that are chosen to go.
#[derive(Default)]
struct Ledger {
    by_file: BTreeMap<u64, BTreeMap<Account, u64>>,
    by_account: BTreeMap<Account, u64>,
    /// Of the other events, and of incidents.
    by_kind: [u64; 2],
    thinned: BTreeSet<u64>,
}

/// Brings the files with these numbers within the target. Returns how many events that dropped.
pub fn thin(directory: &Path, numbers: &[u64], target: Target) -> io::Result<u64> {
    let Some(&newest) = numbers.last() else { return Ok(0) };
    let mut ledger = Ledger::default();
    for &number in numbers {
        ledger.by_file.insert(number, BTreeMap::new());
        for_each_event(&directory.join(journal_file_name(number)), |account, line| {
            ledger.add(number, account, line.len() as u64);
            Ok(())
        })?;
    }
    ledger.choose_bytes(newest, target.bytes);
    ledger.choose_files(newest, target.files);

    let mut dropped = 0;
    for &number in &numbers[..numbers.len() - 1] {
        let kept = ledger.by_file.get(&number).filter(|kept| !kept.is_empty());
        if kept.is_none() || ledger.thinned.contains(&number) {
            dropped += rewrite(directory, number, kept)?;
        }
    }
    Ok(dropped)
}

impl Ledger {
    fn add(&mut self, file: u64, account: Account, bytes: u64) {
        *self.by_file.entry(file).or_default().entry(account).or_default() += bytes;
        *self.by_account.entry(account).or_default() += bytes;
        self.by_kind[usize::from(account.is_incident)] += bytes;
    }

    fn remove(&mut self, file: u64, account: Account) {
        let Some(accounts) = self.by_file.get_mut(&file) else { return };
        let Some(bytes) = accounts.remove(&account) else { return };
        if accounts.is_empty() {
            self.by_file.remove(&file);
        }
        *self.by_account.entry(account).or_default() -= bytes;
        self.by_kind[usize::from(account.is_incident)] -= bytes;
        self.thinned.insert(file);
    }

    fn size(&self) -> u64 {
        let header = Format::JOURNAL.header().len() + 1;
        self.by_kind.iter().sum::<u64>() + (self.by_file.len() * header) as u64
    }

    fn choose_bytes(&mut self, newest: u64, target: u64) {
        self.cut(false, target / 4, newest, target);
        self.cut(true, 0, newest, target);
        self.cut(false, 0, newest, target);
    }

    /// Drops events of one kind until the target is met, or only `floor` bytes of them are left.
    fn cut(&mut self, is_incident: bool, floor: u64, newest: u64, target: u64) {
        let is_done = |ledger: &Self| {
            ledger.size() <= target || ledger.by_kind[usize::from(is_incident)] <= floor
        };
        let mut largest: BinaryHeap<_> = self
            .by_account
            .iter()
            .filter(|(account, _)| account.is_incident == is_incident)
            .map(|(account, bytes)| (*bytes, *account))
            .collect();
        while let Some((bytes, account)) = largest.pop()
            && bytes > target / SMALL_SHARE
            && !is_done(self)
        {
            let mut files = self.by_file.range(..newest);
            if let Some((&oldest, _)) = files.find(|(_, accounts)| accounts.contains_key(&account))
            {
                self.remove(oldest, account);
                largest.push((self.by_account[&account], account));
            }
        }
        let oldest_first: Vec<_> = self
            .by_file
            .range(..newest)
            .flat_map(|(file, accounts)| accounts.keys().map(|account| (*file, *account)))
            .filter(|(_, account)| account.is_incident == is_incident)
            .collect();
        for (file, account) in oldest_first {
            if is_done(self) {
                break;
            }
            self.remove(file, account);
        }
    }

    /// Whole files go: first those with no incident, and then those of the largest workloads alone.
    fn choose_files(&mut self, newest: u64, target: usize) {
        let worth = |account: &Account| (account.is_incident, Reverse(self.by_account[account]));
        let mut files: Vec<_> = self
            .by_file
            .range(..newest)
            .map(|(file, accounts)| (accounts.keys().map(worth).max(), *file))
            .collect();
        files.sort_unstable();
        files.truncate(self.by_file.len().saturating_sub(target));
        for (_, file) in files {
            self.by_file.remove(&file);
        }
    }
}

/// Leaves only these accounts' events in a file, or with none removes it. Returns how many went.
fn rewrite(
    directory: &Path,
    number: u64,
    kept: Option<&BTreeMap<Account, u64>>,
) -> io::Result<u64> {
    let path = directory.join(journal_file_name(number));
    let mut dropped = 0;
    let Some(kept) = kept else {
        for_each_event(&path, |_, _| {
            dropped += 1;
            Ok(())
        })?;
        return fs::remove_file(path).map(|()| dropped);
    };
    let draft = directory.join(DRAFT);
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let mut copy = BufWriter::new(&file);
    // The file's own header, which may be of another version.
    let mut header = Vec::new();
    BufReader::new(File::open(&path)?).take(MAX_JOURNAL_LINE).read_until(b'\n', &mut header)?;
    if Format::JOURNAL.version_in(&header).is_some() {
        copy.write_all(&header)?;
    }
    for_each_event(&path, |account, line| {
        if kept.contains_key(&account) {
            return copy.write_all(line);
        }
        dropped += 1;
        Ok(())
    })?;
    copy.flush()?;
    // A file's age is that of its last event.
    file.set_modified(fs::metadata(&path)?.modified()?)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    Ok(dropped)
}

/// A line that cannot be read counts as one of the node's own events, so it too is bounded.
fn for_each_event(
    path: &Path,
    mut visit: impl FnMut(Account, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    #[derive(Default, Deserialize)]
    struct Summary {
        #[serde(rename = "type")]
        kind: String,
        cgroup: Option<String>,
        pod: Option<String>,
    }

    let mut file = BufReader::new(File::open(path)?);
    let mut line = Vec::new();
    let mut is_first = true;
    while file.by_ref().take(MAX_JOURNAL_LINE).read_until(b'\n', &mut line)? > 0 {
        if !(is_first && Format::JOURNAL.version_in(&line).is_some()) {
            let Summary { kind, cgroup, pod } = serde_json::from_slice(&line).unwrap_or_default();
            let holder = cgroup.map_or_else(|| Holder::of(pod), |path| Holder::of_workload(&path));
            let is_incident = EventType::named(&kind).is_some_and(|known| known.is_incident);
            visit(Account { is_incident, holder }, &line)?;
        }
        is_first = false;
        line.clear();
    }
    Ok(())
}
