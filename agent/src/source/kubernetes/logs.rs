//! Names, from how kubelet lays out its logs. This needs no API server and no runtime socket.
//!
//! `pods/NAMESPACE_POD_UID/` is made before a pod's first container, and the link
//! `containers/POD_NAMESPACE_CONTAINER-ID.log` just after each has started. No log is opened.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use model::{Fact, Loss, Names, cgroup_name::container_id};

use crate::worker::{Spec, Task, Work};

/// A container's link comes after its cgroup, so no news of a cgroup announces it.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// A directory that cannot be watched is listed this often.
const LIST_INTERVAL: Duration = Duration::from_secs(2);

type Reader = fn(&str) -> Option<Fact>;

const DIRECTORIES: [(&str, Reader); 2] = [("pods", pod), ("containers", container)];

pub struct LogDirectories {
    top: PathBuf,
    inotify: Option<Inotify>,
    /// One for each of `DIRECTORIES`. A directory with none has to be listed.
    watches: [Option<WatchDescriptor>; 2],
    looked: Instant,
    listed: Instant,
}

pub enum NamesJob {
    /// Find every name that is new.
    CatchUp,
    /// See [`LogDirectories::infer`].
    Infer { id: String, pod_uid: String },
}

impl Work for LogDirectories {
    type Job = NamesJob;
    type Answer = Vec<Fact>;

    const SPEC: Spec = Spec {
        name: "names",
        queue: 1024,
        timeout: Duration::from_secs(10),
        queue_full: Loss::NamesQueueFull,
        timed_out: Some(Loss::NamesTimedOut),
    };

    fn run(&mut self, job: NamesJob, task: &Task<Self>) {
        match job {
            NamesJob::CatchUp => {
                task.take_jobs(usize::MAX, |job| matches!(job, NamesJob::CatchUp));
                self.look(true, task);
            }
            NamesJob::Infer { id, pod_uid } => {
                if task.begin(self.top.display()) {
                    task.answer(Vec::from_iter(self.infer(id, &pod_uid)));
                }
            }
        }
    }

    fn next_wake(&self) -> Option<Instant> {
        let is_watching = self.watches.iter().any(Option::is_some);
        Some(self.looked + if is_watching { LOOK_INTERVAL } else { LIST_INTERVAL })
    }

    fn wake(&mut self, task: &Task<Self>) {
        self.look(self.listed.elapsed() >= LIST_INTERVAL, task);
    }

    fn successor(&self) -> Option<Self> {
        Some(Self::new(&self.top))
    }
}

impl LogDirectories {
    pub fn new(top: &Path) -> Self {
        let now = Instant::now();
        Self { top: top.into(), inotify: None, watches: [None, None], looked: now, listed: now }
    }

    fn look(&mut self, may_list: bool, task: &Task<Self>) {
        self.looked = Instant::now();
        let mut facts = self.news();
        if may_list {
            self.listed = self.looked;
            if self.watches.iter().any(Option::is_none) && task.begin(self.top.display()) {
                facts.append(&mut self.catch_up());
            }
        }
        if !facts.is_empty() {
            task.answer(facts);
        }
    }

    /// The names that have appeared in the watched directories.
    fn news(&mut self) -> Vec<Fact> {
        let (mut facts, mut buffer) = (Vec::new(), [0; 4096]);
        while let Some(Ok(events)) =
            self.inotify.as_mut().map(|inotify| inotify.read_events(&mut buffer))
        {
            for event in events {
                for (watch, (_, read)) in self.watches.iter_mut().zip(DIRECTORIES) {
                    let is_own = watch.as_ref() == Some(&event.wd);
                    if event.mask.contains(EventMask::Q_OVERFLOW)
                        || (is_own && event.mask.contains(EventMask::IGNORED))
                    {
                        *watch = None;
                    } else if is_own {
                        facts.extend(event.name.and_then(OsStr::to_str).and_then(read));
                    }
                }
            }
        }
        facts
    }

    /// Every name in the directories that are not watched yet. kubelet may start after the agent.
    pub fn catch_up(&mut self) -> Vec<Fact> {
        if self.inotify.is_none() {
            self.inotify = Inotify::init().ok();
        }
        let mut facts = Vec::new();
        for (watch, (directory, read)) in
            self.watches.iter_mut().zip(DIRECTORIES).filter(|(watch, _)| watch.is_none())
        {
            let (directory, mask) =
                (self.top.join(directory), WatchMask::CREATE | WatchMask::MOVED_TO);
            *watch = self
                .inotify
                .as_ref()
                .and_then(|inotify| inotify.watches().add(&directory, mask).ok());
            facts.extend(entries(&directory).filter_map(|path| read(name(&path)?)));
        }
        facts
    }

