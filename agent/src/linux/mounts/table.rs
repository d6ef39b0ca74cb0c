//! Parses `mountinfo` files. They are read as bytes, because a workload can give a mount point a
//! name that is not UTF-8.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

/// The types of file system that are served by another program or machine.
const REMOTE_KINDS: [&str; 12] = [
    "9p", "afs", "autofs", "ceph", "cifs", "fuse", "fuseblk", "lustre", "nfs", "nfs4", "smb3",
    "virtiofs",
];

/// One line of a `mountinfo` file.
pub struct Mount {
    pub id: u64,
    /// The device number, in the kernel's encoding: see [`device`].
    pub device: u32,
    /// The path of the mounted file or directory, within its file system.
    pub root: PathBuf,
    /// Whether `root` has been deleted.
    pub is_deleted: bool,
    pub point: PathBuf,
    /// The type of file system.
    pub kind: String,
    /// The options of the file system.
    pub options: String,
}

/// The mounts that one process sees.
#[derive(Default)]
pub struct Table {
    pub mounts: Vec<Mount>,
    /// The mount points of the few remote mounts.
    remote_points: Vec<PathBuf>,
}

/// Encodes a device number as the kernel does internally, with 20 bits for the minor number.
pub fn device(major: u32, minor: u32) -> u32 {
    (major << 20) | minor
}

impl Table {
    /// Reads the mounts of `process`, which is a process id or `self`. The table is empty if the
    /// process no longer exists.
    pub fn of(process: &str) -> Self {
        Self::parse(&fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default())
    }

    pub fn parse(text: &[u8]) -> Self {
        let mounts: Vec<_> = text.split(|byte| *byte == b'\n').filter_map(Mount::parse).collect();
        // An autofs mount point no longer blocks on the automounter once something is mounted on
        // it.
        let is_covered = |mount: &Mount| {
            mount.kind == "autofs"
                && mounts.iter().any(|other| other.point == mount.point && other.id != mount.id)
        };
        let remote = mounts.iter().filter(|mount| mount.is_remote() && !is_covered(mount));
        let remote_points = remote.map(|mount| mount.point.clone()).collect();
        Self { mounts, remote_points }
    }

    pub fn by_id(&self, id: u64) -> Option<&Mount> {
        self.mounts.iter().find(|mount| mount.id == id)
    }

    /// Returns the mount that contains `path`, which must have no symlinks.
    pub fn mount_containing(&self, path: &Path) -> Option<&Mount> {
        let above = self.mounts.iter().filter(|mount| is_within(path, &mount.point));
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// Returns whether resolving this path would access a [remote](Mount::is_remote) file system.
    pub fn crosses_remote(&self, path: &Path) -> bool {
        self.remote_points.iter().any(|point| is_within(path, point))
    }
}

/// Returns whether `path` is `directory` or below it. The byte comparison comes first because it is
/// much cheaper, and rules out nearly every mount.
fn is_within(path: &Path, directory: &Path) -> bool {
    path.as_os_str().as_bytes().starts_with(directory.as_os_str().as_bytes())
        && path.starts_with(directory)
}

impl Mount {
    /// Returns whether another program or machine serves this file system.
    ///
    /// The agent never accesses such a mount. Once a FUSE server has accepted a request, not even
    /// SIGKILL ends the wait for it, and a uprobe that waits for a page blocks every fork on the
    /// node.
    pub fn is_remote(&self) -> bool {
        let family = self.kind.split('.').next().unwrap_or_default();
        REMOTE_KINDS.contains(&family)
    }

    /// Translates a path within the file system to its path under this mount, if it is visible
    /// there.
    pub fn visible_path(&self, within: &Path) -> Option<PathBuf> {
        if !is_within(within, &self.root) {
            return None;
        }
        let relative = within.strip_prefix(&self.root).ok()?;
        Some(self.point.join(relative).components().collect())
    }

