//! What has been found in each binary. It is only a cache, and holds no file.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    fs::File,
    hash::{DefaultHasher, Hasher},
    io,
    os::unix::fs::FileExt,
    sync::Arc,
};

use super::{
    go_process::GoTraits,
    locate::{CodeFile, FileId},
    sites,
    table::{Function, RUBY_BINDING, Role},
};
use crate::source::{
    binary,
    binary::{Exit, Source},
};

/// A full catalog starts again, which costs only the time to read each file once more.
const MAX_FILES: usize = 16_384;
/// No instruction is longer.
const LONGEST_INSTRUCTION: u64 = 16;

#[derive(Default)]
pub struct Catalog {
    /// `None` for a file with nothing of interest in it.
    files: HashMap<FileId, Option<Arc<Binary>>>,
    /// The inodes and names of the remote files that have been reported.
    remote: HashSet<(u64, String)>,
}

pub struct Binary {
    pub go: Option<GoTraits>,
    pub is_ruby_binding: bool,
    pub needs_libyaml: bool,
    pub functions: Vec<Found>,
}

pub struct Found {
    pub function: binary::Function,
    /// Of its code.
    digest: u64,
}

pub enum ReadError {
    /// The caller asked for the reading to stop.
    Interrupted,
    Failed(binary::Error),
}

impl Catalog {
    /// The outer `None` is for a file that has not been read.
    pub fn get(&self, file: FileId) -> Option<Option<Arc<Binary>>> {
        self.files.get(&file).cloned()
    }

    pub fn insert(&mut self, file: FileId, binary: Option<Arc<Binary>>) {
        if self.files.len() >= MAX_FILES {
            self.files.clear();
        }
        self.files.insert(file, binary);
    }

    pub fn remove(&mut self, file: FileId) {
        self.files.remove(&file);
    }

    /// Returns whether that is news.
    pub fn note_remote(&mut self, inode: u64, name: &str) -> bool {
        if self.remote.len() >= MAX_FILES {
            self.remote.clear();
        }
        self.remote.insert((inode, name.into()))
    }
}

impl Binary {
    /// `None` if there is nothing of interest in it. `may_go_on` is asked before each read.
    pub fn read(
        file: &CodeFile,
        table: &[Function],
        may_go_on: &dyn Fn() -> bool,
    ) -> Result<Option<Self>, ReadError> {
        let file = file.open().map_err(|error| ReadError::Failed(error.into()))?;
        let source = Interruptible { file, may_go_on, was_interrupted: Cell::new(false) };
        let read = Self::read_from(&source, table);
        if source.was_interrupted.get() {
            return Err(ReadError::Interrupted);
        }
        read.map_err(ReadError::Failed)
    }

    fn read_from(source: &dyn Source, table: &[Function]) -> Result<Option<Self>, binary::Error> {
        let symbols = table.iter().map(|function| function.symbol.as_str());
        let names: Vec<_> = symbols.chain([RUBY_BINDING]).collect();
        let binary::Binary { go, mut functions, imports } = binary::inspect(source, &names)?;
        let is_ruby_binding = functions.iter().any(|found| names[found.name] == RUBY_BINDING);
        let needs_libyaml = imports
            .iter()
            .any(|name| table.get(*name).is_some_and(|row| row.role == Role::YamlInput));
        functions.retain(|found| {
            table.get(found.name).is_some_and(|row| sites::applies(row, go.as_ref()))
        });
        if go.is_none() && functions.is_empty() && !is_ruby_binding && !needs_libyaml {
            return Ok(None);
        }
        // The table has each library before those that it calls, and the end of a parse before its start.
        functions.sort_by_key(|found| found.name);
        let functions = functions
            .into_iter()
            .map(|function| Ok(Found { digest: digest(source, &function)?, function }))
            .collect::<io::Result<_>>()?;
        let go = go.as_ref().map(GoTraits::from);
        Ok(Some(Self { go, is_ruby_binding, needs_libyaml, functions }))
    }
}

impl Found {
    /// Whether `file` has the code that the offsets were worked out for. This also brings that code
    /// into the page cache, so that the kernel does not wait for a disk while it holds up forks.
    pub fn is_in(&self, file: &File) -> bool {
        digest(file, &self.function).is_ok_and(|digest| digest == self.digest)
    }
}

fn digest(source: &dyn Source, function: &binary::Function) -> io::Result<u64> {
    let exits = function.exits.iter().map(|(Exit::Return(at) | Exit::TailCall(at))| *at);
    let end = exits.fold(function.entry, u64::max) + LONGEST_INSTRUCTION;
    let mut code = vec![0; (end - function.entry) as usize];
    let len = source.fill(&mut code, function.entry)?;
    let mut hasher = DefaultHasher::new();
    hasher.write(&code[..len]);
    Ok(hasher.finish())
}

struct Interruptible<'a> {
    file: File,
    may_go_on: &'a dyn Fn() -> bool,
    was_interrupted: Cell<bool>,
}

impl Source for Interruptible<'_> {
    fn fill(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        if !(self.may_go_on)() {
            self.was_interrupted.set(true);
            return Err(io::ErrorKind::Interrupted.into());
        }
        self.file.read_at(buffer, offset)
    }
}
