//! Reads the journal, whether or not an agent is writing it.

use std::{
    collections::BTreeSet,
    fs,
    fs::File,
    io,
    io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow, ensure};
use model::{
    Event,
    format::{Format, MAX_JOURNAL_LINE, journal_file_name, journal_file_number},
};

/// An event, and the line that stores it. The line may have fields that this release does not know.
pub struct Entry<'a> {
    pub event: Event,
    pub line: &'a str,
}

/// A reader that remembers its position, so that it can follow a journal that is growing.
pub struct Journal {
    directory: PathBuf,
    position: Position,
}

/// How far the journal has been read. Files with lower numbers never gain an event.
#[derive(Default)]
struct Position {
    file_number: u64,
    offset: u64,
}

impl Journal {
    pub fn new(directory: &Path) -> Self {
        Self { directory: directory.into(), position: Position::default() }
    }

    /// Visits the entries that are new since the last call, oldest first.
    pub fn read(&mut self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let entries =
            fs::read_dir(&self.directory).map_err(|error| cannot_read(&self.directory, &error))?;
        let numbers: BTreeSet<u64> =
            entries.flatten().filter_map(|entry| journal_file_number(&entry.file_name())).collect();

        // The numbers start again from 1 once every file has expired.
        if numbers.last().is_none_or(|last| *last < self.position.file_number) {
            self.position = Position::default();
        }
        for &number in numbers.range(self.position.file_number..) {
            if number != self.position.file_number {
                self.position = Position { file_number: number, offset: 0 };
            }
            let path = self.directory.join(journal_file_name(number));
            match File::open(&path) {
                Ok(file) => read_file(file, &path, &mut self.position.offset, &mut visit)?,
                // The agent has just deleted the file.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(cannot_read(&path, &error)),
            }
        }
        Ok(())
    }
}

/// Visits the entries from `offset` onwards, and advances `offset` past each complete line.
fn read_file(
    mut file: File,
    path: &Path,
    offset: &mut u64,
    visit: &mut impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    file.seek(SeekFrom::Start(*offset))?;
    let mut file = BufReader::new(file);
    let mut line = Vec::new();
    let mut damaged = 0;

    loop {
        line.clear();
        let len = file
            .by_ref()
            .take(MAX_JOURNAL_LINE)
            .read_until(b'\n', &mut line)
            .map_err(|error| cannot_read(path, &error))? as u64;
        if len == MAX_JOURNAL_LINE {
            tracing::warn!(
                "{} has a line longer than 1 MiB; the rest of it is skipped",
                path.display()
            );
            *offset = file.seek(SeekFrom::End(0))?;
            break;
        }
        // A last line without a newline was cut by a crash, or is still being written.
        if !line.ends_with(b"\n") {
            break;
        }

        let is_first_line = *offset == 0;
        *offset += len;
        if is_first_line && let Some(version) = Format::JOURNAL.version_in(&line) {
            ensure!(
                version <= Format::JOURNAL.version,
                "{} has format version {version}; read it with a newer nodescope",
                path.display()
            );
            continue;
        }
        match parse_entry(&line) {
            Some(entry) => visit(entry)?,
            None => damaged += 1,
        }
    }

    if damaged > 0 {
        tracing::warn!(
            "skipped {damaged} records of {} that are damaged, or come from a newer nodescope",
            path.display()
        );
    }
    Ok(())
}

fn parse_entry(line: &[u8]) -> Option<Entry<'_>> {
    let line = str::from_utf8(line).ok()?;
    let event = serde_json::from_str(line).ok()?;
    Some(Entry { event, line: line.trim_end() })
}

fn cannot_read(path: &Path, error: &io::Error) -> anyhow::Error {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => "only the journal's owner can read it, so try sudo",
        _ => "give --state-dir the directory that `nodescope run` uses",
    };
    anyhow!("cannot read the journal at {}: {error}; {advice}", path.display())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;

    fn stored() -> Vec<u8> {
        let mut text = Format::JOURNAL.header() + "\n";
        for event in model::event::examples() {
            text += &serde_json::to_string(&event).unwrap();
            text.push('\n');
        }
        text.into_bytes()
    }

    fn count(journal: &mut Journal) -> Result<usize> {
        let mut count = 0;
        journal.read(|_| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    #[test]
    fn a_newer_version_is_refused_and_not_misread() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(
            directory.path().join(journal_file_name(1)),
            "{\"format\":\"nodescope-journal\",\"version\":2}\n",
        )
        .unwrap();
        let error = count(&mut Journal::new(directory.path())).unwrap_err();
        assert!(error.to_string().contains("newer nodescope"));
    }

    proptest! {
        #[test]
        fn a_file_cut_anywhere_gives_its_whole_records_and_later_the_rest(cut: prop::sample::Index) {
            let directory = tempfile::tempdir().unwrap();
            let stored = stored();
            let (before, after) = stored.split_at(cut.index(stored.len()));
            let mut file = File::create(directory.path().join(journal_file_name(1))).unwrap();
            let mut journal = Journal::new(directory.path());
            file.write_all(before).unwrap();
            // Neither the header nor what follows the last newline is a whole record.
            let whole = before.split(|byte| *byte == b'\n').count().saturating_sub(2);
            prop_assert_eq!(count(&mut journal).unwrap(), whole);
            file.write_all(after).unwrap();
            prop_assert_eq!(count(&mut journal).unwrap(), model::event::examples().len() - whole);
        }

        #[test]
        fn a_damaged_byte_costs_at_most_the_two_records_that_it_touches(place: prop::sample::Index, byte in 0x80u8..) {
            let directory = tempfile::tempdir().unwrap();
            let mut stored = stored();
            *place.get_mut(&mut stored) = byte;
            fs::write(directory.path().join(journal_file_name(1)), stored).unwrap();
            let readable = count(&mut Journal::new(directory.path())).unwrap();
            prop_assert!(readable + 2 >= model::event::examples().len());
        }
    }
}
