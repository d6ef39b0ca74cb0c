//! Decodes the records of loads.

use std::time::SystemTime;

use agent_common::{
    load,
    load::{MISS_LEN, REMOTE_ENDPOINT_AT, REMOTE_PATH_AT, ending},
    parse::ParseRecord,
    record::Record,
    tally::{LoadTally, result},
};
use model::{
    Bytes, Fact, LoadCounts, Moment, Observation,
    change::{Identity, Place, Version},
    observation::{Ending, Load},
    text,
};
use zerocopy::FromBytes;

use crate::source::{
    bpf::{
        decode::{process, until_nul},
        durations,
    },
    parsers,
    parsers::Function,
};

/// Loads and parser steps share a ring, so that they arrive in order.
pub fn load_or_step(bytes: &[u8], functions: &[Function]) -> Option<Observation> {
    let (tag, record) = u64::read_from_prefix(bytes).ok()?;
    match tag {
        ParseRecord::TAG => {
            parsers::decode_step(&ParseRecord::read_from_bytes(record).ok()?, functions)
        }
        load::Load::TAG | load::LoadRecord::TAG => load(record),
        _ => None,
    }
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

pub fn load_counts(tally: LoadTally) -> LoadCounts {
    LoadCounts {
        ok: tally.results[result::OK],
        not_found: tally.results[result::NOT_FOUND],
        permission_denied: tally.results[result::PERMISSION_DENIED],
        parse_failed: tally.results[result::PARSE_FAILED],
        other: tally.results[result::OTHER],
        durations: durations(tally.durations),
    }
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
