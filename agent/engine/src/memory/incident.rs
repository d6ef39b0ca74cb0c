//! One incident: the victims of one cause. It is reported as an `oom.kill` or a `memory.death`.

use model::{
    Breakdown, Bytes, CgroupId, Moment, PastDeath, Process, ProcessSample, Request,
    event::{
        AgedRuntime, Body, ClearReason, Death, EarlierUpdate, ProcessSize, Sites, Timeline,
        Trigger, Verdict,
    },
    forecast::{Pool, Warning},
    observation::{Kill, Memcg},
};

use super::{
    dying::{Dying, Ending, Victim},
    evidence::Evidence,
    processes::Processes,
    timeline,
    verdict::{self, Conclusion, Inquiry, Records, Shortage},
    warning,
};
use crate::{
    cgroups::Cgroups,
    context::Context,
    events::{emit, seconds},
};

const MAX_VICTIMS: usize = 256;
const MAX_LARGEST_LISTED: usize = 5;

/// What led up to a death.
pub struct BeforeKill {
    pub evidence: Evidence,
    pub warning: Option<Warning>,
    pub runtime: Option<AgedRuntime>,
    pub update: Option<EarlierUpdate>,
}

pub struct Incident {
    pub time: Moment,
    cgroup: Option<CgroupId>,
    pub pool: Pool,
    ending: Ending,
    before: BeforeKill,
    /// When the engine learnt of the latest victim.
    pub last: Moment,
    victims: Vec<ProcessSize>,
    more_victims: u32,
    /// The memory that the victims held.
    held: Breakdown,
    /// See [`Inquiry::witnessed`].
    witnessed: Vec<(CgroupId, ProcessSample)>,
    /// The victims' own warnings, which end with the incident.
    pub ended_warnings: Vec<Warning>,
    /// The cgroup whose process list was requested.
    pub listed_cgroup: Option<CgroupId>,
    /// That process list, once it has arrived.
    pub survivors: Vec<ProcessSize>,
    /// Where the culprit had grown.
    pub sites: Option<Sites>,
    timeline: Option<Box<Timeline>>,
}

impl Incident {
    /// Also requests readings of what has survived, to show what the victims shared the limit with.
    pub fn open(
        Dying { time, cgroup, pool, ending, .. }: Dying,
        before: BeforeKill,
        processes: &mut Processes,
        cgroups: &Cgroups,
        context: &mut Context,
    ) -> Self {
        let mut incident = Self {
            time,
            cgroup,
            pool,
            ending,
            before,
            last: time,
            victims: Vec::new(),
            more_victims: 0,
            held: Breakdown::default(),
            witnessed: Vec::new(),
            ended_warnings: Vec::new(),
            listed_cgroup: None,
            survivors: Vec::new(),
            sites: None,
            timeline: None,
        };
        let mut to_sample = vec![cgroup];
        if let Ending::Kernel(kill) = &incident.ending {
            let trigger = kill.trigger.cgroup.map(|id| topmost(id, cgroups));
            incident.witnessed.extend(trigger.zip(kill.trigger_sample.clone()));
            to_sample.push(trigger);
            incident.listed_cgroup = match pool.cgroup().or(cgroups.tree.root()) {
                Some(id) if cgroups.tree.workload(Some(id)).is_some() => Some(id),
                // The limit is outside the watched cgroups.
                _ => cgroup,
            };
        }
        if matches!(incident.ending, Ending::Kernel(_) | Ending::Killer { .. }) {
            let mut to_sample: Vec<_> =
                to_sample.into_iter().flatten().map(|id| topmost(id, cgroups)).collect();
            to_sample.dedup();
            for id in to_sample {
                if !cgroups.tree.has_foreign_descendants(id) {
                    processes.sample_after_death(id, context);
                    context.effects.requests.push(Request::SampleSoon(id));
                }
            }
            context.effects.requests.extend(pool.cgroup().map(Request::SampleSoon));
        }
        context.effects.requests.extend(incident.listed_cgroup.map(Request::ListProcesses));
        incident
    }

