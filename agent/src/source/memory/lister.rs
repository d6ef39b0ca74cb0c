//! The worker that lists the processes that shared a limit with a kill's victims.

use std::{path::PathBuf, time::Duration};

use model::{CgroupId, Fact, Loss};

use crate::{
    linux::processes::largest,
    worker::{Spec, Task, Work},
};

/// Lists the largest processes at or below a cgroup. Without that list, a kill's report names
/// only its victims.
pub struct Lister;

impl Work for Lister {
    type Job = (CgroupId, PathBuf);
    type Answer = Fact;

    const SPEC: Spec = Spec {
        name: "processes",
        queue: 256,
        timeout: Duration::from_secs(5),
        queue_full: Loss::ProcessListQueueFull,
        timed_out: Some(Loss::ProcessListTimedOut),
    };

    fn run(&mut self, (id, directory): Self::Job, task: &Task<Self>) {
        // One list serves every kill under the same limit, so other jobs for this cgroup are dropped.
        task.take_jobs(usize::MAX, |(other, _)| *other == id);
        if task.begin(format_args!("the processes in {}", directory.display())) {
            task.answer(Fact::Processes(id, largest(directory, || _ = task.progress())));
        }
    }

    fn successor(&self) -> Option<Self> {
        Some(Self)
    }
}
