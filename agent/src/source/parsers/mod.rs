//! Finding parsers in workloads and probing them.
//!
//! Nothing here runs on the thread that reads events. One thread opens a process's files, which
//! must happen before it exits; another reads them and attaches, which can take a while.

mod go_process;
mod mapped;
mod probed;
mod sites;
pub mod table;
mod worker;

use std::{
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{Receiver, SyncSender, channel, sync_channel},
    },
    thread,
    time::Duration,
};

use agent_common::parse::BinaryKey;
use rustix::event::{PollFd, PollFlags, poll};

use self::{
    mapped::Mapped,
    probed::Probed,
    table::Function,
    worker::{Job, Worker},
};
use super::kernel::{DullBinaries, Uprobes};
use crate::model::{CgroupId, Fact, Loss, Losses, Moment};

/// With tracepoints a mapping is announced just before it is made.
const MAPPING_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Options {
    pub functions: Arc<[Function]>,
    /// The hits a second that one function's probes may take.
    pub max_rate: u64,
    /// How long probes outlive a binary's last process, and how long one that fired too often rests.
    pub keep: Duration,
    /// The folder of each watched subtree, and the bit that its ids carry.
    pub roots: Vec<(PathBuf, u64)>,
}

/// A process has mapped some code.
pub struct Sighting {
    pub pid: u32,
    pub cgroup: CgroupId,
    pub at: Moment,
    pub keys: Vec<BinaryKey>,
}

pub struct Parsers {
    sightings: SyncSender<Sighting>,
    handle: Handle,
    facts: Receiver<Fact>,
    losses: Arc<Losses>,
}

/// Gives the worker jobs from another thread.
#[derive(Clone)]
pub struct Handle(SyncSender<Job>);

impl Parsers {
    pub fn start(
        options: Options,
        uprobes: Option<Uprobes>,
        dull: DullBinaries,
        losses: Arc<Losses>,
    ) -> Self {
        let (sightings, to_open) = sync_channel(1024);
        let (jobs, to_do) = sync_channel(32);
        let (tell, facts) = channel();
        let probed = Probed::new(uprobes, options.functions.clone(), losses.clone());
        let _ = jobs.send(Job::Scan);
        if let Some(changes) =
            probed.inotify.as_ref().and_then(|inotify| inotify.as_fd().try_clone_to_owned().ok())
        {
            let jobs = jobs.clone();
            thread::spawn(move || ring_on_changes(&changes, &jobs));
        }
        thread::spawn(move || Worker::new(options, probed, dull, tell).run(&to_do));
        let handle = Handle(jobs.clone());
        thread::spawn(move || open_files(&to_open, &jobs));
        Self { sightings, handle, facts, losses }
    }

    pub fn sighted(&self, sighting: Sighting) {
        if self.sightings.try_send(sighting).is_err() {
            self.losses.add(Loss::SightingsQueueFull, 1);
        }
    }

    pub fn facts(&self) -> impl Iterator<Item = Fact> {
        self.facts.try_iter()
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }
}

impl Handle {
    /// Attaches to a program, and to the libyaml that it may load, before it starts.
    pub async fn prepare(&self, program: &Path, is_interpreter: bool) {
        let (done, prepared) = tokio::sync::oneshot::channel();
        if let Some(program) = Mapped::at(program) {
            let _ = self.0.try_send(Job::Prepare { program, is_interpreter, done });
            let _ = prepared.await;
        }
    }

    /// Detaches everything. The kernel would at exit, but one probe at a time.
    pub fn stop(&self) {
        let (done, stopped) = channel();
        if self.0.send(Job::Stop(done)).is_ok() {
            let _ = stopped.recv();
        }
    }
}

fn open_files(sightings: &Receiver<Sighting>, jobs: &SyncSender<Job>) {
    while let Ok(first) = sightings.recv() {
        // A starting program maps many libraries, and one look covers them all.
        let mut batch = vec![first];
        for sighting in sightings.try_iter().take(256) {
            match batch.iter_mut().find(|earlier| earlier.pid == sighting.pid) {
                Some(earlier) => earlier.keys.extend(sighting.keys),
                None => batch.push(sighting),
            }
        }
        for sighting in batch {
            let mut files = mapped::by(sighting.pid);
            let is_missing =
                |key: &BinaryKey| files.iter().all(|file| file.identity.inode != key.inode);
            if !files.is_empty() && sighting.keys.iter().any(is_missing) {
                thread::sleep((sighting.at + MAPPING_DELAY) - super::clock::now());
                files.extend(mapped::by(sighting.pid));
            }
            if !files.is_empty() && jobs.send(Job::Process(sighting, files)).is_err() {
                return;
            }
        }
    }
}

/// The worker waits on its queue, so this turns a readable descriptor into a job.
fn ring_on_changes(changes: &OwnedFd, jobs: &SyncSender<Job>) {
    loop {
        let _ = poll(&mut [PollFd::new(changes, PollFlags::IN)], None);
        if jobs.send(Job::Overwritten).is_err() {
            return;
        }
        thread::sleep(MAPPING_DELAY);
    }
}