    /// Returns an overlay's read-only layers, topmost first. The paths are those of the process
    /// that mounted it.
    pub fn lower_layers(&self) -> Vec<PathBuf> {
        if self.kind != "overlay" {
            return Vec::new();
        }
        let values = |key: &'static str| {
            self.options.split(',').filter_map(move |option| option.strip_prefix(key))
        };
        // With many layers, containerd gives paths relative to the directory that holds its
        // snapshots.
        let upper = values("upperdir=").next().map(|path| unescape(path.as_bytes()));
        let store = upper.as_deref().and_then(|upper| upper.ancestors().nth(2));
        let listed = values("lowerdir=").flat_map(|list| list.split(':'));
        listed
            .chain(values("lowerdir+="))
            .filter(|path| !path.is_empty())
            .map(|path| store.unwrap_or(Path::new("")).join(unescape(path.as_bytes())))
            .filter(|path| path.is_absolute())
            .collect()
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ');
        let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let (major, minor) = str::from_utf8(fields.nth(1)?).ok()?.split_once(':')?;
        let root = fields.next()?;
        let point = fields.next()?;
        let deleted_root = root.strip_suffix(b"//deleted");

        // After the separator come the type, the source and the options.
        let mut rest = fields.skip_while(|field| *field != b"-").map(String::from_utf8_lossy);
        let kind = rest.nth(1).unwrap_or_default();
        let options = rest.nth(1).unwrap_or_default();
        Some(Self {
            id,
            device: device(major.parse().ok()?, minor.parse().ok()?),
            root: unescape(deleted_root.unwrap_or(root)),
            is_deleted: deleted_root.is_some(),
            point: unescape(point),
            kind: kind.into(),
            options: options.into(),
        })
    }
}

/// Decodes a path in which white space and backslashes are escaped as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.push(digits.iter().fold(0u8, |byte, digit| (byte << 3) | (digit & 7)));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_deleted_mount_with_escapes_is_read() {
        let mount =
            Mount::parse(br"9 8 254:1 /a\134b/key//deleted /etc/my\040app ro - ext4 /dev/vda rw")
                .unwrap();
        assert_eq!((mount.root, mount.point), (r"/a\b/key".into(), "/etc/my app".into()));
        assert!(mount.is_deleted && mount.device == 254 << 20 | 1);
    }

    #[test]
    fn an_overlay_names_its_layers_in_each_way_that_runtimes_mount_it() {
        let layers = |options: &str| {
            let line = format!("9 8 0:40 / / rw - overlay overlay rw,{options}");
            Mount::parse(line.as_bytes()).unwrap().lower_layers()
        };
        let expected = ["/store/2/fs", "/store/1/fs"].map(PathBuf::from);
        assert_eq!(layers("lowerdir=/store/2/fs:/store/1/fs,upperdir=/store/3/fs"), expected);
        assert_eq!(layers("lowerdir=2/fs:1/fs,upperdir=/store/3/fs"), expected);
        assert_eq!(layers("lowerdir+=/store/2/fs,lowerdir+=/store/1/fs"), expected);
        assert!(layers("lowerdir=l/A:l/B,upperdir=id/diff").is_empty());
    }

    #[test]
    fn a_path_is_remote_if_any_mount_on_its_way_is() {
        let table = Table::parse(
            b"1 0 8:1 / / rw - ext4 /dev/sda rw
2 1 0:50 / /mnt rw - fuse.s3fs s3fs rw
3 2 0:51 / /mnt/cache rw - tmpfs tmpfs rw
4 1 0:52 / /data rw - autofs systemd-1 rw
5 4 8:2 / /data rw - xfs /dev/sdb rw",
        );
        let paths = ["/mnt/cache/app", "/mnt2/app", "/data/app"].map(Path::new);
        assert_eq!(paths.map(|path| table.crosses_remote(path)), [true, false, false]);
        assert_eq!(paths.map(|path| table.mount_containing(path).unwrap().id), [3, 1, 5]);
    }

    proptest! {
        #[test]
        fn any_mount_point_survives_the_kernels_escapes(name in prop::collection::vec(1u8.., 1..40)) {
            let mut line = b"1 1 0:1 / ".to_vec();
            for byte in &name {
                if b" \t\n\\".contains(byte) {
                    line.extend(format!("\\{byte:03o}").bytes());
                } else {
                    line.push(*byte);
                }
            }
            prop_assert_eq!(Mount::parse(&line).unwrap().point.into_os_string().into_vec(), name);
        }
    }
}
