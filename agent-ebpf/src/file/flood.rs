//! Recognises the loads of a program that reads thousands of data files with the names of config files.
//!
//! Such a load is only counted. Following its file would cost more than the program's own work on it, and
//! would push other workloads' entries out of the maps.

use agent_common::load::Load;

use super::{filter::byte_from_end, identity, report};
use crate::rate::{self, Bucket};

/// A cgroup may load a burst of 100 new files that could be data, and then 20 per second.
const INTERVAL_NS: u64 = 50_000_000;
const BURST_NS: u64 = 100 * INTERVAL_NS;

/// A path that the cgroup has opened before is never part of a flood, so a reload in the middle of one is seen.
#[inline(never)]
pub fn includes(load: &Load) -> bool {
    if setting!(load_interval_ns) == 0 || identity::has_opened_before(load) {
        return false;
    }
    let cgroup = load.process.cgroup;
    if may_be_data(load) {
        !rate::admit(cgroup, Bucket::DataFiles, INTERVAL_NS, BURST_NS)
    } else {
        report::admits_nothing(cgroup)
    }
}

/// JSON and YAML also hold data, unlike the other formats of config files. Nobody keeps data in `/etc`.
#[inline(always)]
fn may_be_data(load: &Load) -> bool {
    let mut ending = 0_u32;
    for back in 0..4 {
        ending = ending << 8 | u32::from(byte_from_end(load, back).unwrap_or(0));
    }
    let is_in_etc = matches!(load.path, [b'/', b'e', b't', b'c', b'/', ..]);
    matches!(&ending.to_le_bytes(), b"json" | b"yaml" | b".yml") && !is_in_etc
}
