//! The subscriber to the process tracker that finds Go processes, and reports their settings.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Mutex,
    time::Duration,
};

use model::{Fact, Moment};

use super::{go, go::GoTraits};
use crate::{
    linux::{binary, clock, processes},
    source::process::{FileId, Findings, Outcome, Process, Subscriber, TrackedProcesses},
    worker::{FactTask, lock},
};

/// A process is described after this delay, because few processes that end sooner need advice.
const DESCRIBE_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Describer {
    /// The processes to describe, by id. An entry is removed at the first review after it is due.
    waiting: Mutex<BTreeMap<u32, Waiting>>,
}

struct Waiting {
    due: Moment,
    start_time: u64,
    traits: GoTraits,
}

impl Subscriber for Describer {
    fn read(
        &self,
        binary: &dyn binary::Source,
        findings: &mut Findings,
    ) -> Result<(), binary::Error> {
        if let Some(build) = binary::go_build(binary)? {
            findings.add(GoTraits::from(&build));
        }
        Ok(())
    }

    fn inspect(&self, process: &Process, _: &dyn FactTask) -> Outcome {
        for binary in process.binaries.iter().filter(|binary| binary.is_new) {
            if let Some(traits) = binary.findings.get::<GoTraits>() {
                let due = clock::now() + DESCRIBE_DELAY;
                let waiting =
                    Waiting { due, start_time: process.start_time, traits: traits.clone() };
                lock(&self.waiting).insert(process.pid, waiting);
            }
        }
        Outcome::Done
    }

    fn review(&self, tracked: &Mutex<TrackedProcesses>, task: &dyn FactTask) -> HashSet<FileId> {
        let now = clock::now();
        let due: Vec<_> =
            lock(&self.waiting).extract_if(.., |_, waiting| waiting.due <= now).collect();
        for (pid, Waiting { start_time, traits, .. }) in due {
            // Only a tracked process is described, because the engine learns of no other's exit.
            let Some(cgroup) = lock(tracked).get(pid).map(|process| process.cgroup) else {
                continue;
            };
            task.charge(cgroup.into());
            if task.begin(&format!("process {pid}"))
                && processes::start_time(pid) == Some(start_time)
                && let Some(process) = go::describe(pid, cgroup, &traits)
            {
                task.answer(Fact::GoProcess(process.into()));
            }
        }
        HashSet::new()
    }
}