    pub fn add(&mut self, Victim { process, resident, sample }: Victim, cgroups: &Cgroups) {
        self.held.anon = self.held.anon + resident.anon;
        // Several victims may map the same segment.
        self.held.shmem = self.held.shmem.max(resident.shmem);
        if self.victims.len() >= MAX_VICTIMS {
            self.more_victims += 1;
            return;
        }
        let Process { pid, comm, executable, cgroup, .. } = process;
        let unreclaimable = resident.anon + resident.shmem;
        self.victims.push(ProcessSize {
            pid,
            comm,
            executable,
            rss_bytes: unreclaimable + resident.file,
            unreclaimable_bytes: Some(unreclaimable),
        });
        self.witnessed.extend(cgroup.map(|id| topmost(id, cgroups)).zip(sample));
    }

    pub fn includes(&self, dying: &Dying, cgroups: &Cgroups) -> bool {
        match (&self.ending, &dying.ending) {
            (Ending::Kernel(first), Ending::Kernel(kill)) => is_same_run(first, kill),
            (Ending::Killer { sender: first, .. }, Ending::Killer { sender, .. }) => {
                first == sender
                    && cgroups.tree.workload(self.cgroup) == cgroups.tree.workload(dying.cgroup)
            }
            _ => false,
        }
    }

    fn limit(&self, cgroups: &Cgroups) -> Option<Bytes> {
        match (&self.ending, self.pool) {
            (Ending::Kernel(kill), Pool::Cgroup(id)) => {
                kill.chain.iter().find(|memcg| memcg.id == id)?.max
            }
            (Ending::Runtime { limit, .. }, _) => *limit,
            (_, pool) => cgroups.fill(pool).map(|fill| fill.limit),
        }
    }

    pub fn diagnose(&mut self, records: Records) -> Conclusion {
        let Some(cgroup) = self.cgroup else {
            let diagnosis = verdict::unknown("The victim's cgroup is not known.");
            return Conclusion { diagnosis, ..Conclusion::default() };
        };
        let mut shortage = Shortage::Unmeasured;
        let mut trigger = None;
        if let Ending::Kernel(kill) = &self.ending {
            trigger = kill.trigger.pid;
            if let Pool::Cgroup(_) = self.pool
                && let Some(limit) = self.limit(records.cgroups)
            {
                let swapped = self.before.evidence.memory.and_then(|memory| memory.breakdown.swap);
                shortage = Shortage::Full((limit + swapped.unwrap_or_default()).as_f64());
            }
        }
        let inquiry = Inquiry {
            shortage,
            time: self.time,
            pool: self.pool,
            workload: topmost(cgroup, records.cgroups),
            witnessed: &self.witnessed,
            trigger,
            thrown: match self.ending {
                Ending::Runtime { thrown, .. } => thrown,
                _ => None,
            },
        };
        let mut conclusion = verdict::diagnose(&inquiry, records);
        // The culprit's figures say more than those of a victim that merely paid for it.
        if let Some(pid) = conclusion.diagnosis.culprit.as_ref().and_then(|culprit| culprit.pid)
            && conclusion.diagnosis.verdict != Verdict::Neighbour
            && let Some(runtime) = records.runtimes.of_process(cgroup, pid, self.time)
        {
            self.before.runtime = Some(runtime);
        }
        let subject = (cgroup, self.before.runtime.as_ref());
        let timeline = timeline::without_levels(subject, self.pool.charted(), self.time, records);
        self.timeline = timeline.map(Box::new);
        if let Ending::Runtime { proof, .. } = &self.ending {
            conclusion.diagnosis.evidence.insert(0, proof.clone());
        }
        conclusion
    }

    /// `after` is a breakdown of the pool from after the incident.
    pub fn report(
        mut self,
        conclusion: Conclusion,
        after: Option<Breakdown>,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) {
        let state = cgroups.workload_of(self.cgroup);
        state.diagnosis = Some(conclusion.diagnosis.clone().into());
        state.counters.latest_death = Some(PastDeath {
            at: self.time,
            by: self.ending.by(),
            life_seconds: conclusion.life_seconds,
            level_bytes: conclusion.level,
        });
        let trace_id = match &self.before.warning {
            Some(warning) => warning.trace_id,
            None => context.new_trace(),
        };
        let ended_warnings = std::mem::take(&mut self.ended_warnings);
        let Self { cgroup, time, .. } = self;

        let death = Box::new(self.describe(conclusion, after, cgroups));
        let body = if death.by.is_none() { Body::OomKill(death) } else { Body::MemoryDeath(death) };
        emit(cgroup, time, body, Some(trace_id), cgroups, context);
        for warning in ended_warnings {
            warning::report_cleared(&warning, ClearReason::Killed, cgroups, context);
        }
    }

