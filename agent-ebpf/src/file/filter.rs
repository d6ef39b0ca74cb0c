//! Distinguishes config loads from all other opens.

use agent_common::{
    COMM_LEN,
    load::{EndingRow, FilterRow, Load, PATH_LEN, step},
};
use aya_ebpf::{
    macros::map,
    maps::{Array, HashMap},
};

use crate::kernel::{Access, follow, opaque, read};

/// The automaton compiled from the globs. The agent sets the map's size.
#[map]
static FILTER: Array<FilterRow> = Array::with_max_entries(1, 0);

/// The automaton's answers for the last two bytes of a name. One lookup rejects most opens.
#[map]
static ENDINGS: Array<EndingRow> = Array::with_max_entries(256, 0);

/// The names of the infrastructure processes whose reads are ignored: kubelet, the container
/// runtimes and the agent.
#[map]
static IGNORED: HashMap<[u8; COMM_LEN], u8> = HashMap::with_max_entries(64, 0);

/// How many bytes at the end of a name the quick test reads.
const ENDING_LEN: u32 = 8;
/// How far below its volume's data directory a file can lie.
pub const VOLUME_DEPTH: usize = 4;

const O_DIRECTORY: u32 = if cfg!(bpf_target_arch = "aarch64") { 0o40_000 } else { 0o200_000 };
const O_PATH: u32 = 0o10_000_000;

/// Where an opened file lies. In the two special kinds of directory, any name is a config file's.
#[derive(Clone, Copy, PartialEq)]
pub enum Location {
    Elsewhere,
    /// The directory that a kubelet volume's `..data` points to.
    Volume,
    /// A web server's `sites-enabled` or `sites-available`.
    Sites,
}

#[inline(always)]
pub fn is_for_listing(flags: u32) -> bool {
    flags & (O_DIRECTORY | O_PATH) == O_DIRECTORY
}

#[inline(always)]
pub fn is_for_reading(flags: u32) -> bool {
    const O_WRONLY: u32 = 0o1;
    const FMODE_EXEC: u32 = 0o40;
    const O_EXCL: u32 = 0o200;
    const O_TRUNC: u32 = 0o1000;
    const O_APPEND: u32 = 0o2000;
    flags & (O_WRONLY | FMODE_EXEC | O_EXCL | O_TRUNC | O_APPEND | O_DIRECTORY | O_PATH) == 0
}

#[inline(always)]
fn advance(from: u16, byte: u8) -> u16 {
    FILTER.get((from & step::STATE).into()).map_or(0, |row| row[usize::from(byte)])
}

/// The quickest test. Returns false if the last two bytes of a [tail](super::tail) rule out every glob.
#[inline(always)]
pub fn may_end_like_config(tail: u64) -> bool {
    ENDINGS.get((tail >> 56) as u32).is_some_and(|row| row[usize::from((tail >> 48) as u8)] != 0)
}

/// The quick test. Returns false if the last few bytes of a name rule out every glob.
#[inline(always)]
pub fn ends_like_config(byte_from_end: impl Fn(u32) -> Option<u8>) -> bool {
    let mut state = 0;
    for back in 0..ENDING_LEN {
        // The component before a slash may be `..`, so only the absolute path can be tested
        // further.
        let Some(byte) = byte_from_end(back).filter(|byte| *byte != b'/') else { break };
        state = advance(state, byte);
        if state & step::VIABLE == 0 {
            return false;
        }
    }
    true
}

/// The full test, on the absolute path. It also hashes the path, to save a second pass.
#[inline(never)]
pub fn accepts(load: &mut Load, takes_any_name: bool) -> bool {
    let mut state = 0;
    let mut hash = 0u32;
    for back in 0..PATH_LEN as u32 {
        let Some(byte) = byte_from_end(load, back) else { break };
        state = advance(state, byte);
        hash = hash.wrapping_mul(31).wrapping_add(byte.into());
    }
    load.path_hash = hash;
    state & step::NAMED != 0 || (takes_any_name && state & step::EXCLUDED == 0)
}

#[inline(always)]
pub fn byte_from_end(load: &Load, back: u32) -> Option<u8> {
    // The length is read twice, so that the compiler cannot remove the mask that the verifier
    // needs.
    if back >= opaque(&load.path_len) {
        return None;
    }
    Some(load.path[opaque(&load.path_len).wrapping_sub(back + 1) as usize % PATH_LEN])
}

#[inline(always)]
pub fn is_ignored(name: &[u8; COMM_LEN]) -> bool {
    IGNORED.get_ptr(name).is_some()
}

/// This looks at where the file really is, so it holds through symlinks, bind mounts and `subPath`.
///
/// A glob for `sites-enabled/*` would have no fixed ending, and so would defeat the quick test.
#[inline(always)]
pub fn locate<A: Access>(file: u64) -> Location {
    let mut location = Location::Elsewhere;
    let mut dentry: u64 = A::get(A::get::<u64>(file + at!(file.dentry)) + at!(file.dentry_parent));
    for depth in 0..VOLUME_DEPTH {
        let (parent, len) =
            A::pointer_and_len(dentry, at!(file.dentry_parent), at!(file.dentry_name_len));
        // One comparison rules out most directories for both tests.
        if len as usize >= "sites-enabled".len() {
            if is_dated_directory::<A>(dentry) {
                return if is_config_volume(parent) {
                    Location::Volume
                } else {
                    Location::Elsewhere
                };
            }
            if depth == 0 && is_sites_directory::<A>(dentry, len as usize) {
                location = Location::Sites;
            }
        } else if parent == dentry {
            break;
        }
        dentry = parent;
    }
    location
}

#[inline(always)]
fn is_sites_directory<A: Access>(dentry: u64, len: usize) -> bool {
    if len != "sites-enabled".len() && len != "sites-available".len() {
        return false;
    }
    let start: u64 = read(A::get(dentry + at!(file.dentry_name)));
    start == u64::from_ne_bytes(*b"sites-en") || start == u64::from_ne_bytes(*b"sites-av")
}

/// Returns whether a dentry is the directory of a `ConfigMap`, `Secret` or projected volume.
/// Kubelet keeps those in `kubernetes.io~configmap`, `kubernetes.io~secret` and
/// `kubernetes.io~projected`.
#[inline(always)]
pub fn is_config_volume(volume: u64) -> bool {
    let kind = follow(volume + at!(file.dentry_parent));
    // Each Secret has its own tmpfs, whose mount point is not visible from inside. So the root of a
    // file system is accepted.
    if kind == volume {
        return true;
    }
    let words = |text: &[u8; 8]| u64::from_ne_bytes(*text);
    let [first, second] = read::<[u64; 2]>(follow(kind + at!(file.dentry_name)));
    first == words(b"kubernet")
        && (second == words(b"es.io~co")
            || second == words(b"es.io~se")
            || second == words(b"es.io~pr"))
}

/// Returns whether a dentry looks like one of kubelet's timestamped data directories.
#[inline(always)]
pub fn is_dated_directory<A: Access>(dentry: u64) -> bool {
    // The name is `..2006_01_02_15_04_05.` followed by up to ten digits.
    (22..=32).contains(&A::get::<u32>(dentry + at!(file.dentry_name_len)))
        && read::<[u8; 2]>(A::get(dentry + at!(file.dentry_name))) == *b".."
}
