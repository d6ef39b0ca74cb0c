//! What the Go toolchain records about a build, in the format of Go 1.18 on.

use super::{
    elf::Elf,
    reader::{Error, Reader},
};

const MAGIC: &[u8] = b"\xff Go buildinf:";
const FLAGS_AT: usize = 15;
const HAS_INLINE_STRINGS: u8 = 2;
const HEADER_LEN: usize = 32;
const MAX_LEN: u64 = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GoBuild {
    /// Such as `go1.24.3`.
    pub version: String,
    /// Lines of tab-separated fields: the modules, then the build's settings.
    pub modules: String,
}

pub fn read(reader: &mut Reader, elf: &Elf) -> Result<Option<GoBuild>, Error> {
    let Some(section) = elf.section(".go.buildinfo") else { return Ok(None) };
    Ok(parse(
        reader
            .bytes(section.range.start, (section.range.end - section.range.start).min(MAX_LEN))?,
    ))
}

fn parse(bytes: &[u8]) -> Option<GoBuild> {
    if !bytes.starts_with(MAGIC) || bytes.get(FLAGS_AT)? & HAS_INLINE_STRINGS == 0 {
        return None;
    }
    let (version, rest) = string(bytes.get(HEADER_LEN..)?)?;
    // It becomes a label, and may go on to list experiments.
    let version =
        version.iter().take(24).take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'.');
    let modules = string(rest).map_or(&[][..], |(modules, _)| modules);
    Some(GoBuild {
        version: version.map(|byte| char::from(*byte)).collect(),
        modules: String::from_utf8_lossy(modules).into(),
    })
}

/// A string after its length as a varint, and what follows it.
fn string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, rest) = bytes.split_at(bytes.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1);
    rest.split_at_checked(len.iter().rev().fold(0, |len, byte| len << 7 | usize::from(byte & 0x7f)))
}

impl GoBuild {
    /// The version of a module that was linked in.
    pub fn dependency(&self, path: &str) -> Option<&str> {
        self.modules.lines().find_map(|line| {
            line.strip_prefix("dep\t")?.strip_prefix(path)?.strip_prefix('\t')?.split('\t').next()
        })
    }

    /// The defaults that an older `go` line in `go.mod` gives to `GODEBUG`.
    pub fn default_godebug(&self) -> &str {
        self.modules
            .lines()
            .find_map(|line| line.strip_prefix("build\tDefaultGODEBUG="))
            .unwrap_or_default()
    }
}

/// The major and minor number of a version such as `v1.2.3` or `go1.25rc1`.
pub fn release(version: &str) -> [u32; 2] {
    let mut numbers =
        version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok());
    [(); 2].map(|()| numbers.next().unwrap_or(0))
}