    fn describe(
        self,
        conclusion: Conclusion,
        after: Option<Breakdown>,
        cgroups: &Cgroups,
    ) -> Death {
        let limit_bytes = self.limit(cgroups);
        let BeforeKill { evidence, warning, runtime, update } = self.before;
        let forecast = evidence.forecast.map(|forecast| (forecast.rate, forecast.window));
        let growth = conclusion.growth.or(forecast);
        let mut death = Death {
            by: self.ending.by(),
            sender: None,
            signal: None,
            exit_code: None,
            survived: false,
            diagnosis: Some(conclusion.diagnosis),
            largest: largest_processes(self.survivors, &self.victims),
            victims: self.victims,
            more_victims: self.more_victims,
            trigger: None,
            scope: cgroups.scope(self.pool),
            limit_cgroup: cgroups.tree.path(self.pool.cgroup()),
            limit_bytes,
            pod_limit_bytes: self.cgroup.and_then(|id| cgroups.pod_limit(id)),
            cause: conclusion.kind,
            memory: evidence.memory,
            runtime,
            sites: self.sites,
            config_update: update,
            growth_bytes_per_second: growth.map(|(rate, _)| rate as u64),
            growing_seconds: growth.map(|(_, seconds)| seconds as u64),
            warned_seconds: warning.map(|warning| seconds(self.time - warning.since)),
            history: Vec::new(),
            timeline: self.timeline,
        };
        match self.ending {
            Ending::Kernel(kill) => {
                let Process { pid, comm, cgroup, .. } = kill.trigger;
                death.trigger =
                    Some(Trigger { pid, comm, cgroup: cgroups.tree.path(cgroup), names: None });
                death.cause = evidence.cause(after, self.held, limit_bytes);
            }
            Ending::Killer { signal, sender } => {
                death.signal = Some(signal);
                death.sender = Some(sender);
            }
            Ending::Runtime { exit_code, signal, survived, .. } => {
                death.survived = survived;
                death.exit_code = exit_code;
                death.signal = signal;
            }
            Ending::Eviction => {}
        }
        death.history = evidence.history;
        death
    }
}

/// The topmost cgroup of a cgroup's workload, or else that cgroup itself.
fn topmost(id: CgroupId, cgroups: &Cgroups) -> CgroupId {
    // After a restart, the workload's topmost cgroup is already that of the next container.
    let workload = cgroups.tree.workload(Some(id));
    let own =
        cgroups.tree.lineage(id).take_while(|(_, cgroup)| cgroup.workload.as_ref() == workload);
    own.last().map_or(id, |(id, _)| id)
}

/// Whether two kills belong to one run of the OOM killer.
fn is_same_run(first: &Kill, kill: &Kill) -> bool {
    if let Some(decision) = kill.decision {
        return first.decision == Some(decision);
    }
    // Without the decision, two kills belong together if the same thread triggered both, under a
    // cgroup that has `memory.oom.group` set.
    let is_shared = |memcg: &Memcg| first.chain.iter().any(|other| other.id == memcg.id);
    first.trigger.thread == kill.trigger.thread
        && kill.chain.iter().any(|memcg| memcg.oom_group && is_shared(memcg))
}

/// A victim can still be among the listed processes. Its size at the kill is the one that counts.
fn largest_processes(listed: Vec<ProcessSize>, victims: &[ProcessSize]) -> Vec<ProcessSize> {
    let mut largest = listed;
    largest.retain(|process| victims.iter().all(|victim| victim.pid != process.pid));
    largest.extend_from_slice(victims);
    largest.sort_by_key(|process| std::cmp::Reverse(process.size()));
    largest.truncate(MAX_LARGEST_LISTED);
    largest
}
