//! Decodes the records of cgroups that were created or removed.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use agent_common::cgroup::CgroupRecord;
use model::{CgroupId, Moment};
use zerocopy::FromBytes;

use crate::source::bpf::decode::{cgroup, until_nul};

pub enum CgroupChange {
    Created { id: CgroupId, parent: CgroupId, name: OsString },
    Removed(CgroupId),
}

pub fn decode(bytes: &[u8]) -> Option<(Moment, CgroupChange)> {
    let record = CgroupRecord::read_from_bytes(bytes).ok()?;
    let id = CgroupId(record.id);

    // The record of a removal has no parent.
    let change = match cgroup(record.parent) {
        Some(parent) => CgroupChange::Created {
            id,
            parent,
            name: OsString::from_vec(until_nul(&record.name).into()),
        },
        None => CgroupChange::Removed(id),
    };
    Some((Moment(record.time), change))
}
