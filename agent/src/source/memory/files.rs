//! Opens and reads one cgroup's memory files.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
    sync::LazyLock,
};

use model::{Bytes, MemorySample, Pressure};
use rustix::{
    buffer::spare_capacity,
    fs::{Mode, OFlags},
    process::{Resource, getrlimit},
};

use super::controller::{Limits, limits_v1, limits_v2, number, pressure, sample_v1, sample_v2};
use crate::linux::cpus;

/// How far a cgroup's usage can differ from its statistics through batching alone. Each CPU holds
/// back up to 64 pages of charges, and as many pages of statistics.
static SLACK: LazyLock<Bytes> = LazyLock::new(|| {
    let cpus = cpus::online().unwrap_or(1).max(4);
    Bytes(u64::from(cpus) * 2 * 64 * rustix::param::page_size() as u64)
});

/// Where one cgroup's files are.
pub enum Files {
    V2(PathBuf),
    /// Cgroup v1 has no pressure file, but on a hybrid host the same cgroup in the v2 tree does.
    V1 {
        directory: PathBuf,
        v2_directory: Option<PathBuf>,
    },
}

/// The file with a cgroup's usage. Reading it again costs a tenth of opening it again.
pub struct UsageFile(File);

impl UsageFile {
    /// Whether the file may stay open. Usage files leave half of the descriptor limit to the rest of
    /// the agent. The kernel hands out the lowest free number, so this file's number tells how many
    /// descriptors are in use.
    pub fn may_stay_open(&self) -> bool {
        is_within_limit(&self.0, 2)
    }

    pub fn usage(&self) -> io::Result<Bytes> {
        let mut digits = [0; 24];
        let len = self.0.read_at(&mut digits, 0)?;
        number(str::from_utf8(&digits[..len]).unwrap_or_default()).map(Bytes)
    }
}

/// Whether a descriptor's number is below the limit on descriptors divided by `divisor`.
fn is_within_limit(descriptor: &impl AsRawFd, divisor: u64) -> bool {
    static LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| getrlimit(Resource::Nofile).current);
    LIMIT.is_none_or(|limit| u64::from(descriptor.as_raw_fd().unsigned_abs()) < limit / divisor)
}

impl Files {
    pub fn directory(&self) -> &Path {
        let (Self::V2(directory) | Self::V1 { directory, .. }) = self;
        directory
    }

    pub fn usage_file(&self) -> io::Result<UsageFile> {
        let name =
            if matches!(self, Self::V2(_)) { "memory.current" } else { "memory.usage_in_bytes" };
        File::open(self.directory().join(name)).map(UsageFile)
    }

    pub fn limits(&self) -> io::Result<Limits> {
        let directory = Directory::open(self.directory())?;
        let read = |name: &str| directory.read(name);
        if matches!(self, Self::V2(_)) { limits_v2(read) } else { limits_v1(read) }
    }

    pub fn sample(
        &self,
        (directory, usage_file): (&Directory, &UsageFile),
        limits: Limits,
        has_swap: bool,
    ) -> io::Result<MemorySample> {
        // This read fails if the cgroup was removed, even if a new one has the same directory name.
        let usage = usage_file.usage()?;
        let figures = match self {
            Self::V2(_) => {
                let read = |name: &str| match name {
                    "memory.swap.current" if !has_swap => Ok("0".into()),
                    _ => directory.read(name),
                };
                sample_v2(read, usage, *SLACK)?
            }
            Self::V1 { v2_directory, .. } => {
                let pressure = v2_directory.as_deref().and_then(read_pressure);
                MemorySample { pressure, ..sample_v1(|name| directory.read(name))? }
            }
        };
        Ok(limits.complete(usage, &figures))
    }

    /// The file that the kernel marks as modified when the cgroup reaches a limit. Only cgroup v2
    /// has one.
    pub fn events(&self) -> Option<PathBuf> {
        match self {
            Self::V2(directory) => Some(directory.join("memory.events")),
            Self::V1 { .. } => None,
        }
    }
}

fn read_pressure(directory: &Path) -> Option<Pressure> {
    let text = Directory::open(directory).ok()?.read("memory.pressure").ok()?;
    pressure(&text)
}

/// A cgroup's directory. It is held open during a sample, so that the sample never mixes two
/// cgroups that had the same name.
pub struct Directory(OwnedFd);

impl Directory {
    /// An open directory saves less than an open usage file, so it stays open only where descriptors are plenty.
    pub fn may_stay_open(&self) -> bool {
        is_within_limit(&self.0, 16)
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
    }

    fn read(&self, name: &str) -> io::Result<String> {
        read_file(&self.0, name)
    }
}

/// Reads one of a cgroup's files. One read is enough, because the kernel returns the whole of it at once.
pub fn read_file(directory: impl AsFd, path: impl AsRef<Path>) -> io::Result<String> {
    let file = rustix::fs::openat(directory, path.as_ref(), OFlags::CLOEXEC, Mode::empty())?;
    let mut bytes = Vec::with_capacity(8192);
    rustix::io::read(file, spare_capacity(&mut bytes))?;
    String::from_utf8(bytes).map_err(|_| io::ErrorKind::InvalidData.into())
}
