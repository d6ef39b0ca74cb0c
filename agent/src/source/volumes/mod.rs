//! Looking into kubelet's volumes, from a thread of its own: a file system can hang.

mod identity;
mod keys;
mod locate;

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{Receiver, Sender, SyncSender, channel, sync_channel},
    },
    thread,
    time::SystemTime,
};

pub use self::keys::Contents;
use self::locate::{Folder, Tables};
use super::{
    clock,
    kernel::KnownPlaces,
    mountinfo::{self, Mount},
    processes,
};
use crate::model::{
    CgroupId, Fact, Loss, Losses, Moment,
    change::{Change, How, Identity, Place, SubPath, Volume, VolumePath},
    observation::Process,
    text,
};

const MAX_SEEN: usize = 8192;

pub enum Job {
    /// A volume has been filled, swapped, or loaded for the first time.
    Look { time: Moment, pid: Option<u32>, device: u32, inode: u64, within: PathBuf },
    /// A rename, seen only as a system call.
    Rename { time: Moment, pid: Option<u32>, is_watched: bool, path: PathBuf },
    /// Find the volumes that the processes below these cgroup folders have mounted.
    Scan(Vec<(PathBuf, u64)>),
}

#[derive(Clone, Default)]
pub struct Options {
    pub contents: Contents,
    /// Whether files may be opened in volumes other than ConfigMaps.
    pub hash_secrets: bool,
}

pub struct Volumes {
    jobs: SyncSender<Job>,
    facts: Receiver<Fact>,
    losses: Arc<Losses>,
}

impl Volumes {
    pub fn start(options: Options, known: KnownPlaces, losses: Arc<Losses>) -> Self {
        let ((jobs, to_do), (tell, facts)) = (sync_channel(1024), channel());
        let mut worker =
            Worker { options, known, tell, began: SystemTime::now(), seen: HashMap::new() };
        thread::spawn(move || to_do.iter().for_each(|job| worker.take_on(job)));
        Self { jobs, facts, losses }
    }

    pub fn ask(&self, job: Job) {
        if self.jobs.try_send(job).is_err() {
            self.losses.add(Loss::VolumesQueueFull, 1);
        }
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.facts.try_iter()
    }
}

struct Worker {
    options: Options,
    known: KnownPlaces,
    tell: Sender<Fact>,
    began: SystemTime,
    /// The volumes whose renames have been seen, and when each folder was made.
    seen: HashMap<Place, Option<SystemTime>>,
}

impl Worker {
    fn take_on(&mut self, job: Job) {
        match job {
            Job::Look { time, pid, device, inode, within } => {
                let (path, folder) = Tables::read(pid).find(device, &within, Some(inode));
                self.look(
                    identity::place(device, inode, identity::DATA),
                    time,
                    &path,
                    folder.as_ref(),
                );
            }
            Job::Rename { time, pid, is_watched, path } => {
                _ = self.renamed(time, pid, is_watched, &path)
            }
            Job::Scan(roots) => self.scan(roots),
        }
    }

    fn look(&self, place: Place, prompted: Moment, path: &Path, folder: Option<&Folder>) {
        let _ = self.tell.send(Fact::Volume(self.read(place, prompted, path, folder).into()));
    }

    fn read(&self, place: Place, prompted: Moment, path: &Path, folder: Option<&Folder>) -> Volume {
        let path = text(path.as_os_str().as_bytes());
        let may_open = self.options.hash_secrets
            || VolumePath::parse(&path).is_some_and(|volume| volume.kind == "configmap");
        let (version, keys) =
            folder.and_then(|folder| self.options.contents.read(place, folder, may_open)).unzip();
        Volume { place, prompted, path, version, keys: keys.unwrap_or_default() }
    }

    /// Does what the kernel does where it can hook more than system calls.
    fn renamed(
        &mut self,
        time: Moment,
        pid: Option<u32>,
        is_watched: bool,
        path: &Path,
    ) -> Option<()> {
        let (parent, name) = path.parent().zip(path.file_name())?;
        // A process that has already gone most likely shared the node's mounts.
        let folder = Folder::open(&pid.unwrap_or(1).to_string(), parent)
            .chain(Folder::open("1", parent))
            .next()?;
        let place =
            identity::place(identity::device_of(&folder.metadata), folder.metadata.ino(), name);
        if name != identity::DATA {
            let version = identity::file_version(&fs::symlink_metadata(folder.join(name)).ok()?);
            let change = Change { time, place, version: Some(version), how: How::Replaced, pid };
            return self
                .known
                .update(place, version)
                .then(|| _ = self.tell.send(Fact::Changed(change)));
        }

        VolumePath::parse(&parent.to_string_lossy())
            .filter(|_| is_watched || self.known.has(place))?;
        if self.seen.len() >= MAX_SEEN {
            (self.began, self.seen) = (SystemTime::now(), HashMap::new());
        }
        // What the rename replaced is gone, so only the folder's age tells a first filling.
        let made = folder.metadata.created().ok();
        let is_new = self.seen.insert(place, made) != Some(made)
            && made.map_or(!self.known.has(place), |made| made > self.began);
        let volume = self.read(place, time, parent, Some(&folder));
        let change = Change {
            time,
            place,
            version: volume.version,
            how: if is_new { How::Populated } else { How::Swapped },
            pid,
        };
        [Fact::Changed(change), Fact::Volume(volume.into())]
            .into_iter()
            .try_for_each(|fact| self.tell.send(fact))
            .ok()
    }

    fn scan(&self, roots: Vec<(PathBuf, u64)>) {
        let (tables, mut cgroups, mut namespaces, mut places) =
            (Tables::read(None), HashSet::new(), HashSet::new(), HashSet::new());
        for (cgroup, pid) in
            roots.into_iter().flat_map(|(folder, bit)| processes::members(folder, bit))
        {
            let is_new = match fs::read_link(format!("/proc/{pid}/ns/mnt")) {
                Ok(namespace) => namespaces.insert(namespace),
                Err(_) => cgroups.insert(cgroup),
            };
            if is_new {
                for mount in mountinfo::of(&pid.to_string()) {
                    self.mounted(&mount, cgroup, pid, &tables, &mut places);
                }
            }
        }
    }

    fn mounted(
        &self,
        mount: &Mount,
        cgroup: CgroupId,
        pid: u32,
        tables: &Tables,
        places: &mut HashSet<Place>,
    ) -> Option<()> {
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
        let (path, folder) = tables.find(mount.device, within, None);
        let place = folder
            .as_ref()
            .map(|folder| identity::place(mount.device, folder.metadata.ino(), identity::DATA));
        if let Some(place) = place.filter(|place| places.insert(*place)) {
            self.look(place, clock::now(), &path, folder.as_ref());
        }

        let version = identity::volume_version(dated?.file_name()?);
        let key = identity::key(mount.root.strip_prefix(dated?).ok()?);
        let sub_path = SubPath {
            process: Process {
                pid: Some(pid),
                thread: pid,
                comm: processes::comm(pid)?,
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
        };
        self.tell.send(Fact::SubPath(sub_path.into())).ok()
    }
}
