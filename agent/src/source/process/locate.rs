//! Reaching a mapped file in a way that keeps nothing of its workload's busy.

use std::{
    collections::HashSet,
    fs,
    fs::File,
    io,
    os::fd::{AsFd, AsRawFd, OwnedFd},
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags, openat2, statx,
};

use super::mapping::Mapping;
use crate::linux::mounts::{Mount, NodeMounts, Table, private_mount};

/// A handle, since opening a device could have effects.
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// One version of one file, however many containers see it. It leaves out the device, because each
/// container's overlay has its own. Two files can so be confused, and the code is always compared
/// before it is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// The low half. An overlay may put its layer's number in the high one.
    pub inode: u32,
    pub size: u64,
    changed: (i64, u32),
}

impl FileId {
    /// `None` for anything but a regular file.
    pub fn of(file: impl AsFd) -> Option<Self> {
        Self::from_status(&status(file)?)
    }

    fn from_status(status: &Statx) -> Option<Self> {
        FileType::from_raw_mode(status.stx_mode.into()).is_file().then_some(Self {
            inode: status.stx_ino as u32,
            size: status.stx_size,
            changed: (status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec),
        })
    }
}

/// What the kernel has cached of a file. It asks no server.
pub fn status(file: impl AsFd) -> Option<Statx> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    statx(file, "", flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID).ok()
}

/// A file that may be held for a while, and probed.
#[derive(Clone)]
pub struct CodeFile {
    handle: Arc<OwnedFd>,
    /// Whether it may be held after its process has gone. That is so for a file in an image's layer
    /// or under the node's `/usr`, on a file system that the agent cannot outlive.
    pub is_installed: bool,
}

impl CodeFile {
    /// A path that leads to it for as long as this lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    pub fn open(&self) -> io::Result<File> {
        File::open(self.path())
    }
}

/// A file that is held through its workload's own mount, and so must be let go of at once.
pub struct WorkloadFile {
    pub id: FileId,
    handle: OwnedFd,
    mount_id: u64,
}

#[derive(Debug, PartialEq)]
pub enum SkipReason {
    /// It is on a [remote](Mount::is_remote) file system.
    Remote,
    /// Its mount could be unmounted, and the program has only just started.
    TooYoung,
    /// It has been unmapped, or is on no mount, like a memfd.
    Unreachable,
}

/// The mounts that one process sees.
pub struct MountView {
    process: String,
    table: Arc<Table>,
    node: Arc<Table>,
    /// Its root, as the paths of its mappings spell it.
    root: PathBuf,
}

pub struct Locator {
    node: NodeMounts,
    /// The file systems that cannot go away while the agent runs, so that it holds none alive.
    resident_devices: HashSet<u32>,
}

impl Locator {
    pub fn new(state_dir: Option<&Path>) -> Self {
        let mut node = NodeMounts::default();
        let table = node.current();
        let own = Table::of("self");
        let own_layers = own.holding(Path::new("/")).map(Mount::lower_layers).unwrap_or_default();
        let state_dir = state_dir.and_then(|directory| directory.canonicalize().ok());
        let resident = [table.holding(Path::new("/"))]
            .into_iter()
            .chain(own_layers.iter().map(|layer| table.holding(layer)))
            .chain(state_dir.iter().map(|directory| own.holding(directory)));
        Self { resident_devices: resident.flatten().map(|mount| mount.device).collect(), node }
    }

    pub fn view(&mut self, process: String) -> MountView {
        let link = |process: &str, name| fs::read_link(format!("/proc/{process}/{name}")).ok();
        let node = self.node.current();
        let root = link(&process, "root").unwrap_or_else(|| "/".into());
        let shares_the_nodes = root == Path::new("/")
            && link(&process, "ns/mnt").is_some_and(|own| Some(own) == link("1", "ns/mnt"));
        let table = if shares_the_nodes { node.clone() } else { Arc::new(Table::of(&process)) };
        MountView { process, table, node, root }
    }

    /// Swaps a touched file for the same file on a mount that nobody can want gone.
    pub fn reopen(
        &self,
        view: &MountView,
        mapping: &Mapping,
        file: WorkloadFile,
    ) -> io::Result<CodeFile> {
        let installed = view.install_locations(mapping, file.mount_id).into_iter().find_map(
            |(directory, within)| self.installed(&view.node, &directory, &within, file.id),
        );
        if let Some(handle) = installed {
            return Ok(CodeFile { handle: Arc::new(handle), is_installed: true });
        }
        Ok(CodeFile { handle: Arc::new(view.detach_from_mount(file)?), is_installed: false })
    }

