//! Reading a file in bounded memory and time.

use std::{
    fs::File,
    io,
    ops::Range,
    os::unix::fs::FileExt,
    time::{Duration, Instant},
};

use memchr::memmem::Finder;
use object::Pod;

const WINDOW: u64 = 64 << 10;
const MAX_READ: u64 = 1 << 20;
const MAX_TOTAL: u64 = 512 << 20;
const MAX_TIME: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is malformed")]
    Malformed,
    #[error("it takes too long to read")]
    TooCostly,
}

pub trait Source {
    /// Fills as much of `buffer` as there is, and returns how much that was.
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
}

impl Source for File {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.read_at(buffer, offset)
    }
}

impl Source for &[u8] {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        io::Read::read(&mut self.get(offset as usize..).unwrap_or_default(), buffer)
    }
}

pub struct Reader<'a> {
    source: &'a dyn Source,
    window: Vec<u8>,
    window_at: u64,
    total: u64,
    started: Instant,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a dyn Source) -> Self {
        Self { source, window: Vec::new(), window_at: 0, total: 0, started: Instant::now() }
    }

    pub fn bytes(&mut self, offset: u64, len: u64) -> Result<&[u8], Error> {
        let end = offset.checked_add(len).filter(|_| len <= MAX_READ).ok_or(Error::Malformed)?;
        if offset < self.window_at || end > self.window_at.saturating_add(self.window.len() as u64)
        {
            let size = len.max(WINDOW);
            self.total += size;
            if self.total > MAX_TOTAL || self.started.elapsed() > MAX_TIME {
                return Err(Error::TooCostly);
            }
            self.window.resize(size as usize, 0);
            let filled = self.source.fill(&mut self.window, offset);
            self.window.truncate(*filled.as_ref().unwrap_or(&0));
            self.window_at = offset;
            filled?;
        }
        self.window
            .get((offset - self.window_at) as usize..(end - self.window_at) as usize)
            .ok_or(Error::Malformed)
    }

    pub fn value<T: Pod>(&mut self, offset: u64) -> Result<T, Error> {
        let (value, _) = object::from_bytes(self.bytes(offset, size_of::<T>() as u64)?)
            .map_err(|()| Error::Malformed)?;
        Ok(*value)
    }

    /// The values in a table, one after another.
    pub fn table<T: Pod>(&mut self, table: Range<u64>) -> impl Iterator<Item = Result<T, Error>> {
        let size = size_of::<T>() as u64;
        (0..(table.end.saturating_sub(table.start)) / size)
            .map(move |index| self.value(table.start + index * size))
    }

    /// Calls `found` with the place and the number of each needle in `range`, in no fixed order,
    /// until it returns false.
    pub fn search(
        &mut self,
        range: Range<u64>,
        needles: &[Vec<u8>],
        mut found: impl FnMut(u64, usize) -> bool,
    ) -> Result<(), Error> {
        let finders: Vec<_> = needles.iter().map(Finder::new).collect();
        let overlap = needles.iter().map(Vec::len).max().unwrap_or(0) as u64;
        for start in range.clone().step_by(WINDOW as usize) {
            let chunk = self.bytes(start, (range.end - start).min(WINDOW + overlap))?;
            for (number, finder) in finders.iter().enumerate() {
                if !finder
                    .find_iter(chunk)
                    .take_while(|at| (*at as u64) < WINDOW)
                    .all(|at| found(start + at as u64, number))
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Where each name lies in a table of NUL-terminated strings, as an offset from its start.
    /// A linker may store one name as the end of another.
    pub fn find_names(
        &mut self,
        table: Range<u64>,
        names: &[&str],
    ) -> Result<Vec<(u64, usize)>, Error> {
        let needles: Vec<_> = names.iter().map(|name| [name.as_bytes(), b"\0"].concat()).collect();
        let mut places = Vec::new();
        self.search(table.clone(), &needles, |at, name| {
            places.push((at - table.start, name));
            places.len() < 16 * names.len()
        })?;
        places.sort_unstable();
        Ok(places)
    }
}

/// The number of the name at `offset`, among what [`Reader::find_names`] found.
pub fn name_at(places: &[(u64, usize)], offset: u32) -> Option<usize> {
    places.binary_search_by_key(&u64::from(offset), |(at, _)| *at).ok().map(|index| places[index].1)
}
