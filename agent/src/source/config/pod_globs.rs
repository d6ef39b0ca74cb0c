//! Giving a pod's own globs an automaton of their own in the kernel.
//!
//! Anyone who can annotate a pod chooses the globs, so they are compiled by a worker, within a budget.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use agent_common::load::{FilterRow, POD_FILTER_STATES, POD_FILTERS};
use anyhow::{Context, Result, anyhow, ensure};
use aya::{
    Ebpf,
    maps::{Array, MapData},
};
use model::{CgroupId, Holder, Loss, Printable};

use super::{Filter, Glob};
use crate::{
    source::bpf::take,
    worker::{Spec, Task, Work, Worker, Workers},
};

const MAX_TEXT: usize = 1024;
const MAX_REFUSALS: usize = 256;

pub struct PodGlobs {
    worker: Worker<Installer>,
    /// Those that have asked for any.
    pods: HashSet<CgroupId>,
}

impl PodGlobs {
    pub(super) fn start(ebpf: &mut Ebpf, exclude: Vec<Glob>, workers: &Workers) -> Result<Self> {
        let installer = Installer {
            rows: take(ebpf, "POD_FILTER")?,
            slots: take(ebpf, "POD_SLOTS")?,
            in_use: take(ebpf, "POD_SLOTS_IN_USE")?,
            pods: HashMap::new(),
            compiler: Compiler::new(exclude),
        };
        Ok(Self { worker: workers.start(installer), pods: HashSet::new() })
    }

    /// No globs take the pod's automaton away. `name` is for the log.
    pub fn set(&mut self, pod: CgroupId, name: String, globs: Vec<String>) {
        if !globs.is_empty() {
            self.pods.insert(pod);
        } else if !self.pods.remove(&pod) {
            return;
        }
        self.worker.submit(pod.into(), Job::Set(pod, Wanted { name, globs }));
    }

    /// Builds every pod's automaton again. One that no longer fits is left without.
    pub(super) fn set_exclude(&self, exclude: Vec<Glob>) {
        self.worker.submit(Holder::NODE, Job::Exclude(exclude));
    }
}

enum Job {
    Set(CgroupId, Wanted),
    Exclude(Vec<Glob>),
}

struct Wanted {
    name: String,
    globs: Vec<String>,
}

struct Installer {
    rows: Array<MapData, FilterRow>,
    slots: aya::maps::HashMap<MapData, u64, u32>,
    in_use: Array<MapData, u32>,
    /// Each with its slot. Replicas have the same globs, and share one.
    pods: HashMap<CgroupId, (Wanted, u32)>,
    compiler: Compiler,
}

impl Work for Installer {
    type Job = Job;
    type Answer = ();

    const SPEC: Spec = Spec {
        name: "globs",
        queue: 4096,
        timeout: Duration::from_secs(30),
        queue_full: Loss::PodGlobsRefused,
        timed_out: None,
    };

    fn run(&mut self, job: Job, task: &Task<Self>) {
        let pods = match job {
            Job::Set(pod, wanted) => vec![(pod, wanted)],
            Job::Exclude(exclude) => {
                self.compiler = Compiler::new(exclude);
                let pods: Vec<_> = self.pods.keys().copied().collect();
                pods.into_iter().filter_map(|pod| Some((pod, self.remove(pod)?))).collect()
            }
        };
        for (pod, wanted) in pods {
            task.progress();
            let name = wanted.name.clone();
            if let Err(error) = self.set(pod, wanted) {
                let problem = error.to_string();
                tracing::warn!(
                    "ignoring nodescope/include on {}: {}",
                    Printable(&name),
                    Printable(&problem)
                );
                task.lose(Loss::PodGlobsRefused, 1);
            }
        }
        if let Err(error) = self.in_use.set(0, self.pods.len() as u32, 0) {
            tracing::warn!("cannot turn pods' own globs on or off: {error}");
        }
    }
}

impl Installer {
    fn set(&mut self, pod: CgroupId, wanted: Wanted) -> Result<()> {
        if self.pods.get(&pod).is_some_and(|(known, _)| known.globs == wanted.globs) {
            return Ok(());
        }
        self.remove(pod);
        if wanted.globs.is_empty() {
            return Ok(());
        }
        let slot = match self.pods.values().find(|(other, _)| other.globs == wanted.globs) {
            Some((_, slot)) => *slot,
            None => self.install(&wanted.globs)?,
        };
        self.slots.insert(pod.0, slot, 0)?;
        self.pods.insert(pod, (wanted, slot));
        Ok(())
    }

    fn remove(&mut self, pod: CgroupId) -> Option<Wanted> {
        let (wanted, _) = self.pods.remove(&pod)?;
        // It can only fail for a key that is not there.
        let _ = self.slots.remove(&pod.0);
        Some(wanted)
    }

    fn install(&mut self, globs: &[String]) -> Result<u32> {
        let free = (0..POD_FILTERS).find(|slot| self.pods.values().all(|(_, used)| used != slot));
        let slot = free.with_context(|| {
            format!("the node's pods already have {POD_FILTERS} different lists")
        })?;
        for (state, row) in (slot * POD_FILTER_STATES..).zip(self.compiler.compile(globs)?) {
            self.rows.set(state, row, 0)?;
        }
        Ok(slot)
    }
}

struct Compiler {
    /// The operator's, which no pod may override.
    exclude: Vec<Glob>,
    /// The lists that were too complex, so that each replica does not cost another try.
    refused: HashSet<Vec<String>>,
}

impl Compiler {
    fn new(exclude: Vec<Glob>) -> Self {
        Self { exclude, refused: HashSet::new() }
    }

    fn compile(&mut self, globs: &[String]) -> Result<Vec<FilterRow>> {
        const TOO_COMPLEX: &str = "the globs are too complex; use fewer or shorter ones";
        ensure!(globs.concat().len() <= MAX_TEXT, "the globs are longer than {MAX_TEXT} bytes");
        ensure!(!self.refused.contains(globs), "{TOO_COMPLEX}, as for an earlier pod");
        let include: Result<Vec<Glob>, _> = globs.iter().map(|glob| glob.parse()).collect();
        let rows = Filter::of_pod(&include.map_err(|problem| anyhow!(problem))?, &self.exclude);
        if rows.is_none() {
            if self.refused.len() >= MAX_REFUSALS {
                self.refused.clear();
            }
            self.refused.insert(globs.into());
        }
        rows.context(TOO_COMPLEX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_whose_automaton_explodes_are_refused_once_and_remembered() {
        let mut compiler = Compiler::new(Vec::new());
        let globs = ["?".repeat(14) + "a*"];
        let mut refusal = || compiler.compile(&globs).unwrap_err().to_string();
        assert!(refusal().ends_with("shorter ones"));
        assert!(refusal().ends_with("as for an earlier pod"));
        let usual = ["*.{xml,lua}", "/etc/shop/", "**/conf/*.rules"].map(String::from);
        assert!(compiler.compile(&usual).is_ok());
    }
}
