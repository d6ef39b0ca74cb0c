//! Reads every source on a running node as one stream of observations.
//!
//! The engine must see a cause before its effect: for example, a cgroup before a kill in it. The
//! [list](super::list) of sources has causes first. But a cgroup can be created, and its process
//! killed, in the middle of a turn. So the sources are *polled* from last to first, and *reported*
//! from first to last. If a turn reads an effect, it reads the source of the cause afterwards, and
//! so cannot miss the cause.

use std::{os::fd::BorrowedFd, time::Duration};

use model::{Fact, HookKind, Moment, Observation, ProbeStatus};
use rustix::event::{PollFd, PollFlags, poll};

use super::{
    Coverage, Node, Source, Turn, TurnKind,
    bpf::Bpf,
    list::{Options, Sources},
};
use crate::{
    linux::{cgroup::Tree, clock},
    worker::Workers,
};

const TICK_INTERVAL: Duration = Duration::from_millis(200);
/// How often the probes' loss counters are read, unless a snapshot needs them sooner.
const DIAGNOSTICS_INTERVAL: Duration = Duration::from_millis(900);

pub struct Live {
    pub sources: Sources,
    pub node: Node,
    next_tick: Moment,
    next_diagnostics: Moment,
    is_ready: bool,
}

impl Live {
    /// Attaches as many probes as possible. [`Self::probes`] has the status of each.
    pub fn start(
        options: Options,
        coverage: Coverage,
        hooks: Option<HookKind>,
        workers: Workers,
    ) -> Self {
        let bpf = Bpf::start(&options.plan(&coverage), hooks);
        let tree = Tree::new(coverage.mounts.clone(), coverage.roots(), workers.losses.clone());
        let mut node = Node { coverage, tree, bpf, workers };
        Self {
            sources: Sources::start(options, &mut node),
            node,
            next_tick: Moment(0),
            next_diagnostics: Moment(0),
            is_ready: false,
        }
    }

    pub fn probes(&self) -> Vec<ProbeStatus> {
        let others = self.sources.in_order().into_iter().filter_map(Source::health);
        self.node.bpf.statuses().iter().cloned().chain(others).collect()
    }

    /// Whether every cgroup that was there at the start has been found and sampled.
    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Sleeps until a turn is due, `waker` is readable, or the time `until` has come.
    /// Returns whether `waker` is readable.
    pub fn wait(&self, waker: BorrowedFd<'_>, until: Option<Moment>) -> bool {
        let deadline = until.map_or(self.next_tick, |until| until.min(self.next_tick));
        let rings = self.sources.in_order().into_iter().flat_map(Source::descriptors);
        let mut polled: Vec<_> =
            rings.chain([waker]).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();

        let timeout = (deadline - clock::now()).try_into().ok();
        // An interrupted wait only ends early, which does no harm.
        let _ = poll(&mut polled, timeout.as_ref());
        polled.last().is_some_and(|waker| !waker.revents().is_empty())
    }

    /// Takes one turn of the kind `at_least`, or a tick if one is due and that does more.
    pub fn read(&mut self, at_least: TurnKind) -> Vec<Observation> {
        let now = clock::now();
        let due = if now >= self.next_tick { TurnKind::Tick } else { TurnKind::Records };
        let turn = Turn { now, kind: due.max(at_least) };

        let mut sources = self.sources.in_order_mut();
        let observations = take_turn(&mut sources, turn, &mut self.node);
        if !turn.is_tick() {
            return observations;
        }

        if sources.iter().any(|source| source.is_behind()) {
            self.next_tick = now;
        } else {
            self.next_tick = now + TICK_INTERVAL;
            self.is_ready = true;
        }
        if turn.kind >= TurnKind::Refresh || now >= self.next_diagnostics {
            self.next_diagnostics = now + DIAGNOSTICS_INTERVAL;
            self.node.bpf.collect_diagnostics(&self.node.workers.losses);
        }
        observations
    }
}

fn take_turn(sources: &mut [&mut dyn Source], turn: Turn, node: &mut Node) -> Vec<Observation> {
    // The top of this file explains the two reversals.
    let polled: Vec<_> = sources.iter_mut().rev().map(|source| source.poll(turn, node)).collect();
    let mut observations: Vec<_> = polled.into_iter().rev().flatten().collect();

    for observation in &observations {
        for source in sources.iter_mut() {
            source.notice(observation, node);
        }
    }

    if turn.is_tick() {
        for source in sources {
            observations.append(&mut source.sample(turn.now));
        }
        observations.push(Observation(turn.now, Fact::Tick));
    }
    if turn.kind == TurnKind::Last {
        observations.push(Observation(clock::now(), Fact::Stopped));
    }
    observations
}

#[cfg(test)]
mod tests {
    use std::{cell::RefCell, rc::Rc};

    use model::CgroupId;

    use super::*;
    use crate::{linux::cgroup::Mounts, source::Scope};

    /// The facts that wait in the kernel for each of two sources.
    type Rings = Rc<RefCell<[Vec<Fact>; 2]>>;

    /// Just before each poll, the node has a new cause for source 0, and its effect for source 1.
    struct Racing {
        /// Which of the two sources this is.
        index: usize,
        rings: Rings,
    }

    impl Source for Racing {
        type Options = (usize, Rings);

        fn start((index, rings): Self::Options, _: &mut Node) -> Self {
            Self { index, rings }
        }

        fn poll(&mut self, turn: Turn, _: &mut Node) -> Vec<Observation> {
            let mut rings = self.rings.borrow_mut();
            let id = CgroupId(turn.now.0 * 2 + self.index as u64);
            rings[0].push(Fact::CgroupRemoved(id));
            rings[1].push(Fact::InotifyOverflowed(id));
            turn.stamp(rings[self.index].drain(..))
        }
    }

    #[test]
    fn no_effect_is_reported_before_its_cause_or_after_its_tick() {
        let workers = Workers::default();
        let mut node = Node {
            coverage: Coverage { scope: Scope::Children, mounts: Mounts::default() },
            tree: Tree::new(Mounts::default(), Vec::new(), workers.losses.clone()),
            bpf: Bpf::default(),
            workers,
        };
        let rings = Rings::default();
        let mut causes = Racing::start((0, rings.clone()), &mut node);
        let mut effects = Racing::start((1, rings), &mut node);

        let mut facts = Vec::new();
        for now in 1..=3 {
            let turn = Turn { now: Moment(now), kind: TurnKind::Tick };
            let observations = take_turn(&mut [&mut causes, &mut effects], turn, &mut node);
            facts.extend(observations.into_iter().map(|Observation(_, fact)| fact));
            assert_eq!(facts.last(), Some(&Fact::Tick));
        }

        let mut checked = 0;
        for (index, fact) in facts.iter().enumerate() {
            if let Fact::InotifyOverflowed(id) = fact {
                assert!(facts[..index].contains(&Fact::CgroupRemoved(*id)), "{facts:?}");
                checked += 1;
            }
        }
        assert_eq!(checked, 5);
    }
}