    /// Names a container whose link was cut short, or that failed to start and so has a log but no
    /// link. If only one of a pod's containers has a log that no id leads to, this is that one.
    fn infer(&self, id: String, pod_uid: &str) -> Option<Fact> {
        let (directory, names) =
            entries(&self.top.join("pods")).find_map(|directory| {
                match pod(name(&directory)?)? {
                    Fact::PodNamed(uid, names) if uid == pod_uid => Some((directory, names)),
                    _ => None,
                }
            })?;
        let links: Vec<_> = entries(&self.top.join("containers")).collect();
        let is_own = |link: &str| start_of_id(link).is_some_and(|start| id.starts_with(start));
        let cut = links.iter().find(|link| name(link).is_some_and(is_own));
        if let Some(log) = cut.and_then(|link| fs::read_link(link).ok()) {
            let container = Some(name(log.parent()?)?.into());
            return Some(Fact::ContainerNamed(id, Names { container, ..names }));
        }
        let has_id = |link: &str| container(link).is_some() || start_of_id(link).is_some();
        let with_ids = links.iter().filter(|link| name(link).is_some_and(has_id));
        let linked: Vec<_> = with_ids.filter_map(|link| fs::read_link(link).ok()).collect();
        // The links hold the host's paths.
        let is_unlinked = |log: PathBuf| {
            let tail = log.strip_prefix(&self.top).unwrap_or(&log);
            log.extension() == Some("log".as_ref())
                && !linked.iter().any(|target| target.ends_with(tail))
        };
        let mut unlinked: BTreeSet<_> =
            entries(&directory).filter(|container| entries(container).any(is_unlinked)).collect();
        let only = unlinked.pop_first().filter(|_| unlinked.is_empty())?;
        Some(Fact::ContainerNamed(id, Names { container: Some(name(&only)?.into()), ..names }))
    }
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}

/// What is left of the container's id, where kubelet has cut a link's name to fit a file system.
fn start_of_id(link: &str) -> Option<&str> {
    const MAX_NAME: usize = 255;
    /// Fewer digits could be the end of a container's name, or the start of another id.
    const MIN_DIGITS: usize = 8;
    let digits = link.strip_suffix(".log")?.rsplit('-').next()?;
    let is_id = digits.len() >= MIN_DIGITS && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
    (link.len() == MAX_NAME && is_id).then_some(digits)
}

/// No Kubernetes name can hold an underscore.
fn parts(name: &str) -> Option<[&str; 3]> {
    let parts: [_; 3] = name.split('_').collect::<Vec<_>>().try_into().ok()?;
    parts.iter().all(|part| !part.is_empty()).then_some(parts)
}

fn pod(directory: &str) -> Option<Fact> {
    let [namespace, pod, uid] = parts(directory)?.map(String::from);
    Some(Fact::PodNamed(uid, Names { namespace, pod, container: None }))
}

fn container(link: &str) -> Option<Fact> {
    let (name, id) = link.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = parts(name)?.map(String::from);
    Some(Fact::ContainerNamed(
        container_id(id)?.into(),
        Names { namespace, pod, container: Some(container) },
    ))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn named(id: &str, container: &str) -> Fact {
        let container = Some(container.into());
        Fact::ContainerNamed(
            id.into(),
            Names { namespace: "shop".into(), pod: "web-0".into(), container },
        )
    }

    #[test]
    fn names_are_found_as_they_appear_and_a_lone_unlinked_log_names_its_container() {
        let (top, id) = (tempfile::tempdir().unwrap(), "ab".repeat(32));
        let mut directories = LogDirectories::new(top.path());
        assert_eq!(directories.catch_up(), []);

        let log = |container: &str| {
            let directory = top.path().join("pods/shop_web-0_uid").join(container);
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join("0.log"), "").unwrap();
        };
        log("my-app");
        fs::create_dir(top.path().join("containers")).unwrap();
        assert!(
            matches!(&directories.catch_up()[..], [Fact::PodNamed(uid, names)] if uid == "uid" && names.pod == "web-0")
        );

        let link = top.path().join(format!("containers/web-0_shop_my-app-{id}.log"));
        symlink("/var/log/pods/shop_web-0_uid/my-app/0.log", link).unwrap();
        assert_eq!(
            (directories.news(), directories.catch_up()),
            (vec![named(&id, "my-app")], vec![])
        );

        assert_eq!(directories.infer("x".into(), "uid"), None);
        log("failed");
        assert_eq!(directories.infer("x".into(), "uid"), Some(named("x", "failed")));
        log("another");
        assert_eq!(directories.infer("x".into(), "uid"), None);
    }

    #[test]
    fn containers_whose_links_were_cut_are_told_apart_by_what_is_left_of_their_ids() {
        let (top, pod) = (tempfile::tempdir().unwrap(), "p".repeat(220));
        fs::create_dir(top.path().join("containers")).unwrap();
        let containers = [("app", "a".repeat(64)), ("proxy", "b".repeat(64))];
        for (container, id) in &containers {
            let directory = top.path().join(format!("pods/shop_{pod}_uid/{container}"));
            fs::create_dir_all(&directory).unwrap();
            fs::write(directory.join("0.log"), "").unwrap();
            let link = format!("containers/{:.251}.log", format!("{pod}_shop_{container}-{id}"));
            symlink(directory.join("0.log"), top.path().join(link)).unwrap();
        }
        for (container, id) in containers {
            let found = LogDirectories::new(top.path()).infer(id.clone(), "uid");
            let container = Some(container.into());
            let names = Names { namespace: "shop".into(), pod: pod.clone(), container };
            assert_eq!(found, Some(Fact::ContainerNamed(id, names)));
        }
    }
}
