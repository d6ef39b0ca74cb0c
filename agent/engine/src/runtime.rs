//! Advises on Go processes whose `GOMEMLIMIT` or `GOMAXPROCS` does not fit their cgroup's limits,
//! and computes how many CPUs a workload can really use.

use std::collections::BTreeMap;

use model::{
    Bytes, CgroupId, CpuSnapshot, FairMap, GoSnapshot, Loss,
    event::{Body, Rule, RuntimeAdvice},
    observation::GoProcess,
};

use crate::{cgroups::Cgroups, context::Context, events::event_in};

/// The advised `GOMEMLIMIT` is this share of the limit. The rest is for what Go does not count.
const GOMEMLIMIT_SHARE: f64 = 0.9;
/// Go never derives a lower `GOMAXPROCS` than this from a quota.
const MIN_GOMAXPROCS: u32 = 2;
const MAX_ADVICE: usize = 8192;

#[derive(Default)]
pub struct Runtimes {
    /// The running Go processes, by cgroup and pid.
    processes: BTreeMap<(CgroupId, u32), GoProcess>,
    /// Advice is given once for each program in a cgroup, however often the program starts.
    given: FairMap<(CgroupId, String, Rule), ()>,
}

impl Runtimes {
    pub fn found(&mut self, process: GoProcess, cgroups: &Cgroups, context: &mut Context) {
        let id = process.cgroup;
        self.processes.insert((id, process.pid), process);
        self.review(id, cgroups, context);
    }

    pub fn process_gone(&mut self, pid: u32) {
        self.processes.retain(|(_, other), _| *other != pid);
    }

    pub fn forget(&mut self, id: CgroupId) {
        self.processes.retain(|(cgroup, _), _| *cgroup != id);

        let first = (id, String::new(), Rule::GomemlimitUnset);
        let later_keys = self.given.range(first..).map(|(key, ())| key);
        let own_keys: Vec<_> =
            later_keys.take_while(|(cgroup, ..)| *cgroup == id).cloned().collect();
        for key in own_keys {
            self.given.remove(&key);
        }
    }

