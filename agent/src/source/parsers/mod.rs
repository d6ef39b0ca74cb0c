//! Finding parsers in workloads and probing them, without harm to either.
//!
//! A uprobe has two dangers. It keeps its file and that file's mount alive. And if the file is
//! overwritten, the probe lands in the middle of the new program's code and crashes it. So probes
//! are attached in one of two ways:
//!
//! - **For everyone**, if the file is *installed*: in an image's layer or under the node's `/usr`,
//!   on a file system that the agent could not outlive. These probes stay after the last process, and
//!   cover restarts. A lease makes any writer wait until they are off.
//! - **For one process** otherwise. That process holds the file anyway, no other process meets the
//!   probes, and they come off when it exits or execs.
//!
//! Three workers do this. The [`inspector`] reads and attaches, which can hang. The [`keeper`]
//! decides when probes come off, and the [`detacher`] takes them off. Those two never read a file.

mod attachments;
mod catalog;
mod detacher;
mod go_process;
mod inspection;
mod inspector;
mod keeper;
#[allow(unsafe_code)]
mod lease;
mod locate;
mod mapping;
mod placing;
mod sites;
pub mod table;
mod users;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use agent_common::parse::BinaryKey;
use anyhow::Result;
use model::{CgroupId, Fact, Holder, Moment};
use tokio::{sync::oneshot, time::timeout};

use self::{
    attachments::Attachments,
    catalog::Catalog,
    inspector::{Inspector, Job, Visits},
    keeper::Keeper,
    table::Function,
    users::Users,
};
use super::kernel::{Announcements, ParserMaps, Uprobes};
use crate::worker::{Worker, Workers, lock};

const PREPARE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Options {
    pub functions: Arc<[Function]>,
    /// The hits a second that one function's probes may take.
    pub max_rate: u64,
    /// How long probes outlive a binary's last process, and how long one that fired too often rests.
    pub keep: Duration,
    /// How long a program must have run before it gets probes of its own. Builds and tests start
    /// many that end sooner, and delete or unmount them at once.
    pub min_age: Duration,
    /// The folder of each watched subtree, and the bit that its ids carry.
    pub roots: Vec<(PathBuf, u64)>,
    pub state_dir: Option<PathBuf>,
}

/// A process has mapped some code, or has been forked from one that had.
#[derive(Clone)]
pub struct Sighting {
    pub pid: u32,
    pub cgroup: CgroupId,
    pub at: Moment,
    /// Empty for a fork.
    pub keys: Vec<BinaryKey>,
}

/// What the three workers share. No lock here is ever held during a read or an attach.
struct Shared {
    options: Options,
    /// `None` where only the Go runtime advice is to be had.
    uprobes: Option<Uprobes>,
    announcements: Mutex<Announcements>,
    catalog: Mutex<Catalog>,
    attachments: Mutex<Attachments>,
    users: Mutex<Users>,
    visits: Mutex<Visits>,
}

#[derive(Clone)]
pub struct Parsers {
    shared: Arc<Shared>,
    inspector: Arc<Worker<Inspector>>,
    keeper: Arc<Worker<Keeper>>,
}

impl Parsers {
    pub fn start(options: Options, maps: ParserMaps, workers: &Workers) -> Result<Self> {
        let (waker, wakes) = keeper::wake_channel()?;
        let shared = Arc::new(Shared {
            options,
            uprobes: maps.uprobes,
            announcements: Mutex::new(maps.announcements),
            catalog: Mutex::default(),
            attachments: Mutex::new(Attachments::new(maps.exec_watches, waker, workers)),
            users: Mutex::default(),
            visits: Mutex::default(),
        });
        let keeper = workers.start(Keeper::new(shared.clone(), maps.execs, wakes));
        let inspector = workers.start(Inspector::new(shared.clone()));
        inspector.submit(Holder::NODE, Job::Scan);
        Ok(Self { shared, inspector: inspector.into(), keeper: keeper.into() })
    }

    pub fn sighted(&self, sighting: Sighting) {
        self.inspector.submit(sighting.cgroup.into(), Job::Inspect(sighting));
    }

    pub fn facts(&self) -> Vec<Fact> {
        let mut facts = self.inspector.answers();
        facts.append(&mut self.keeper.answers());
        facts
    }

    /// Attaches to a program, and to the libyaml that it may load, before it starts.
    pub async fn prepare(&self, program: &Path, is_interpreter: bool) {
        let (done, prepared) = oneshot::channel();
        let job = Job::Prepare { program: program.into(), is_interpreter, done };
        self.inspector.submit(Holder::NODE, job);
        let _ = timeout(PREPARE_TIMEOUT, prepared).await;
    }

    /// Detaches everything. The kernel would at exit, but one probe at a time.
    pub fn stop(&self, timeout: Duration) {
        let detacher = lock(&self.shared.attachments).close();
        detacher.wait_until_idle(timeout);
    }
}
