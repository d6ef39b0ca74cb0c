//! The source of memory figures, stalls, OOM kills and other deaths. It reads each cgroup's CPU figures too.

mod band;
mod controller;
mod cpu;
mod exits;
mod files;
mod high_water;
mod hooks;
mod keyed;
mod kills;
mod lister;
mod node;
mod process_sampler;
mod sampled;
mod sampler;
mod turnover;

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use agent_common::{COMM_LEN, tally::StallTally};
use model::{Bytes, CgroupId, Fact, Moment, Observation, Pace, Probe};

use self::{
    high_water::HighWaterReader, lister::Lister, process_sampler::ProcessSampler, sampler::Sampler,
};
use super::{
    Coverage, Node, Source, Turn, TurnKind, bpf,
    bpf::{KernelFunctions, Plan, Ring, Tallies},
};
use crate::{linux::clock, worker::Worker};

/// How often the node's own memory is read.
const NODE_INTERVAL: Duration = Duration::from_secs(1);
/// How often the node's memory is read while more than three quarters of it is available.
const IDLE_NODE_INTERVAL: Duration = Duration::from_secs(5);

pub struct Memory {
    kills: Option<Ring>,
    exits: Option<Ring>,
    peaks: Option<Ring>,
    stalls: Option<Tallies<StallTally>>,
    lister: Worker<Lister>,
    high_water: Worker<HighWaterReader>,
    process_sampler: Worker<ProcessSampler>,
    /// `None` for `nodescope trace`, whose command has no cgroup of its own.
    sampler: Option<Sampler>,
    next_node_sample: Moment,
    is_behind: bool,
    /// Whether the cgroups that were there at the start have all been sampled.
    has_sampled_all: bool,
}

impl Source for Memory {
    type Options = ();

    fn plan((): &(), coverage: &Coverage, _: &KernelFunctions, plan: &mut Plan) {
        plan.add_probe(hooks::oom());
        plan.add_probe(hooks::deaths());
        plan.fill_maps(|ebpf| {
            let names = exits::OOM_DAEMONS.into_iter().map(str::as_bytes);
            bpf::fill_set::<COMM_LEN>(ebpf, "OOM_DAEMONS", names)
        });
        if !coverage.is_trace() {
            plan.add_probe(hooks::stalls());
        }
        plan.size_map("STALL_TALLIES", Tallies::<StallTally>::size());
    }

    fn start((): (), node: &mut Node) -> Self {
        let sampler = if node.coverage.is_trace() {
            None
        } else {
            Some(Sampler::new(node.coverage.mounts.clone(), node.workers.losses.clone()))
        };
        Self {
            kills: node.bpf.open(Probe::Oom, |ebpf| Ring::take(ebpf, "KILL_RECORDS")),
            exits: node.bpf.open(Probe::Deaths, |ebpf| Ring::take(ebpf, "EXIT_RECORDS")),
            peaks: node.bpf.open(Probe::Deaths, |ebpf| Ring::take(ebpf, "PEAK_RECORDS")),
            stalls: node.bpf.open(Probe::Stalls, |ebpf| Tallies::take(ebpf, "STALL_TALLIES")),
            lister: node.workers.start(Lister),
            high_water: node.workers.start(HighWaterReader),
            process_sampler: node.workers.start(ProcessSampler::default()),
            sampler,
            next_node_sample: Moment(0),
            is_behind: false,
            has_sampled_all: false,
        }
    }

