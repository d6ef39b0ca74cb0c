//! The worker that takes probes off. Each removal waits out the kernel's grace periods.

use std::{sync::Arc, thread, time::Duration};

use model::Loss;

use super::lease::Lease;
use crate::{
    source::bpf::Uprobe,
    worker::{Spec, Task, Work},
};

/// Threads can wait out a grace period together.
const MAX_THREADS: usize = 32;

pub struct Detachment {
    /// For the log.
    pub name: String,
    pub links: Vec<Uprobe>,
    /// A writer that waits for the file goes on once this is dropped, so it outlives the links.
    pub lease: Option<Arc<Lease>>,
}

pub struct Detacher;

impl Work for Detacher {
    type Job = Detachment;
    type Answer = ();

    const SPEC: Spec = Spec {
        name: "detacher",
        // More than there can be links, since a job that found no room would be done by its sender.
        queue: 2 * agent_common::parse::SLOTS as usize,
        timeout: Duration::from_secs(10),
        queue_full: Loss::TooManyProbes,
        timed_out: None,
    };

    fn run(&mut self, first: Detachment, task: &Task<Self>) {
        // Whatever the answer, these probes must come off.
        let _ = task.begin(format_args!("the probes on {} to come off", first.name));
        let mut batch = task.take_jobs(usize::MAX, |_| true);
        batch.push(first);
        let mut links: Vec<_> = batch.iter_mut().flat_map(|job| job.links.drain(..)).collect();
        let share = links.len().div_ceil(MAX_THREADS);
        thread::scope(|scope| {
            while !links.is_empty() {
                let some = links.split_off(links.len().saturating_sub(share));
                scope.spawn(move || {
                    for link in some {
                        drop(link);
                        task.progress();
                    }
                });
            }
        });
        batch.into_iter().for_each(|job| drop(job.lease));
    }

    fn successor(&self) -> Option<Self> {
        Some(Self)
    }
}
