//! Writing the journal: rare events, in numbered files that only their owner can read.
//!
//! Lines are added only to the newest file, and are on the disk when a write returns. No file is
//! added to after a crash or a failed write, so a torn record is always a file's last, and costs only
//! itself. To keep within its size the journal [thins out](thinning) older files. Each of those is
//! replaced by a rename, so a crash leaves either the old file or the new one.
//!
//! Only the agent that holds the lock on the directory writes in it.

mod thinning;

use std::{
    collections::BTreeMap,
    fs,
    fs::{DirBuilder, File, Metadata, TryLockError},
    io,
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use model::{
    Bytes, Loss, Losses,
    format::{Format, journal_file_name, journal_file_number},
};
use rustix::fs::Access;

/// Each file takes this fraction of the size and of the age allowed.
const FILES: u32 = 16;
/// However small those are, in case the agent restarts in a loop.
const MAX_FILES: usize = 1024;

pub struct Journal {
    directory: PathBuf,
    /// The same, open, for its lock.
    handle: File,
    max_size: Bytes,
    max_age: Duration,
    current: Option<Current>,
    losses: Arc<Losses>,
}

struct Current {
    file: File,
    size: u64,
    begun: Instant,
}

impl Journal {
    pub fn open(
        directory: &Path,
        max_size: Bytes,
        max_age: Duration,
        losses: Arc<Losses>,
    ) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        rustix::fs::access(directory, Access::WRITE_OK)?;
        let handle = File::open(directory)?;
        let journal =
            Self { directory: directory.into(), handle, max_size, max_age, current: None, losses };
        if journal.lock().is_ok() {
            journal.drop_aged()?;
        }
        Ok(journal)
    }

    /// Fails while another agent has the journal. Each write tries again, so a successor takes over.
    pub fn lock(&self) -> io::Result<()> {
        match self.handle.try_lock() {
            Err(TryLockError::WouldBlock) => Err(io::Error::new(
                ErrorKind::ResourceBusy,
                "another nodescope is writing it; stop that one, or give each a --state-dir of its own",
            )),
            // On a file system with no locks, a journal is still better than none.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(()),
        }
    }

    fn files(&self) -> io::Result<BTreeMap<u64, Metadata>> {
        let entries = fs::read_dir(&self.directory)?.flatten();
        Ok(entries
            .filter_map(|entry| {
                Some((journal_file_number(&entry.file_name())?, entry.metadata().ok()?))
            })
            .collect())
    }

    fn begin(&self) -> io::Result<Current> {
        let number = self.files()?.last_key_value().map_or(1, |(last, _)| last.saturating_add(1));
        let path = self.directory.join(journal_file_name(number));
        let mut file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        let header = Format::JOURNAL.header() + "\n";
        // On a full disk, leave no empty file behind for each attempt.
        file.write_all(header.as_bytes()).inspect_err(|_| _ = fs::remove_file(&path))?;
        self.handle.sync_all()?;
        Ok(Current { file, size: header.len() as u64, begun: Instant::now() })
    }

    /// Returns the files that are left.
    fn drop_aged(&self) -> io::Result<BTreeMap<u64, Metadata>> {
        let mut files = self.files()?;
        let is_old = |file: &Metadata| {
            let age = file.modified().ok().and_then(|modified| modified.elapsed().ok());
            age.is_some_and(|age| age > self.max_age)
        };
        for (number, _) in files.extract_if(.., |_, file| is_old(file)) {
            let _ = fs::remove_file(self.directory.join(journal_file_name(number)));
        }
        Ok(files)
    }

    fn prune(&self) -> io::Result<()> {
        let files = self.drop_aged()?;
        let size: u64 = files.values().map(Metadata::len).sum();
        if size > self.max_size.0 || files.len() > MAX_FILES {
            // Thinning reads the whole journal, so it makes room for some time to come.
            let target = thinning::Target {
                bytes: self.max_size.0 - self.max_size.0 / u64::from(FILES),
                files: MAX_FILES - MAX_FILES / FILES as usize,
            };
            let numbers: Vec<u64> = files.into_keys().collect();
            let dropped = thinning::thin(&self.directory, &numbers, target)?;
            self.losses.add(Loss::JournalEvicted, dropped);
        }
        Ok(())
    }
}

impl Write for Journal {
    /// Takes whole lines, and has them on the disk when it returns.
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        self.lock()?;
        let (max_size, max_age) = (self.max_size.0 / u64::from(FILES), self.max_age / FILES);
        let usable = self
            .current
            .take()
            .filter(|current| current.size < max_size && current.begun.elapsed() < max_age);
        let mut current = usable.map_or_else(|| self.begin(), Ok)?;
        current.file.write_all(lines)?;
        current.file.sync_data()?;
        current.size += lines.len() as u64;
        self.current = Some(current);
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.lock()?;
        // The lines are safe by now, so this is no failure to write them.
        if let Err(error) = self.prune() {
            tracing::warn!("cannot keep the journal within its size: {error}");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::PermissionsExt, time::SystemTime};

    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn open(directory: &Path, max_size: u64) -> Journal {
        Journal::open(directory, Bytes(max_size), DAY, Arc::default()).unwrap()
    }

