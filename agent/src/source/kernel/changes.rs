//! The ring of changes, exits and inotify calls, and the places that the probes follow.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use agent_common::{
    change::{ChangeRecord, ExitRecord, Known, RenameRecord, VolumeRecord, how},
    inotify::{InotifyRecord, what},
};
use anyhow::Result;
use aya::{
    Ebpf,
    maps::{HashMap, MapData},
};
use zerocopy::FromBytes;

use super::{
    decode::{process, until_nul},
    load::{Plain, take},
};
use crate::{
    model::{
        Fact, Moment, Observation,
        change::{Change, How, Place, Version},
        inotify::{Refusal, Resource},
    },
    source::{inotify::Asked, volumes::Job},
};

/// What one record calls for.
#[derive(Default)]
pub struct News {
    pub observation: Option<Observation>,
    pub job: Option<Job>,
    pub inotify: Option<Asked>,
}

/// The records differ in size.
pub fn decode(bytes: &[u8]) -> Option<News> {
    let mut news = News::default();
    let known = |pid: u32| (pid != 0).then_some(pid);
    if let Ok(ExitRecord { time, pid }) = ExitRecord::read_from_bytes(bytes) {
        news.observation = Some(Observation(Moment(time), Fact::ReaderGone(pid as u32)));
    } else if let Ok(record) = ChangeRecord::read_from_bytes(bytes) {
        news.observation = change(record);
    } else if let Ok(VolumeRecord { change: record, inode, device, names }) =
        VolumeRecord::read_from_bytes(bytes)
    {
        let names: Vec<_> =
            names.iter().map(|name| until_nul(name)).take_while(|name| !name.is_empty()).collect();
        let within =
            [&b"/"[..]].into_iter().chain(names.into_iter().rev()).map(OsStr::from_bytes).collect();
        news.job = Some(Job::Look {
            time: Moment(record.time),
            pid: known(record.pid),
            device: device as u32,
            inode,
            within,
        });
        news.observation = change(record);
    } else if let Ok(RenameRecord { time, pid, is_watched, path }) =
        RenameRecord::read_from_bytes(bytes)
    {
        let path = PathBuf::from(OsStr::from_bytes(until_nul(&path)));
        news.job = Some(Job::Rename {
            time: Moment(time),
            pid: known(pid),
            is_watched: is_watched != 0,
            path,
        });
    } else {
        let record = InotifyRecord::read_from_bytes(bytes).ok()?;
        let process = process(&record.process);
        if record.what == what::OVERFLOW {
            news.observation =
                Some(Observation(Moment(record.time), Fact::InotifyOverflowed(process.cgroup?)));
        } else {
            let resource =
                if record.what == what::INSTANCE { Resource::Instances } else { Resource::Watches };
            news.inotify = Some(Asked {
                request: Refusal { process, uid: record.uid, resource },
                was_refused: record.was_refused != 0,
            });
        }
    }
    Some(news)
}

fn change(record: ChangeRecord) -> Option<Observation> {
    let how = match record.how {
        how::POPULATED => How::Populated,
        how::SWAPPED => How::Swapped,
        how::REPLACED => How::Replaced,
        how::WRITTEN => How::Written,
        how::EMPTIED => How::Emptied,
        _ => return None,
    };
    let (time, version) =
        (Moment(record.time), (record.version != 0).then_some(Version(record.version)));
    let change = Change {
        time,
        place: Place(record.place),
        version,
        how,
        pid: (record.pid != 0).then_some(record.pid),
    };
    Some(Observation(time, Fact::Changed(change)))
}

/// The places that have been loaded.
pub struct KnownPlaces(HashMap<MapData, u64, Plain<Known>>);

impl KnownPlaces {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        take(ebpf, "KNOWN_PLACES").map(Self)
    }

    pub fn has(&self, place: Place) -> bool {
        self.0.get(&place.0, 0).is_ok()
    }

    /// Returns whether it is one of them, and had another version.
    pub fn update(&mut self, place: Place, Version(version): Version) -> bool {
        let Ok(Plain(known)) = self.0.get(&place.0, 0) else { return false };
        known.version != version
            && self.0.insert(place.0, Plain(Known { version, ..known }), 0).is_ok()
    }
}