    fn poll(&mut self, turn: Turn, node: &mut Node) -> Vec<Observation> {
        let mut observations = Vec::new();
        if let Some(ring) = &mut self.kills {
            observations = ring.drain(&node.workers.losses, kills::decode);
        }

        if let Some(stalls) = &mut self.stalls {
            if !observations.is_empty() || turn.kind >= TurnKind::Refresh {
                stalls.wake();
            }
            if turn.is_tick() {
                for (id, StallTally { durations, reclaimed_pages }) in stalls.drain(turn.now) {
                    let durations = bpf::durations(durations);
                    if let Some(sampler) = &mut self.sampler {
                        let reclaimed = Bytes(reclaimed_pages.saturating_mul(procfs::page_size()));
                        sampler.stalled(id, reclaimed, Duration::from_nanos(durations.sum_ns));
                    }
                    if durations.count() > 0 {
                        observations
                            .push(Observation(turn.now, Fact::Stalls(id, durations.into())));
                    }
                }
            }
        }

        // An exit needs no quick answer, so its ring is not among the descriptors that begin a turn.
        if let Some(ring) = &mut self.exits {
            observations.append(&mut ring.drain(&node.workers.losses, exits::decode));
        }
        if let Some(ring) = &mut self.peaks {
            observations.append(&mut ring.drain(&node.workers.losses, high_water::decode));
        }
        observations.append(&mut turn.stamp(self.high_water.answers()));
        observations.append(&mut self.process_sampler.answers());
        observations.append(&mut turn.stamp(self.lister.answers()));
        observations
    }

    fn notice(&mut self, Observation(at, fact): &Observation, node: &Node) {
        let Some(sampler) = &mut self.sampler else { return };
        match fact {
            Fact::CgroupFound(found) => {
                if let Some(path) = node.tree.path(found.id) {
                    sampler.add(found.id, found.parent, path, self.has_sampled_all, *at);
                }
            }
            Fact::CgroupRemoved(id) => sampler.remove(*id),
            _ => {}
        }
    }

    fn sample(&mut self, now: Moment) -> Vec<Observation> {
        let Some(sampler) = &mut self.sampler else { return Vec::new() };
        let mut observations = Vec::new();
        if now >= self.next_node_sample {
            self.next_node_sample = now + IDLE_NODE_INTERVAL;
            match node::sample() {
                Ok(sample) => {
                    sampler.node_has_swap = sample.swap_total > Bytes::ZERO;
                    let is_idle = sample.available.0 > sample.total.0 / 4 * 3;
                    if !is_idle {
                        self.next_node_sample = now + NODE_INTERVAL;
                    }
                    observations.push(Observation(clock::now(), Fact::Node(sample.into())));
                }
                Err(error) => tracing::debug!("cannot read the node's memory: {error}"),
            }
        }

        self.is_behind = !sampler.take_turn(now, &mut observations);
        self.has_sampled_all |= !self.is_behind;
        observations
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.kills.iter().map(AsFd::as_fd).collect()
    }

    fn is_behind(&self) -> bool {
        self.is_behind
    }
}

impl Memory {
    pub fn sample_soon(&mut self, id: CgroupId) {
        if let Some(sampler) = &mut self.sampler {
            sampler.sample_next_turn(id);
        }
    }

    pub fn set_pace(&mut self, id: CgroupId, pace: Pace) {
        if let Some(sampler) = &mut self.sampler {
            sampler.set_pace(id, pace);
        }
    }

    /// Requests a sample of each process in a cgroup. A later poll returns them.
    pub fn sample_processes(&self, cgroup: CgroupId, in_depth: bool, node: &Node) {
        if !node.coverage.is_trace()
            && let Some(directory) = node.tree.directory(cgroup)
        {
            let job = process_sampler::Job { cgroup, directory, in_depth };
            self.process_sampler.submit(cgroup.into(), job);
        }
    }

    pub fn read_high_water(&self, id: CgroupId, node: &Node) {
        if !node.coverage.is_trace()
            && let Some(directory) = node.tree.directory(id)
        {
            self.high_water.submit(id.into(), (id, directory));
        }
    }

    /// Requests the list of a cgroup's largest processes. A later poll returns it.
    pub fn list_processes(&self, id: CgroupId, node: &Node) {
        // A traced command shares its cgroup with processes that are not being traced.
        if !node.coverage.is_trace()
            && let Some(directory) = node.tree.directory(id)
        {
            self.lister.submit(id.into(), (id, directory));
        }
    }
}
