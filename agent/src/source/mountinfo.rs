//! Mount tables. Any workload can name a mount point, so they are read as bytes.

use std::{ffi::OsString, fs, os::unix::ffi::OsStringExt, path::PathBuf};

pub struct Mount {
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

pub fn device(major: u32, minor: u32) -> u32 {
    major << 20 | minor
}

/// `process` is an id, or `self`. One that has gone has no mounts.
pub fn of(process: &str) -> Vec<Mount> {
    let table = fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    table.split(|byte| *byte == b'\n').filter_map(Mount::parse).collect()
}

impl Mount {
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ').skip(2);
        let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
        let (root, point) = (fields.next()?, fields.next()?);
        let living = root.strip_suffix(b"//deleted");
        let mut rest = fields.skip_while(|field| *field != b"-").map(String::from_utf8_lossy);
        Some(Self {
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
