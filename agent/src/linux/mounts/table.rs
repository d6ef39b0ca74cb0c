//! Mount tables. Any workload can name a mount point, so they are read as bytes.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

/// The file systems whose answers come from another program or machine.
const REMOTE_KINDS: [&str; 12] = [
    "9p", "afs", "autofs", "ceph", "cifs", "fuse", "fuseblk", "lustre", "nfs", "nfs4", "smb3",
    "virtiofs",
];

pub struct Mount {
    pub id: u64,
    /// As the kernel packs it.
    pub device: u32,
    /// What is mounted, within its file system.
    pub root: PathBuf,
    pub is_deleted: bool,
    pub point: PathBuf,
    /// The type of file system, and its options.
    pub kind: String,
    pub options: String,
}

/// The mounts that one process sees.
#[derive(Default)]
pub struct Table {
    pub mounts: Vec<Mount>,
    /// The mount points of the remote ones, which are few.
    remote_points: Vec<PathBuf>,
}

pub fn device(major: u32, minor: u32) -> u32 {
    major << 20 | minor
}

impl Table {
    /// `process` is an id, or `self`. One that has gone has no mounts.
    pub fn of(process: &str) -> Self {
        Self::parse(&fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default())
    }

    pub fn parse(text: &[u8]) -> Self {
        let mounts: Vec<_> = text.split(|byte| *byte == b'\n').filter_map(Mount::parse).collect();
        // An automounter's place no longer waits for it once something is mounted there.
        let is_covered = |mount: &Mount| {
            mount.kind == "autofs"
                && mounts.iter().any(|other| other.point == mount.point && other.id != mount.id)
        };
        let remote = mounts.iter().filter(|mount| mount.is_remote() && !is_covered(mount));
        Self { remote_points: remote.map(|mount| mount.point.clone()).collect(), mounts }
    }

    pub fn by_id(&self, id: u64) -> Option<&Mount> {
        self.mounts.iter().find(|mount| mount.id == id)
    }

    /// The mount that a path without symlinks ends in.
    pub fn holding(&self, path: &Path) -> Option<&Mount> {
        let above = self.mounts.iter().filter(|mount| is_within(path, &mount.point));
        above.max_by_key(|mount| mount.point.as_os_str().len())
    }

    /// Whether following this path would ask a [remote](Mount::is_remote) file system.
    pub fn crosses_remote(&self, path: &Path) -> bool {
        self.remote_points.iter().any(|point| is_within(path, point))
    }
}

/// The first test is much the cheaper, and rules out nearly every mount.
fn is_within(path: &Path, directory: &Path) -> bool {
    path.as_os_str().as_bytes().starts_with(directory.as_os_str().as_bytes())
        && path.starts_with(directory)
}

impl Mount {
    /// The agent never touches these. Once a FUSE server has taken a request, not even SIGKILL ends
    /// the wait for it, and a uprobe that waits for a page holds up every fork on the node.
    pub fn is_remote(&self) -> bool {
        let family = self.kind.split('.').next().unwrap_or_default();
        REMOTE_KINDS.contains(&family)
    }

    /// Where a path within the file system shows under this mount.
    pub fn show(&self, within: &Path) -> Option<PathBuf> {
        if !is_within(within, &self.root) {
            return None;
        }
        Some(self.point.join(within.strip_prefix(&self.root).ok()?).components().collect())
    }

    /// An overlay's read-only layers, topmost first, as whoever mounted it named them.
    pub fn lower_layers(&self) -> Vec<PathBuf> {
        if self.kind != "overlay" {
            return Vec::new();
        }
        let values = |key: &'static str| {
            self.options.split(',').filter_map(move |option| option.strip_prefix(key))
        };
        // With many layers containerd names them from the directory that holds all its snapshots.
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
        let (root, point) = (fields.next()?, fields.next()?);
        let living = root.strip_suffix(b"//deleted");
        let mut rest = fields.skip_while(|field| *field != b"-").map(String::from_utf8_lossy);
        Some(Self {
            id,
            device: device(major.parse().ok()?, minor.parse().ok()?),
            root: unescape(living.unwrap_or(root)),
            is_deleted: living.is_some(),
            point: unescape(point),
            kind: rest.nth(1).unwrap_or_default().into(),
            options: rest.nth(1).unwrap_or_default().into(),
        })
    }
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_dead_mount_with_escapes_is_read() {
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
        assert_eq!(paths.map(|path| table.holding(path).unwrap().id), [3, 1, 5]);
    }

    proptest! {
        #[test]
        fn any_mount_point_survives_the_kernels_escapes(name in prop::collection::vec(1u8.., 1..40)) {
            let escaped = name.iter().flat_map(|byte| match b" \t\n\\".contains(byte) {
                true => format!("\\{byte:03o}").into_bytes(),
                false => vec![*byte],
            });
            let line: Vec<u8> = b"1 1 0:1 / ".iter().copied().chain(escaped).collect();
            prop_assert_eq!(Mount::parse(&line).unwrap().point.into_os_string().into_vec(), name);
        }
    }
}
