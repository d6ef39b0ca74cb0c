//! The files that a process has mapped as code. Listing them touches none of them.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::File,
    io::{BufRead, BufReader, Read},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use model::text;

const MAX_MAPS_BYTES: u64 = 8 << 20;
const MAX_FILES: usize = 512;

#[derive(Debug, PartialEq)]
pub struct Mapping {
    /// In `/proc/PID/map_files`, which leads to the very file without resolving its path.
    pub link: PathBuf,
    pub inode: u64,
    /// From the root of the process's mount namespace.
    pub path: PathBuf,
}

/// One for each file. It is empty once the process has gone.
pub fn of(pid: u32) -> Vec<Mapping> {
    let Ok(maps) = File::open(format!("/proc/{pid}/maps")) else { return Vec::new() };
    let mut seen = HashSet::new();
    // As bytes, because the last field is a path.
    let lines = BufReader::new(maps.take(MAX_MAPS_BYTES)).split(b'\n').map_while(Result::ok);
    lines
        .filter_map(|line| Mapping::parse(pid, &line))
        .filter(|mapping| seen.insert((mapping.inode, mapping.path.clone())))
        .take(MAX_FILES)
        .collect()
}

impl Mapping {
    /// `None` unless the line is of code from a file.
    fn parse(pid: u32, line: &[u8]) -> Option<Self> {
        let mut fields = line.splitn(6, |byte| *byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let (start, end) = field()?.split_once('-')?;
        if !field()?.contains('x') {
            return None;
        }
        let (_offset, _device) = (field()?, field()?);
        let inode = field()?.parse().ok().filter(|inode| *inode != 0)?;
        let [start, end] = [start, end].map(|address| address.trim_start_matches('0'));
        Some(Self {
            link: format!("/proc/{pid}/map_files/{start}-{end}").into(),
            inode,
            path: OsStr::from_bytes(fields.next()?.trim_ascii_start()).into(),
        })
    }

    /// For people.
    pub fn name(&self) -> String {
        text(self.path.as_os_str().as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_from_a_file_is_a_mapping() {
        let parse = |line: &str| Mapping::parse(7, line.as_bytes());
        let link = "/proc/7/map_files/400000-452000".into();
        assert_eq!(
            parse("00400000-00452000 r-xp 00000000 08:02 173     /opt/my app"),
            Some(Mapping { link, inode: 173, path: "/opt/my app".into() })
        );
        assert_eq!(parse("00400000-00452000 r--p 00000000 08:02 173     /opt/app"), None);
        assert_eq!(parse("7f0000-7f1000 r-xp 00000000 00:00 0           [vdso]"), None);
    }
}
