//! From a folder's path within its file system to one that the agent can open.

use std::{
    ffi::OsString,
    fs,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{ffi::OsStringExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use super::digest;
use crate::model::change::VolumePath;

/// A line of `mountinfo`.
pub struct Mount {
    pub device: u32,
    /// What is mounted, within its file system.
    pub root: PathBuf,
    pub is_deleted: bool,
    pub point: PathBuf,
    /// Its files report devices of their own.
    is_btrfs: bool,
}

/// `process` is an id, or `self`.
pub fn mounts(process: &str) -> Vec<Mount> {
    let table = fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    table.split(|byte| *byte == b'\n').filter_map(mount).collect()
}

fn mount(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
    let (root, point) = (fields.next()?, fields.next()?);
    let living = root.strip_suffix(b"//deleted");
    Some(Mount {
        device: digest::device(major.parse().ok()?, minor.parse().ok()?),
        root: unescape(living.unwrap_or(root)),
        is_deleted: living.is_some(),
        point: unescape(point),
        is_btrfs: fields.skip_while(|field| *field != b"-").nth(1) == Some(b"btrfs"),
    })
}

/// White space and backslashes are written as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.push(digits.iter().fold(0u8, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

/// A folder that is held open.
pub struct Folder {
    pub fd: OwnedFd,
    pub metadata: fs::Metadata,
}

impl Folder {
    /// As `process` sees the path or, failing that, as the agent does.
    pub fn open(process: &str, path: &Path) -> impl Iterator<Item = Self> + use<> {
        let theirs = Path::new(&format!("/proc/{process}/root"))
            .join(path.strip_prefix("/").unwrap_or(path));
        [theirs, path.into()].into_iter().filter_map(|path| {
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let folder = fs::File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
            Some(Self { metadata: folder.metadata().ok()?, fd: folder.into() })
        })
    }

    /// A path that leads into it for as long as this lives.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/self/fd/{}", self.fd.as_raw_fd())).join(name)
    }
}

/// The mount tables in which a volume may have its kubelet's name.
pub struct Tables(Vec<(String, Vec<Mount>)>);

impl Tables {
    /// The node's own comes first, since no workload has a say in it.
    pub fn read(process: Option<u32>) -> Self {
        let processes =
            ["1".into(), "self".into()].into_iter().chain(process.map(|pid| pid.to_string()));
        Self(
            processes
                .map(|process: String| {
                    let table = mounts(&process);
                    (process, table)
                })
                .collect(),
        )
    }

    /// The volume's best name, and its folder if that can be opened.
    pub fn find(
        &self,
        device: u32,
        within: &Path,
        inode: Option<u64>,
    ) -> (PathBuf, Option<Folder>) {
        let all = self
            .0
            .iter()
            .flat_map(|(process, table)| table.iter().map(move |mount| (process, mount)));
        let ways =
            all.filter(|(_, mount)| mount.device == device).filter_map(|(process, mount)| {
                let path: PathBuf =
                    mount.point.join(within.strip_prefix(&mount.root).ok()?).components().collect();
                Some((process, mount, path))
            });
        let mut ways: Vec<_> = ways.collect();
        ways.sort_by_key(|(.., path)| VolumePath::parse(&path.to_string_lossy()).is_none());
        let folder = ways.iter().find_map(|(process, mount, path)| {
            Folder::open(process, path).find(|Folder { metadata, .. }| {
                (mount.is_btrfs || digest::device_of(metadata) == device)
                    && inode.is_none_or(|inode| metadata.ino() == inode)
            })
        });
        (ways.into_iter().next().map_or_else(|| within.into(), |(.., path)| path), folder)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_dead_mount_with_escapes_is_read() {
        let mount =
            mount(br"9 8 254:1 /a\134b/key//deleted /etc/my\040app ro - ext4 /dev/vda rw").unwrap();
        assert_eq!((mount.root, mount.point), (r"/a\b/key".into(), "/etc/my app".into()));
        assert!(mount.is_deleted && mount.device == 254 << 20 | 1);
    }

    proptest! {
        #[test]
        fn any_mount_point_survives_the_kernels_escapes(name in prop::collection::vec(1u8.., 1..40)) {
            let escaped = name.iter().flat_map(|byte| match b" \t\n\\".contains(byte) {
                true => format!("\\{byte:03o}").into_bytes(),
                false => vec![*byte],
            });
            let line: Vec<u8> = b"1 1 0:1 / ".iter().copied().chain(escaped).collect();
            prop_assert_eq!(mount(&line).unwrap().point.into_os_string().into_vec(), name);
        }
    }
}
