//! The source that reports on language runtimes: the settings and heap profiles of Go processes.

mod describer;
mod go;
mod heap;
mod profiler;
mod profiles;

use std::{path::PathBuf, sync::Arc};

use model::{CgroupId, Holder, Observation, TraceId};

pub use self::profiler::OptIn;
use self::{
    describer::Describer,
    profiler::{ProfileRequest, Profiler},
    profiles::Profiles,
};
use super::{Node, Source, Turn, process::Subscriber};
use crate::linux::privileges::CapabilitySet;

#[derive(Default)]
pub struct Options {
    /// Whether to look for runtimes in workloads' binaries.
    pub finds_runtimes: bool,
    /// Where heap profiles are kept. Without it, no profile is taken.
    pub state_dir: Option<PathBuf>,
    /// The workloads whose heap profiles the operator has asked for.
    pub heap_profiles: Vec<OptIn>,
}

pub struct Runtimes {
    finds_runtimes: bool,
    profiler: Option<Profiler>,
}

impl Source for Runtimes {
    type Options = Options;

    /// Fetching a heap profile means entering the workload's network namespace.
    fn capabilities(options: &Options) -> CapabilitySet {
        if options.heap_profiles.is_empty() {
            CapabilitySet::empty()
        } else {
            CapabilitySet::SYS_ADMIN
        }
    }

    fn start(
        Options { finds_runtimes, state_dir, heap_profiles }: Options,
        node: &mut Node,
    ) -> Self {
        let profiler = state_dir.map(|state_dir| {
            Profiler::start(heap_profiles, Profiles::new(&state_dir), &node.workers)
        });
        Self { finds_runtimes, profiler }
    }

    /// Returns only the heap profiles. The descriptions of processes arrive with the tracker's facts,
    /// because they must stay in order with the exits of those processes.
    fn poll(&mut self, turn: Turn, _: &mut Node) -> Vec<Observation> {
        turn.stamp(self.profiler.iter().flat_map(Profiler::facts))
    }
}

impl Runtimes {
    pub fn subscriber(&self) -> Option<Arc<dyn Subscriber>> {
        if self.finds_runtimes { Some(Arc::new(Describer::default())) } else { None }
    }

    /// Takes a profile if the workload has opted in, by a flag or by an annotation that gave `port`.
    pub fn profile_heap(&self, id: CgroupId, trace_id: TraceId, port: Option<u16>, node: &Node) {
        if let Some(profiler) = &self.profiler
            && let Some(path) = node.tree.path(id)
            && let Some(port) = port.or_else(|| profiler.port(path))
            && let Some(directory) = node.tree.directory(id)
        {
            let holder = Holder::of_workload(&path.to_string_lossy());
            profiler.submit(ProfileRequest { holder, cgroup: id, directory, port, trace_id });
        }
    }
}
