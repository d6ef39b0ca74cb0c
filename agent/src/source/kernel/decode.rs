//! The probes' records, as the model's types.

use std::{ffi::OsString, os::unix::ffi::OsStringExt, time::SystemTime};

use agent_common::{
    EXECUTABLE_LEN,
    cgroup::{CgroupRecord, V1},
    load,
    load::{MISS_LEN, REMOTE_ENDPOINT_AT, REMOTE_PATH_AT, ending},
    oom,
    oom::KillRecord,
    parse::{BinaryRecord, ParseRecord, outcome},
    record::Record,
};
use model::{
    Bytes, CgroupId, Fact, Limit, Moment, Observation,
    change::{Identity, Place, Version},
    observation::{Decision, Ending, Kill, Load, Memcg, Outcome, Process, Resident, Step},
    text,
};
use zerocopy::FromBytes;

use crate::source::{
    clock,
    parsers::{Sighting, table::Function},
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

pub fn sighting(bytes: &[u8]) -> Option<Sighting> {
    let BinaryRecord { key, cgroup, pid, is_fork } = BinaryRecord::read_from_bytes(bytes).ok()?;
    let keys = if is_fork == 0 { vec![key] } else { Vec::new() };
    Some(Sighting { pid, cgroup: CgroupId(cgroup), at: clock::now(), keys })
}

/// The two share a ring, so that they arrive in order.
pub fn load_or_step(bytes: &[u8], functions: &[Function]) -> Option<Observation> {
    let (tag, record) = u64::read_from_prefix(bytes).ok()?;
    match tag {
        ParseRecord::TAG => step(&ParseRecord::read_from_bytes(record).ok()?, functions),
        load::Load::TAG | load::LoadRecord::TAG => load(record),
        _ => None,
    }
}

fn step(record: &ParseRecord, functions: &[Function]) -> Option<Observation> {
    let function = functions.get(usize::from(record.function))?;
    let step = Step {
        pid: record.pid,
        // A goroutine's address is the workload's own business.
        actor: (record.actor ^ record.actor >> 24) as u32 & 0xff_ffff,
        load: (record.load != 0).then_some(Moment(record.load)),
        kind: function.kind(),
        name: function.name.clone(),
        started: Moment(record.started),
        ended: Moment(record.ended.max(record.started)),
        outcome: match record.outcome {
            outcome::RUNNING => Outcome::Running,
            outcome::OK => Outcome::Ok,
            outcome::FAILED => Outcome::Failed,
            outcome::END_OF_STREAM => Outcome::EndOfStream,
            _ => Outcome::Ended,
        },
        cpu_ns: (record.cpu_ns != 0).then_some(record.cpu_ns),
        line: (record.line != 0).then_some(record.line),
        column: (record.column != 0).then_some(record.column),
    };
    Some(Observation(step.ended, Fact::Step(step.into())))
}

/// Such as `consul://host:8500`, without whatever credentials the endpoint holds.
fn remote_source(kind: &[u8], endpoint: &[u8], is_cut: bool) -> String {
    let (kind, endpoint) = (text(until_nul(kind)), text(until_nul(endpoint)));
    // What was cut off may have been the `@` after a password.
    let hosts = endpoint.rsplit('@').next().filter(|_| !is_cut).unwrap_or_default();
    let hosts = hosts.split_once("://").map_or(hosts, |(_, rest)| rest);
    format!("{kind}://{}", hosts.split(['/', '?', ';']).next().unwrap_or_default())
}

fn load(bytes: &[u8]) -> Option<Observation> {
    let (load, missed) = load::Load::read_from_prefix(bytes).ok()?;
    let missed = missed.chunks(MISS_LEN).take(load.misses as usize).map(until_nul);
    let (path, source) = match load.is_remote {
        0 => (load.path.get(..load.path_len as usize)?, None),
        _ => (
            until_nul(&load.path[REMOTE_PATH_AT..]),
            Some(remote_source(&load.path, &load.path[REMOTE_ENDPOINT_AT..], load.path_cut != 0)),
        ),
    };
    let fact = Load {
        process: process(&load.process),
        path: text(path),
        source,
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
        identity: (load.place != 0).then_some(Identity {
            place: Place(load.place),
            version: Version(load.version),
            key: load.key,
            pinned: load.is_pinned != 0,
        }),
        torn: load.is_torn != 0 && is_recent(load.modified),
        nth: (load.nth != 0).then_some(load.nth),
        misses: load.misses,
        missed: missed.filter(|path| !path.is_empty()).map(text).collect(),
    };
    Some(Observation(fact.ended, Fact::Load(fact.into())))
}

/// A file that has been held open for writing but left alone is not being written.
fn is_recent(modified_seconds: u64) -> bool {
    const QUIET_SECONDS: u64 = 60;
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(modified_seconds)
        < QUIET_SECONDS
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

pub fn process(process: &agent_common::Process) -> Process {
    let (comm, executable) = (until_nul(&process.comm), until_nul(&process.executable));
    let is_whole = (1..EXECUTABLE_LEN - 1).contains(&executable.len());
    Process {
        pid: (process.pid != 0).then_some(process.pid),
        thread: process.thread,
        comm: text(comm),
        executable: (is_whole && executable != comm).then(|| text(executable)),
        cgroup: cgroup(process.cgroup),
    }
}

fn cgroup(id: u64) -> Option<CgroupId> {
    (id != 0).then_some(CgroupId(id))
}

fn pages(count: u64) -> Bytes {
    Bytes(count.saturating_mul(rustix::param::page_size() as u64))
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| *byte == 0).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_source_never_holds_credentials() {
        let source = |endpoint: &str, is_cut| remote_source(b"etcd3", endpoint.as_bytes(), is_cut);
        assert_eq!(source("localhost:8500", false), "etcd3://localhost:8500");
        assert_eq!(source("https://user:p@ss/word@db:2379/?token=x", false), "etcd3://db:2379");
        assert_eq!(source("https://user:a-long-password", true), "etcd3://");
    }
}