    /// Checks a cgroup's processes against its current limits, and reports any new advice.
    pub fn review(&mut self, id: CgroupId, cgroups: &Cgroups, context: &mut Context) {
        for (_, process) in self.processes.range((id, 0)..=(id, u32::MAX)) {
            let binding_limit = cgroups.tree.binding_limit(id);
            let on_memory = binding_limit.and_then(|(limit, _)| memory_advice(process, limit));
            let on_cpus = cpu_advice(process, id, cgroups);

            for (rule, suggestion) in [on_memory, on_cpus].into_iter().flatten() {
                let key = (id, process.comm.clone(), rule);
                if self.given.contains_key(&key) {
                    continue;
                }
                self.given.insert(cgroups.tree.holder(Some(id)), key.clone(), ());
                if self.given.evict_beyond(MAX_ADVICE).is_some() {
                    context.lose(Loss::TooMuchAdvice);
                }
                // Advice that was evicted at once is not reported, or every review would repeat it.
                if self.given.contains_key(&key) {
                    report(process, rule, suggestion, cgroups, context);
                }
            }
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = (CgroupId, GoSnapshot)> {
        self.processes.values().map(|GoProcess { pid, comm, cgroup, version, .. }| {
            (*cgroup, GoSnapshot { pid: *pid, comm: comm.clone(), version: version.clone() })
        })
    }
}

fn report(
    process: &GoProcess,
    rule: Rule,
    suggestion: String,
    cgroups: &Cgroups,
    context: &mut Context,
) {
    let advice = RuntimeAdvice {
        pid: process.pid,
        comm: process.comm.clone(),
        go_version: process.version.clone(),
        rule,
        suggestion,
    };
    let body = Body::RuntimeAdvice(advice);
    let event = event_in(Some(process.cgroup), context.now, body, cgroups, context);
    context.effects.events.push(event);
}

fn memory_advice(process: &GoProcess, limit: Bytes) -> Option<(Rule, String)> {
    if !process.has_memory_limit {
        return None;
    }
    let advised_bytes = (limit.as_f64() * GOMEMLIMIT_SHARE) as u64;
    let setting = format!("GOMEMLIMIT={}MiB", (advised_bytes >> 20).max(1));
    match process.gomemlimit {
        Some(own) if own > limit => Some((
            Rule::GomemlimitAboveLimit,
            format!("GOMEMLIMIT is {own}, above the limit of {limit}: set {setting}"),
        )),
        None if !process.fits_memory_itself => Some((
            Rule::GomemlimitUnset,
            format!(
                "no GOMEMLIMIT was seen under a limit of {limit}: unless the program sets one in code, set {setting}"
            ),
        )),
        _ => None,
    }
}

fn cpu_advice(process: &GoProcess, id: CgroupId, cgroups: &Cgroups) -> Option<(Rule, String)> {
    let quota = quota(id, cgroups)?;
    let procs = match process.gomaxprocs {
        Some(procs) => procs,
        // Both the runtime and automaxprocs read only their own cgroup's quota, not an ancestor's.
        None if process.fits_cpu_itself => match cgroups.tree.get(id)?.cpu?.quota_millicpus {
            Some(own) => process.cpus.min(own.div_ceil(1000) as u32),
            None => process.cpus,
        },
        None => process.cpus,
    };
    let advised = quota.ceil() as u32;
    if procs <= MIN_GOMAXPROCS || procs < 2 * advised {
        return None;
    }

    let finding = match process.gomaxprocs {
        Some(_) => format!("GOMAXPROCS is {procs}, with a quota of {quota} CPUs:"),
        None if process.fits_cpu_itself => format!(
            "the quota of {quota} CPUs is on a parent cgroup, where Go does not look, so GOMAXPROCS is {procs}: unless the program sets it in code,"
        ),
        None => format!(
            "no GOMAXPROCS was seen, so it is {procs}, with a quota of {quota} CPUs: unless the program sets it in code,"
        ),
    };
    Some((Rule::GomaxprocsAboveQuota, format!("{finding} set GOMAXPROCS={advised}")))
}

/// The lowest quota at or above a cgroup, in CPUs.
fn quota(id: CgroupId, cgroups: &Cgroups) -> Option<f64> {
    cgroups
        .tree
        .lineage(id)
        .filter_map(|(_, cgroup)| cgroup.cpu?.quota_millicpus)
        .min()
        .map(|millicpus| millicpus as f64 / 1000.0)
}

/// The effective number of CPUs is the lowest of the cpusets, the node's CPUs and the quota.
pub fn cpu_snapshot(id: CgroupId, cgroups: &Cgroups) -> Option<CpuSnapshot> {
    let cpusets = cgroups.tree.lineage(id).filter_map(|(_, cgroup)| cgroup.cpu?.cpuset);
    let node_cpus = cgroups.node.and_then(|node| node.cpus);
    let cpu_counts = cpusets.chain(node_cpus).map(f64::from);
    let effective = cpu_counts.chain(quota(id, cgroups)).reduce(f64::min);
    Some(CpuSnapshot { effective, sample: cgroups.tree.get(id)?.cpu? })
}

#[cfg(test)]
mod tests {
    use model::{CpuSample, Fact, Limit};

    use super::*;
    use crate::testing::{Node, mib};

    /// The advice for a process on 8 CPUs, whose pod has 200 MiB and this quota.
    fn advice(millicpus: u64, change: impl Fn(&mut GoProcess)) -> Vec<(Rule, String)> {
        advice_with_own_quota(millicpus, None, change)
    }

    fn advice_with_own_quota(
        millicpus: u64,
        own: Option<u64>,
        change: impl Fn(&mut GoProcess),
    ) -> Vec<(Rule, String)> {
        let mut node = Node::new();
        node.make("/pod");
        node.make("/pod/app");
        node.sample("/pod", |memory| memory.max = Limit::At(mib(200)));
        node.see(Fact::Cpu(
            node.id("/pod"),
            CpuSample { quota_millicpus: Some(millicpus), ..CpuSample::default() },
        ));
        let own = CpuSample { quota_millicpus: own, ..CpuSample::default() };
        node.see(Fact::Cpu(node.id("/pod/app"), own));
        for pid in [7, 8] {
            let mut process = GoProcess {
                pid,
                comm: "app".into(),
                cgroup: node.id("/pod/app"),
                version: "go1.22.1".into(),
                gomemlimit: Some(mib(180)),
                gomaxprocs: None,
                cpus: 8,
                fits_cpu_itself: false,
                fits_memory_itself: false,
                has_memory_limit: true,
            };
            change(&mut process);
            node.see(Fact::GoProcess(process.into()));
        }
        let advice = node.events.into_iter().map(|event| match event.body {
            Body::RuntimeAdvice(advice) => {
                (advice.rule, advice.suggestion.rsplit(' ').next().unwrap().to_owned())
            }
            other => panic!("{other:?}"),
        });
        advice.collect()
    }

    #[test]
    fn gomaxprocs_matters_when_it_is_well_above_an_ancestors_quota() {
        assert_eq!(advice(1500, |_| ()), [(Rule::GomaxprocsAboveQuota, "GOMAXPROCS=2".into())]);
        assert_eq!(advice(5000, |_| ()), []);
        assert_eq!(advice(500, |process| process.gomaxprocs = Some(2)), []);
        let fits_itself = |process: &mut GoProcess| process.fits_cpu_itself = true;
        assert_eq!(advice_with_own_quota(500, Some(500), fits_itself), []);
        assert_eq!(advice(500, fits_itself), [(Rule::GomaxprocsAboveQuota, "GOMAXPROCS=1".into())]);
        // The variable overrides both the runtime's own default and automaxprocs.
        let overridden = advice(500, |process| {
            process.fits_cpu_itself = true;
            process.gomaxprocs = Some(16);
        });
        assert_eq!(overridden.len(), 1);
    }

    #[test]
    fn gomemlimit_should_be_set_and_below_the_limit() {
        let setting = "GOMEMLIMIT=180MiB".to_owned();
        assert_eq!(
            advice(8000, |process| process.gomemlimit = None),
            [(Rule::GomemlimitUnset, setting.clone())]
        );
        assert_eq!(
            advice(8000, |process| process.gomemlimit = Some(mib(1024))),
            [(Rule::GomemlimitAboveLimit, setting)]
        );
        let automatic = advice(8000, |process| {
            process.gomemlimit = None;
            process.fits_memory_itself = true;
        });
        assert_eq!(automatic, []);
    }
}
