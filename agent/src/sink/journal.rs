//! Writing the journal: rare events, in numbered files that only their owner can read.
//!
//! Nothing is rewritten, and no file is added to after a crash or a failed write. So a torn
//! record is always a file's last, and costs only itself.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, Metadata},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::fs::Access;

use crate::model::{
    Bytes,
    format::{Format, journal_file_name, journal_file_number},
};

/// Whole files are dropped, so each takes this fraction of the size and of the age allowed.
const FILES: u32 = 16;
/// However small those are, in case the agent restarts in a loop.
const MAX_FILES: usize = 1024;

pub struct Journal {
    folder: PathBuf,
    max_size: Bytes,
    max_age: Duration,
    current: Option<Current>,
}

struct Current {
    file: File,
    size: u64,
    begun: Instant,
}

impl Journal {
    pub fn open(folder: &Path, max_size: Bytes, max_age: Duration) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        rustix::fs::access(folder, Access::WRITE_OK)?;
        let journal = Self { folder: folder.into(), max_size, max_age, current: None };
        journal.prune()?;
        Ok(journal)
    }

    fn files(&self) -> io::Result<BTreeMap<u64, Metadata>> {
        let entries = fs::read_dir(&self.folder)?.flatten();
        Ok(entries
            .filter_map(|entry| {
                Some((journal_file_number(&entry.file_name())?, entry.metadata().ok()?))
            })
            .collect())
    }

    fn begin(&self) -> io::Result<Current> {
        let number = self.files()?.last_key_value().map_or(1, |(last, _)| last.saturating_add(1));
        let path = self.folder.join(journal_file_name(number));
        let mut file = File::options().append(true).create_new(true).mode(0o600).open(&path)?;
        let header = Format::JOURNAL.header() + "\n";
        // On a full disk, leave no empty file behind for each attempt.
        file.write_all(header.as_bytes()).inspect_err(|_| _ = fs::remove_file(&path))?;
        File::open(&self.folder)?.sync_all()?;
        Ok(Current { file, size: header.len() as u64, begun: Instant::now() })
    }

    /// The newest file stays whatever its size, so that the last kill can always be explained.
    fn prune(&self) -> io::Result<()> {
        let mut total = 0;
        for (newer, (number, file)) in self.files()?.into_iter().rev().enumerate() {
            total += file.len();
            let is_old = file.modified()?.elapsed().is_ok_and(|age| age > self.max_age);
            if is_old || newer >= MAX_FILES || (newer > 0 && total > self.max_size.0) {
                let _ = fs::remove_file(self.folder.join(journal_file_name(number)));
            }
        }
        Ok(())
    }
}

impl Write for Journal {
    /// Takes whole lines, and has them on the disk when it returns.
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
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
        self.prune()
    }
}

#[cfg(test)]
mod tests {
    use std::{os::unix::fs::PermissionsExt, time::SystemTime};

    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    #[test]
    fn it_stays_within_its_size_and_keeps_the_newest() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::open(folder.path(), Bytes(2000), DAY).unwrap();
        for n in 0..100 {
            journal
                .write_all(format!("{n:99}\n").as_bytes())
                .and_then(|()| journal.flush())
                .unwrap();
        }
        let files = journal.files().unwrap();
        assert!((1700..=2000).contains(&files.values().map(Metadata::len).sum::<u64>()));
        let newest = folder.path().join(journal_file_name(*files.last_key_value().unwrap().0));
        assert!(fs::read_to_string(newest).unwrap().ends_with(" 99\n"));
    }

    #[test]
    fn it_is_private_and_drops_only_its_own_old_files() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("state");
        Journal::open(&folder, Bytes::mib(1), DAY).unwrap().write_all(b"{}\n").unwrap();
        let (own, other) = (folder.join(journal_file_name(1)), folder.join("notes"));
        assert_eq!(
            [&folder, &own].map(|path| path.metadata().unwrap().permissions().mode() & 0o777),
            [0o700, 0o600]
        );

        for path in [&own, &other] {
            File::create(path).unwrap().set_modified(SystemTime::now() - 2 * DAY).unwrap();
        }
        Journal::open(&folder, Bytes::mib(1), DAY).unwrap();
        assert_eq!((own.exists(), other.exists()), (false, true));
    }
}