    /// The file `within` one of the node's directories, if that is the file with this id.
    fn installed(
        &self,
        node: &Table,
        directory: &Path,
        within: &Path,
        id: FileId,
    ) -> Option<OwnedFd> {
        let root = rustix::fs::open("/proc/1/root", HANDLE, Mode::empty()).ok()?;
        let directory =
            openat2(root, directory, HANDLE, Mode::empty(), ResolveFlags::IN_ROOT).ok()?;
        // A workload chose the rest of the path, so it must not lead out of that directory.
        let confined = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let handle = openat2(directory, within, HANDLE, Mode::empty(), confined).ok()?;
        let status = status(&handle)?;
        let mount = node.by_id(status.stx_mnt_id)?;
        // A layer can hold a file's attributes alone, and leave its data to a lower one.
        let is_it = FileId::from_status(&status) == Some(id) && status.stx_blocks > 0;
        if !is_it || !self.resident_devices.contains(&mount.device) {
            return None;
        }
        if mount.point == Path::new("/") {
            return Some(handle);
        }
        private_mount(handle.as_fd(), "1").ok()
    }
}

impl MountView {
    pub fn open(&self, mapping: &Mapping, is_young: bool) -> Result<WorkloadFile, SkipReason> {
        // The path only suggests the mount, but it does so without touching it.
        let likely = self.inside(&mapping.path).and_then(|path| self.table.holding(&path));
        if likely.is_some_and(|mount| self.is_remote(mount)) {
            return Err(SkipReason::Remote);
        }
        if is_young && !likely.is_some_and(|mount| self.is_root(mount)) {
            return Err(SkipReason::TooYoung);
        }
        let handle = rustix::fs::open(&mapping.link, HANDLE, Mode::empty());
        let handle = handle.map_err(|_| SkipReason::Unreachable)?;
        let status = status(&handle).ok_or(SkipReason::Unreachable)?;
        let mount_id = status.stx_mnt_id;
        let mount = self.table.by_id(mount_id).or_else(|| self.node.by_id(mount_id));
        if self.is_remote(mount.ok_or(SkipReason::Unreachable)?) {
            return Err(SkipReason::Remote);
        }
        let id = FileId::from_status(&status).ok_or(SkipReason::Unreachable)?;
        Ok(WorkloadFile { id, handle, mount_id })
    }

    /// For a program that the user has named to `trace`, and so wants covered from its start.
    pub fn reopen_as_installed(&self, file: WorkloadFile) -> io::Result<CodeFile> {
        Ok(CodeFile { handle: Arc::new(self.detach_from_mount(file)?), is_installed: true })
    }

    fn detach_from_mount(&self, file: WorkloadFile) -> io::Result<OwnedFd> {
        match self.table.by_id(file.mount_id) {
            Some(mount) if self.is_root(mount) => Ok(file.handle),
            Some(_) => private_mount(file.handle.as_fd(), &self.process),
            None => private_mount(file.handle.as_fd(), "1"),
        }
    }

    /// Each as one of the node's directories, and the file's path within it.
    fn install_locations(&self, mapping: &Mapping, mount_id: u64) -> Vec<(PathBuf, PathBuf)> {
        let mut places = Vec::new();
        if let Some(mount) = self.table.by_id(mount_id)
            && let Some(path) = self.inside(&mapping.path)
            && let Ok(below) = path.strip_prefix(&mount.point)
        {
            let within: PathBuf = mount.root.iter().skip(1).chain(below).collect();
            places.extend(mount.lower_layers().into_iter().map(|layer| (layer, within.clone())));
        }
        // Package managers replace files by renaming. People copy over those in /usr/local.
        if let Ok(within) = mapping.path.strip_prefix("/usr")
            && !within.starts_with("local")
        {
            places.push(("/usr".into(), within.into()));
        }
        places.retain(|(directory, _)| !self.node.crosses_remote(directory));
        places
    }

    /// A mapping's path as the process itself would spell it.
    fn inside(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new("/").join(path.strip_prefix(&self.root).ok()?))
    }

    /// The root of a namespace is never unmounted while a process is in it.
    fn is_root(&self, mount: &Mount) -> bool {
        mount.point == Path::new("/") && self.root == Path::new("/")
    }

    fn is_remote(&self, mount: &Mount) -> bool {
        // An overlay that is not a container's root was most likely mounted by the workload.
        let is_remote_layer = |layer: &PathBuf| {
            self.node.crosses_remote(layer)
                || (!self.is_root(mount) && self.table.crosses_remote(layer))
        };
        mount.is_remote() || mount.lower_layers().iter().any(is_remote_layer)
    }
}
