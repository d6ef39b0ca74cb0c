//! Reads the journal, whether or not an agent is writing it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    fs::File,
    io,
    io::{BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use model::{
    Event, WallTime,
    chain::Record,
    format::{Format, MAX_LINE_BYTES, journal_file_name, journal_file_number},
};
use serde::{Deserialize, de::DeserializeOwned};

/// The rest of a line that is too long is skipped in pieces of this size.
const PIECE_BYTES: u64 = 64 << 10;

/// An event, and the line that stores it. The line may have fields that this release does not know.
pub struct Entry<'a> {
    pub event: Event,
    pub line: &'a str,
}

/// A reader that remembers its position, so that it can follow a journal that is growing.
pub struct Journal {
    directory: PathBuf,
    position: Position,
    /// Only the events of this period are wanted. `None` stands for all.
    period: Option<Range<WallTime>>,
}

/// How far the journal has been read. Files with lower numbers never gain an event.
#[derive(Default)]
struct Position {
    file_number: u64,
    offset: u64,
}

impl Journal {
    pub fn new(directory: &Path) -> Self {
        Self::from_file(directory, 0)
    }

    /// A reader that skips the files before this one.
    pub fn from_file(directory: &Path, file_number: u64) -> Self {
        Self {
            directory: directory.into(),
            position: Position { file_number, offset: 0 },
            period: None,
        }
    }

    /// Makes [`Self::read`] leave out the events outside a period, which is much quicker than reading them.
    #[must_use]
    pub fn within(self, period: Range<WallTime>) -> Self {
        Self { period: Some(period), ..self }
    }

    /// Visits the entries that are new since the last call, oldest first.
    pub fn read(&mut self, mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let mut damaged = BTreeMap::<u64, usize>::new();
        let period = self.period.clone();
        self.read_lines(|file_number, line| {
            if period.as_ref().is_some_and(|period| is_outside(line, period)) {
                return Ok(());
            }
            if let Some(entry) = parse_entry(line) {
                return visit(entry);
            }
            *damaged.entry(file_number).or_default() += 1;
            Ok(())
        })?;
        for (file_number, count) in damaged {
            tracing::warn!(
                "skipped {count} records of {} that are damaged, or come from a newer nodescope",
                self.directory.join(journal_file_name(file_number)).display()
            );
        }
        Ok(())
    }

    /// Like [`Self::read`], but visits each whole line as it is, with the number of its file.
    pub fn read_lines(&mut self, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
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
                Ok(file) => {
                    read_file(file, &path, &mut self.position.offset, |line| visit(number, line))?;
                }
                // The agent has just deleted the file.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(cannot_read(&path, &error)),
            }
        }
        Ok(())
    }
}

/// Replaces `line` with the next line, and returns the length that it has in the file. A line that is
/// too long loses its middle, so it reads as damaged and costs no other line.
pub fn read_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<u64> {
    line.clear();
    let mut length = file.take(MAX_LINE_BYTES).read_until(b'\n', line)? as u64;
    if length == MAX_LINE_BYTES && !line.ends_with(b"\n") {
        line.truncate(1);
        let mut piece = Vec::new();
        while !piece.ends_with(b"\n") {
            piece.clear();
            if file.take(PIECE_BYTES).read_until(b'\n', &mut piece)? == 0 {
                return Ok(length);
            }
            length += piece.len() as u64;
        }
        line.push(b'\n');
    }
    Ok(length)
}

/// Visits the lines from `offset` onwards, and advances `offset` past each complete line.
fn read_file(
    mut file: File,
    path: &Path,
    offset: &mut u64,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    file.seek(SeekFrom::Start(*offset))?;
    let mut file = BufReader::new(file);
    let mut line = Vec::new();

    loop {
        let len = read_line(&mut file, &mut line).map_err(|error| cannot_read(path, &error))?;
        // A last line without a newline was cut by a crash, or is still being written, unless its hash
        // shows that it is whole.
        if !line.ends_with(b"\n")
            && !Record::in_line(&line).is_some_and(|record| record.is_intact(&line))
        {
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
        if !line.trim_ascii().is_empty() {
            visit(&line)?;
        }
    }
    Ok(())
}

/// Reads one of the small files beside the journal: a header, and one line of JSON. A file that is
/// missing, or that a crash has left empty, gives the default.
pub fn read_companion<T: Default + DeserializeOwned>(path: &Path, format: &Format) -> Result<T> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        read => read.map_err(|error| cannot_read(path, &error))?,
    };
    if text.is_empty() {
        return Ok(T::default());
    }
    let (header, content) = text.split_once('\n').unwrap_or_default();
    ensure!(
        format.version_in(header.as_bytes()).is_some_and(|version| version <= format.version),
        "{} is damaged, or comes from a newer nodescope",
        path.display()
    );
    serde_json::from_str(content).with_context(|| format!("{} is damaged", path.display()))
}

fn is_outside(line: &[u8], period: &Range<WallTime>) -> bool {
    #[derive(Deserialize)]
    struct Timed {
        time: WallTime,
    }

    serde_json::from_slice(line).is_ok_and(|Timed { time }| !period.contains(&time))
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

    #[test]
    fn a_record_of_megabytes_is_read_and_a_line_past_the_limit_costs_only_itself() {
        let stored = stored();
        let examples = model::event::examples();
        let mut large = serde_json::json!(examples[0]);
        large["padding"] = "x".repeat(2 << 20).into();
        let limit = MAX_LINE_BYTES as usize;
        for (line, readable) in [
            (large.to_string().into_bytes(), 1),
            (vec![b'{'; limit - 1], 0),
            (vec![b'{'; limit], 0),
            (vec![b'{'; limit + 100_000], 0),
        ] {
            let directory = tempfile::tempdir().unwrap();
            let content = [&stored[..], &line, b"\n", &stored].concat();
            fs::write(directory.path().join(journal_file_name(1)), content).unwrap();
            let read = count(&mut Journal::new(directory.path())).unwrap();
            assert_eq!(read, 2 * examples.len() + readable, "{} bytes", line.len());
        }
    }

    proptest! {
        #[test]
        fn any_bytes_between_records_hide_none_of_them(junk in prop::collection::vec(any::<u8>(), 0..2000)) {
            let directory = tempfile::tempdir().unwrap();
            let content = [&stored()[..], &junk, b"\n", &stored()].concat();
            fs::write(directory.path().join(journal_file_name(1)), content).unwrap();
            let readable = count(&mut Journal::new(directory.path())).unwrap();
            prop_assert_eq!(readable, 2 * model::event::examples().len());
        }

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
