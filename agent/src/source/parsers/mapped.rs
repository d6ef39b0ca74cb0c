//! The files that a process has mapped as code.
//!
//! They are opened through `/proc/PID/map_files`, which leads to the very file that is mapped.
//! No path that a workload chose is ever resolved.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
};

use rustix::fs::{FileType, Mode, OFlags};

use crate::model::text;

const MAX_MAPS_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 512;
const OVERLAYFS: u64 = 0x794c_7630;

/// One version of one file, however many containers see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// 0 on overlayfs, where each container has a device of its own for the same file.
    device: u64,
    pub inode: u64,
    size: i64,
    changed: (i64, u64),
}

/// Holding it keeps the file within reach after its process has gone.
pub struct Mapped {
    pub identity: FileId,
    fd: OwnedFd,
}

impl Mapped {
    /// `None` for anything but a regular file. Opening a device could have effects, so this
    /// takes only a handle.
    pub fn at(path: &Path) -> Option<Self> {
        let fd = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        Some(Self { identity: identify(&fd)?, fd })
    }

    pub fn is_unchanged(&self) -> bool {
        identify(&self.fd) == Some(self.identity)
    }

    /// A path that leads to it for as long as this lives.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.fd.as_raw_fd()).into()
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(self.handle())
    }

    /// For people, as its process named it.
    pub fn name(&self) -> String {
        text(fs::read_link(self.handle()).unwrap_or_default().as_os_str().as_bytes())
    }
}

fn identify(fd: &OwnedFd) -> Option<FileId> {
    let stat = rustix::fs::fstat(fd)
        .ok()
        .filter(|stat| FileType::from_raw_mode(stat.st_mode).is_file())?;
    let is_overlay = rustix::fs::fstatfs(fd).ok()?.f_type as u64 == OVERLAYFS;
    let device = if is_overlay { 0 } else { stat.st_dev };
    Some(FileId {
        device,
        inode: stat.st_ino,
        size: stat.st_size,
        changed: (stat.st_ctime, stat.st_ctime_nsec),
    })
}

/// Empty once the process has gone.
pub fn by(pid: u32) -> Vec<Mapped> {
    let Ok(maps) = File::open(format!("/proc/{pid}/maps")) else { return Vec::new() };
    let mut seen = HashSet::new();
    // As bytes, because the last field is a path.
    let ranges = BufReader::new(maps.take(MAX_MAPS_BYTES))
        .split(b'\n')
        .map_while(Result::ok)
        .filter_map(|line| {
            let mut fields =
                line.split(|byte| *byte == b' ').map(|field| str::from_utf8(field).ok());
            let [range, mode, _, device, inode] = [(); 5].map(|()| fields.next().flatten());
            let (start, end) = range?.split_once('-')?;
            let is_new_code = mode?.contains('x')
                && inode? != "0"
                && seen.insert(format!("{} {}", device?, inode?));
            is_new_code.then(|| {
                format!(
                    "/proc/{pid}/map_files/{}-{}",
                    start.trim_start_matches('0'),
                    end.trim_start_matches('0')
                )
            })
        });
    ranges.take(MAX_FILES).filter_map(|path| Mapped::at(Path::new(&path))).collect()
}
