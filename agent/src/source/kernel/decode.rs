//! The probes' records, as the model's types.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use agent_common::{
    cgroup::{CgroupRecord, V1},
    load::{self, MISS_LEN, ending},
    oom::{self, KillRecord},
};
use zerocopy::FromBytes;

use crate::model::{
    Bytes, CgroupId, Fact, Limit, Moment, Observation,
    observation::{Decision, Ending, Kill, Load, Memcg, Process, Resident},
    text,
};

pub enum CgroupChange {
    Made { id: CgroupId, parent: CgroupId, name: OsString },
    Removed(CgroupId),
}

pub fn cgroup_change(bytes: &[u8]) -> Option<(Moment, CgroupChange)> {
    let record = CgroupRecord::read_from_bytes(bytes).ok()?;
    let id = CgroupId(record.id);
    let change = match cgroup(record.parent) {
        Some(parent) => CgroupChange::Made {
            id,
            parent,
            name: OsString::from_vec(until_nul(&record.name).into()),
        },
        None => CgroupChange::Removed(id),
    };
    Some((Moment(record.time), change))
}

pub fn load(bytes: &[u8]) -> Option<Observation> {
    let (load, missed) = load::Load::read_from_prefix(bytes).ok()?;
    let missed = missed.chunks(MISS_LEN).take(load.misses as usize).map(until_nul);
    let fact = Load {
        process: process(&load.process),
        path: text(load.path.get(..load.path_len as usize)?),
        path_cut: load.path_cut != 0,
        started: Moment(load.started),
        opened: Moment(load.opened),
        ended: Moment(load.ended),
        ending: match load.ending {
            ending::FINISHED => Ending::Finished,
            ending::STILL_OPEN => Ending::StillOpen,
            _ => Ending::Unseen,
        },
        errno: (load.errno != 0).then_some(load.errno),
        position: Bytes(load.position),
        size: Bytes(load.size),
        misses: load.misses,
        missed: missed.filter(|path| !path.is_empty()).map(text).collect(),
    };
    Some(Observation(fact.ended, Fact::Load(fact.into())))
}

pub fn kill(bytes: &[u8]) -> Option<Observation> {
    let record = KillRecord::read_from_bytes(bytes).ok()?;
    // A per-CPU counter's shared part can lag below zero.
    let resident = |count: i64| pages(count.max(0) as u64);
    let oom::Decision { time, limit_cgroup, .. } = record.decision;
    let fact = Kill {
        time: Moment(record.time),
        victim: process(&record.victim),
        resident: Resident {
            anon: resident(record.anon_pages),
            shmem: resident(record.shmem_pages),
            file: resident(record.file_pages),
        },
        trigger: process(&record.trigger),
        decision: (time != 0)
            .then(|| Decision { time: Moment(time), limit_cgroup: cgroup(limit_cgroup) }),
        chain: record.chain.iter().take_while(|link| link.id != 0).map(memcg).collect(),
    };
    Some(Observation(fact.time, Fact::Kill(fact.into())))
}

fn memcg(link: &oom::Memcg) -> Memcg {
    let limit = |max| Limit::from_raw(pages(max).0).bytes();
    let room = limit(link.max).map(|max| max - pages(link.usage));
    // On cgroup v1 the second counter is a hard limit too.
    let room_with_swap =
        limit(link.swap_max).filter(|_| link.id & V1 != 0).map(|max| max - pages(link.swap_usage));
    Memcg {
        id: CgroupId(link.id),
        max: limit(link.max),
        room: room.into_iter().chain(room_with_swap).min(),
        oom_group: link.oom_group != 0,
    }
}

fn process(process: &agent_common::Process) -> Process {
    Process {
        pid: (process.pid != 0).then_some(process.pid),
        thread: process.thread,
        comm: text(until_nul(&process.comm)),
        cgroup: cgroup(process.cgroup),
    }
}

fn cgroup(id: u64) -> Option<CgroupId> {
    (id != 0).then_some(CgroupId(id))
}

fn pages(count: u64) -> Bytes {
    Bytes(count.saturating_mul(rustix::param::page_size() as u64))
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}
