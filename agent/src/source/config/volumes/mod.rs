//! Looking into kubelet's volumes, from a worker: a file system can hang.

mod identity;
mod keys;
mod locate;

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, SystemTime},
};

use agent_common::change::NO_FILE;
use model::{
    CgroupId, Fact, Holder, Loss, Moment, Printable, Process,
    change::{Change, How, Identity, Place, SubPath, Version, Volume, VolumePath},
    text,
};

pub use self::keys::Contents;
use self::{
    keys::Unread,
    locate::{Directory, Located, Wanted, locate},
};
use super::places::KnownPlaces;
use crate::{
    linux::{
        clock,
        mounts::{Mount, NodeMounts, Table},
        processes,
    },
    worker::{Spec, Task, Work, lock},
};

const MAX_SEEN: usize = 8192;

pub enum Job {
    /// A volume has been filled, swapped, or loaded for the first time.
    Look {
        time: Moment,
        pid: Option<u32>,
        device: u32,
        inode: u64,
        within: PathBuf,
    },
    Rename(Rename),
    /// Find the volumes that the processes below these cgroup directories have mounted.
    Scan(Vec<(PathBuf, u64)>),
}

/// A rename or an unlink, seen only as a system call.
pub struct Rename {
    pub time: Moment,
    pub pid: Option<u32>,
    pub is_watched: bool,
    pub is_unlink: bool,
    /// The name that it made or removed.
    pub path: PathBuf,
}

#[derive(Clone, Default)]
pub struct Options {
    pub contents: Contents,
    /// Whether files may be opened in volumes other than ConfigMaps.
    pub hash_secrets: bool,
}

pub struct Volumes {
    options: Options,
    known: Arc<Mutex<KnownPlaces>>,
    node: NodeMounts,
    renamed: Arc<Mutex<RenamedVolumes>>,
}

/// The volumes whose renames have been seen since a time, and when each directory was made.
struct RenamedVolumes {
    since: SystemTime,
    made: HashMap<Place, Option<SystemTime>>,
}

impl Work for Volumes {
    type Job = Job;
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "volumes",
        queue: 1024,
        // The engine waits 5 s for a volume's keys, so those behind a hung one still come in time.
        timeout: Duration::from_secs(3),
        queue_full: Loss::VolumesQueueFull,
        timed_out: Some(Loss::VolumeTimedOut),
    };

    fn run(&mut self, job: Job, task: &Task<Self>) {
        match job {
            Job::Look { time, pid, device, inode, within } => {
                let wanted = Wanted { device, within: &within, inode: Some(inode) };
                if let Some((path, directory)) = self.find(pid, wanted, task) {
                    let place = identity::place(device, inode, identity::DATA);
                    let volume = self.read(place, time, &path, directory, task);
                    task.answer(Fact::Volume(volume.into()));
                }
            }
            Job::Rename(rename) => self.renamed(&rename, task),
            Job::Scan(roots) => self.scan(roots, task),
        }
    }

    fn successor(&self) -> Option<Self> {
        let renamed = self.renamed.clone();
        Some(Self { renamed, ..Self::new(self.options.clone(), self.known.clone()) })
    }
}

impl Volumes {
    pub fn new(options: Options, known: Arc<Mutex<KnownPlaces>>) -> Self {
        let renamed = RenamedVolumes { since: SystemTime::now(), made: HashMap::new() };
        Self { options, known, node: NodeMounts::default(), renamed: Arc::new(renamed.into()) }
    }

    /// A volume's best name, and its directory if that can be opened. `None` if it is known to hang.
    fn find(
        &mut self,
        pid: Option<u32>,
        wanted: Wanted,
        task: &Task<Self>,
    ) -> Option<(PathBuf, Option<Directory>)> {
        let Wanted { device, within, .. } = wanted;
        let (major, minor) = (device >> 20, device & 0xf_ffff);
        if !task.begin(format_args!("{} on device {major}:{minor}", within.display())) {
            return None;
        }
        let Located { path, directory, is_remote } = locate(&mut self.node, pid, wanted);
        if is_remote && directory.is_none() {
            task.lose(Loss::RemoteVolume, 1);
        }
        Some((path.unwrap_or_else(|| within.into()), directory))
    }

    fn read(
        &self,
        place: Place,
        prompted: Moment,
        path: &Path,
        directory: Option<Directory>,
        task: &Task<Self>,
    ) -> Volume {
        let path = text(path.as_os_str().as_bytes());
        let parsed = VolumePath::parse(&path);
        let may_open =
            self.options.hash_secrets || parsed.is_some_and(|volume| volume.kind == "configmap");
        let holder = parsed.and_then(|volume| volume.pod_uid).map_or(Holder::NODE, Holder::of_pod);
        let read = directory.ok_or(Unread::Failed).and_then(|directory| {
            self.options
                .contents
                .read((holder, place), &directory, may_open, || _ = task.progress())
        });
        let mut volume =
            Volume { place, prompted, path, version: None, keys: Vec::new(), is_too_large: false };
        match read {
            Ok((version, keys)) => {
                volume.version = Some(version);
                volume.keys = keys;
            }
            Err(Unread::TooLarge(version)) => {
                tracing::warn!(
                    "{} has more keys than can be followed, so none of its readers is called stale",
                    Printable(&volume.path)
                );
                task.lose(Loss::VolumeTooLarge, 1);
                volume.version = Some(version);
                volume.is_too_large = true;
            }
            Err(Unread::Failed) => {}
        }
        volume
    }

