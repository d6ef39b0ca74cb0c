//! The worker that detaches probes. Each detach is slow, because it waits for kernel grace periods.

use std::{sync::Arc, thread, time::Duration};

use model::Loss;

use super::lease::Lease;
use crate::{
    source::bpf::Uprobe,
    worker::{Spec, Task, Work},
};

/// Probes are detached in parallel, because several threads can wait for the same grace period.
const MAX_THREADS: usize = 32;

pub struct Detachment {
    /// The file's path, for the log.
    pub name: String,
    pub links: Vec<Uprobe>,
    /// A waiting writer continues once the lease is dropped, so the lease must outlive the links.
    pub lease: Option<Arc<Lease>>,
}

pub struct Detacher;

impl Work for Detacher {
    type Job = Detachment;
    type Answer = ();

    const SPEC: Spec = Spec {
        name: "detacher",
        // The queue must never be full: a job that did not fit would be dropped by its sender,
        // which would then do the slow detach itself.
        queue: 2 * agent_common::parse::SLOTS as usize,
        timeout: Duration::from_secs(10),
        queue_full: Loss::TooManyProbes,
        timed_out: None,
    };

    fn run(&mut self, first: Detachment, task: &Task<Self>) {
        // These probes must be detached even if `begin` returns false.
        let _ = task.begin(format_args!("the probes on {} to come off", first.name));
        let mut batch = task.take_jobs(usize::MAX, |_| true);
        batch.push(first);

        let mut links: Vec<_> = batch.iter_mut().flat_map(|job| job.links.drain(..)).collect();
        let links_per_thread = links.len().div_ceil(MAX_THREADS);
        thread::scope(|scope| {
            while !links.is_empty() {
                let chunk = links.split_off(links.len().saturating_sub(links_per_thread));
                scope.spawn(move || {
                    for link in chunk {
                        drop(link);
                        task.progress();
                    }
                });
            }
        });

        for job in batch {
            drop(job.lease);
        }
    }

    fn successor(&self) -> Option<Self> {
        Some(Self)
    }
}