    fn add(journal: &mut Journal, kind: &str, cgroup: &str, number: u32) {
        let line = serde_json::json!({"type": kind, "cgroup": cgroup, "number": number});
        journal.write_all(format!("{line}\n").as_bytes()).and_then(|()| journal.flush()).unwrap();
    }

    /// The numbers of the events of one type and cgroup, in the order in which they are stored.
    fn kept(journal: &Journal, kind: &str, cgroup: &str) -> Vec<u64> {
        let mut numbers = Vec::new();
        for number in journal.files().unwrap().into_keys() {
            let text =
                fs::read_to_string(journal.directory.join(journal_file_name(number))).unwrap();
            assert!(text.starts_with(&Format::JOURNAL.header()));
            let events =
                text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
            let own = events.filter(|event| event["type"] == kind && event["cgroup"] == cgroup);
            numbers.extend(own.map(|event| event["number"].as_u64().unwrap()));
        }
        numbers
    }

    #[test]
    fn a_flood_of_updates_or_of_kills_pushes_out_only_its_own_oldest() {
        for flood in ["config.update", "oom.kill"] {
            let directory = tempfile::tempdir().unwrap();
            let mut journal = open(directory.path(), 20_000);
            add(&mut journal, "oom.kill", "/quiet", 1);
            add(&mut journal, "config.update", "/quiet", 2);
            add(&mut journal, "oom.warning", "/flood", 3);
            (0..1000).for_each(|number| add(&mut journal, flood, "/flood", number));

            assert_eq!(kept(&journal, "oom.kill", "/quiet"), [1]);
            assert_eq!(kept(&journal, "config.update", "/quiet"), [2]);
            let warnings = kept(&journal, "oom.warning", "/flood").len();
            assert_eq!(warnings, usize::from(flood == "config.update"));
            let left = kept(&journal, flood, "/flood");
            assert_eq!(left, Vec::from_iter(1000 - left.len() as u64..1000));
            let evicted = journal.losses.get(Loss::JournalEvicted) as usize;
            assert_eq!(evicted + left.len() + warnings, 1001);
            assert!(journal.files().unwrap().values().map(Metadata::len).sum::<u64>() <= 20_000);
        }
    }

    #[test]
    fn a_kill_outlasts_the_updates_of_any_number_of_workloads_and_restarts() {
        let directory = tempfile::tempdir().unwrap();
        add(&mut open(directory.path(), 1 << 20), "oom.kill", "/quiet", 1);
        for number in 0..MAX_FILES as u32 {
            let line = format!("{{\"type\":\"config.update\",\"cgroup\":\"/{number}\"}}");
            let text = format!("{}\n{line}\n", Format::JOURNAL.header());
            fs::write(directory.path().join(journal_file_name(2 + u64::from(number))), text)
                .unwrap();
        }
        for max_size in [1 << 20, 10_000] {
            let mut journal = open(directory.path(), max_size);
            let before = journal.files().unwrap().len();
            add(&mut journal, "config.update", "/last", 2);
            assert!(journal.files().unwrap().len() < before);
            assert_eq!(kept(&journal, "oom.kill", "/quiet"), [1]);
        }
    }

    #[test]
    fn a_second_agent_writes_nothing_until_the_first_has_gone() {
        let directory = tempfile::tempdir().unwrap();
        let first = open(directory.path(), 1 << 20);
        let mut second = open(directory.path(), 1 << 20);
        assert!(second.write_all(b"{}\n").unwrap_err().to_string().contains("another nodescope"));
        drop(first);
        add(&mut second, "oom.kill", "/app", 1);
        assert_eq!(kept(&second, "oom.kill", "/app"), [1]);
    }

    #[test]
    fn it_stays_within_its_size_and_keeps_the_newest() {
        let directory = tempfile::tempdir().unwrap();
        let mut journal = open(directory.path(), 2000);
        for n in 0..100 {
            journal
                .write_all(format!("{n:99}\n").as_bytes())
                .and_then(|()| journal.flush())
                .unwrap();
        }
        let files = journal.files().unwrap();
        assert!((1600..=2000).contains(&files.values().map(Metadata::len).sum::<u64>()));
        let newest = directory.path().join(journal_file_name(*files.last_key_value().unwrap().0));
        assert!(fs::read_to_string(newest).unwrap().ends_with(" 99\n"));
    }

    #[test]
    fn it_is_private_and_drops_only_its_own_old_files() {
        let parent = tempfile::tempdir().unwrap();
        let directory = parent.path().join("state");
        open(&directory, 1 << 20).write_all(b"{}\n").unwrap();
        let (own, other) = (directory.join(journal_file_name(1)), directory.join("notes"));
        assert_eq!(
            [&directory, &own].map(|path| path.metadata().unwrap().permissions().mode() & 0o777),
            [0o700, 0o600]
        );

        for path in [&own, &other] {
            File::create(path).unwrap().set_modified(SystemTime::now() - 2 * DAY).unwrap();
        }
        open(&directory, 1 << 20);
        assert_eq!((own.exists(), other.exists()), (false, true));
    }
}