    /// Does what the kernel does where it can hook more than system calls.
    fn renamed(&mut self, rename: &Rename, task: &Task<Self>) {
        let Rename { time, pid, is_watched, is_unlink, ref path } = *rename;
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return };
        if !task.begin(parent.display()) {
            return;
        }
        let Some(directory) = self.open_as(pid, parent, task) else { return };
        let place = identity::place(
            identity::device_of(&directory.metadata),
            directory.metadata.ino(),
            name,
        );
        let file = fs::symlink_metadata(directory.join(name));
        if is_unlink {
            if file.is_err() && lock(&self.known).update(place, Version(NO_FILE)) {
                task.answer(Fact::Deleted(place));
            }
        } else if name != identity::DATA {
            if let Ok(version) = file.map(|file| identity::file_version(&file))
                && lock(&self.known).update(place, version)
            {
                let how = How::Replaced;
                task.answer(Fact::Changed(Change {
                    time,
                    place,
                    version: Some(version),
                    how,
                    pid,
                }));
            }
        } else {
            let is_known = lock(&self.known).has(place);
            if VolumePath::parse(&parent.to_string_lossy()).is_none() || !(is_watched || is_known) {
                return;
            }
            let made = directory.metadata.created().ok();
            let is_new = lock(&self.renamed).is_first_filling(place, made, is_known);
            let how = if is_new { How::Populated } else { How::Swapped };
            let volume = self.read(place, time, parent, Some(directory), task);
            task.answer(Fact::Changed(Change { time, place, version: volume.version, how, pid }));
            task.answer(Fact::Volume(volume.into()));
        }
    }

    /// A process that has already gone most likely shared the node's mounts.
    fn open_as(&mut self, pid: Option<u32>, path: &Path, task: &Task<Self>) -> Option<Directory> {
        let process = pid.unwrap_or(1).to_string();
        let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
        let has_own_mounts = namespace(&process).is_some_and(|own| Some(own) != namespace("1"));
        if self.node.current().crosses_remote(path)
            || (has_own_mounts && Table::of(&process).crosses_remote(path))
        {
            task.lose(Loss::RemoteVolume, 1);
            return None;
        }
        Directory::open(&process, path).chain(Directory::open("1", path)).next()
    }

    fn scan(&mut self, roots: Vec<(PathBuf, u64)>, task: &Task<Self>) {
        let mut cgroups = HashSet::new();
        let mut namespaces = HashSet::new();
        let mut places = HashSet::new();
        for (directory, bit) in roots {
            for (cgroup, pid) in processes::members(directory, bit, || _ = task.progress()) {
                if !task.begin(format_args!("process {pid}")) {
                    continue;
                }
                let is_new = match fs::read_link(format!("/proc/{pid}/ns/mnt")) {
                    Ok(namespace) => namespaces.insert(namespace),
                    Err(_) => cgroups.insert(cgroup),
                };
                if is_new {
                    for mount in Table::of(&pid.to_string()).mounts {
                        let sub_path = self.mounted(&mount, cgroup, pid, &mut places, task);
                        sub_path
                            .into_iter()
                            .for_each(|found| task.answer(Fact::SubPath(found.into())));
                    }
                }
            }
        }
    }

    /// Looks into the volume that a mount shows, if it shows one. Returns it if it is a `subPath`.
    fn mounted(
        &mut self,
        mount: &Mount,
        cgroup: CgroupId,
        pid: u32,
        places: &mut HashSet<Place>,
        task: &Task<Self>,
    ) -> Option<SubPath> {
        let is_dated =
            |path: &&Path| path.file_name().is_some_and(|name| name.as_bytes().starts_with(b"..2"));
        let dated = mount.root.ancestors().find(is_dated);
        let within = dated.map_or(Some(&*mount.root), Path::parent)?;
        let is_volume = VolumePath::parse(&within.to_string_lossy())
            .is_some_and(|volume| volume.kind != "empty-dir");
        // A Secret has a file system to itself. kubelet keeps a mount of its own of each subPath.
        if !(is_volume || (dated.is_some() && within.parent().is_none()))
            || mount.point.iter().any(|name| name == "volume-subpaths")
        {
            return None;
        }
        let wanted = Wanted { device: mount.device, within, inode: None };
        let (path, directory) = self.find(None, wanted, task)?;
        let place = directory.as_ref().map(|directory| {
            identity::place(mount.device, directory.metadata.ino(), identity::DATA)
        });
        if let Some(place) = place.filter(|place| places.insert(*place)) {
            task.answer(Fact::Volume(
                self.read(place, clock::now(), &path, directory, task).into(),
            ));
        }

        let version = identity::volume_version(dated?.file_name()?);
        let key = identity::key(mount.root.strip_prefix(dated?).ok()?);
        Some(SubPath {
            process: Process {
                pid: Some(pid),
                thread: pid,
                comm: processes::comm(pid)?,
                executable: None,
                cgroup: Some(cgroup),
            },
            path: text(mount.point.as_os_str().as_bytes()),
            // A dead mount is stale whether or not its volume can be found.
            identity: Identity {
                place: place.unwrap_or(Place(version.0)),
                version,
                key,
                pinned: true,
            },
            dead: mount.is_deleted,
        })
    }
}

impl RenamedVolumes {
    /// What the rename replaced is gone, so only the directory's age tells a first filling.
    fn is_first_filling(&mut self, place: Place, made: Option<SystemTime>, is_known: bool) -> bool {
        if self.made.len() >= MAX_SEEN {
            self.since = SystemTime::now();
            self.made.clear();
        }
        self.made.insert(place, made) != Some(made)
            && made.map_or(!is_known, |made| made > self.since)
    }
}
