//! Decides what to advise for a death, a warning or a stall. The advice follows from the verdict.

use model::{
    Bytes, Event, Space,
    advice::{Advice, Explanation, LimitField, MemoryKind, Purpose, RaiseLimit},
    event::{
        Body, Cause, Culprit, Death, DeathBy, Diagnosis, PodLevel, Scope, SiteKind, Sites,
        Situation, Trigger, Verdict,
    },
    setting::{Setting, Subject},
};

/// A spike that comes within this many seconds of an update is that update's.
const MAX_SECONDS_TO_SPIKE: f64 = 15.0;
/// A cache may take this share of the limit.
const CACHE_SHARE: f64 = 0.7;

/// `before` holds the events that led up to `event`, oldest first. Returns `None` for an event that has no story.
///
/// This uses only what the events say, so it works on a journal with no agent running.
pub fn advise(event: &Event, before: &[Event]) -> Option<Explanation> {
    let situation = event.body.situation()?;
    let death = event.body.death();
    let diagnosis =
        situation.diagnosis.cloned().or(death.map(diagnosis_of_older_kill)).unwrap_or_default();
    let verdict = diagnosis.verdict;

    let mut advice = Vec::new();
    if is_update_to_blame(situation, verdict) {
        let with_storm = before.iter().any(|earlier| matches!(earlier.body, Body::ConfigStorm(_)));
        advice.push(Advice::RollBackUpdate { with_storm });
    }
    let lower_heap = match diagnosis.advised_bytes {
        Some(to) if diagnosis.alternatives.contains(&Verdict::HeapLimit) => {
            Some(Advice::LowerHeap { to })
        }
        _ => None,
    };
    // A heap limit that the user has set above the container's is a fault, whatever else is true.
    let max_heap = Setting::of(Subject::MaxHeap, &diagnosis.settings).and_then(Setting::bytes);
    let mut steps = [cure(situation, &diagnosis), lower_heap];
    if verdict == Verdict::Spike && is_above_limit(situation, max_heap) {
        steps.reverse();
    }
    advice.extend(steps.into_iter().flatten());
    for earlier in before {
        if let Body::HeapProfile(profile) = &earlier.body
            && earlier.trace_id == event.trace_id
        {
            advice.push(Advice::ReadHeapProfile { path: profile.path.clone() });
        }
    }

    if situation.by == Some(DeathBy::Runtime) {
        advice.extend(raise_heap(situation, &diagnosis));
    } else if situation.scope == Scope::Cgroup {
        advice.extend(raise_limit(event, situation, &diagnosis).map(Advice::RaiseLimit));
    } else if verdict != Verdict::Neighbour {
        advice.push(Advice::LimitWorkload);
    } else if event.names.is_some() {
        advice.push(Advice::RaiseRequest);
    }
    if situation.scope == Scope::Cgroup
        && matches!(verdict, Verdict::Neighbour | Verdict::Startup | Verdict::Unknown)
        && let Some(trigger) =
            death.and_then(|death| death.trigger.as_ref()).and_then(Trigger::location)
        && Some(&trigger) != event.location().as_ref()
        && !advice
            .iter()
            .any(|step| matches!(step, Advice::LimitNeighbour { place, .. } if *place == trigger))
    {
        advice.push(Advice::SeparateLimits { trigger });
    }
    if advice.is_empty() {
        advice.push(Advice::WatchNextTime);
    }
    Some(Explanation { filled_by: death.and_then(filled_by), advice })
}

/// Older releases recorded no verdict, so this uses only what their events prove.
fn diagnosis_of_older_kill(kill: &Death) -> Diagnosis {
    let is_alone = kill.scope == Scope::Cgroup && kill.largest.len() == 1;
    let verdict = match kill.cause {
        Some(Cause::Anon) if is_alone && kill.growing_seconds.is_some() => Verdict::Growth,
        Some(Cause::Kernel) => Verdict::Kernel,
        Some(Cause::Socket) => Verdict::Socket,
        _ => Verdict::Unknown,
    };
    let comm = kill.largest.first().map(|process| process.comm.clone());
    let culprit = Some(Culprit { comm, ..Culprit::default() });
    Diagnosis { verdict, culprit, ..Diagnosis::default() }
}

/// The step that removes the cause. Returns `None` if that step is a larger limit.
fn cure(situation: Situation, diagnosis: &Diagnosis) -> Option<Advice> {
    let culprit = diagnosis.culprit.as_ref();
    let suspect = culprit.and_then(|culprit| culprit.comm.clone());
    let to = diagnosis.advised_bytes;
    let setting = |subject| Setting::of(subject, &diagnosis.settings);
    Some(match diagnosis.verdict {
        Verdict::Growth => cure_of_growth(situation, diagnosis, suspect),
        Verdict::Spike => match diagnosis.multiplied {
            Some(multiplied) => Advice::BoundConcurrency { suspect, multiplied },
            None if is_above_limit(situation, to) => Advice::ShrinkAllocation { suspect },
            None => Advice::FindLargeAllocation { suspect },
        },
        Verdict::HeapLimit if diagnosis.space.is_some() => Advice::AllowExplicitGc,
        Verdict::HeapLimit => Advice::LowerHeap { to: to? },
        Verdict::Allocator if diagnosis.arenas > Some(1) => Advice::ShareArenas,
        Verdict::Allocator => Advice::ReturnFreedMemory,
        Verdict::TooSmall => {
            setting(Subject::Cache)?;
            let to = Bytes((CACHE_SHARE * situation.limit_bytes?.as_f64()) as u64);
            Advice::ShrinkCache { to }
        }
        Verdict::Startup => return None,
        Verdict::MoreProcesses => {
            Advice::CapProcesses { suspect, fitting: diagnosis.advised_processes }
        }
        Verdict::ForkCopy => Advice::AvoidFork { suspect },
        Verdict::Newcomer if to.is_some() => Advice::ShrinkJob { suspect },
        Verdict::Newcomer => Advice::MoveNewcomer { suspect },
        Verdict::Neighbour => Advice::LimitNeighbour { place: culprit?.location()?, to },
        Verdict::SharedMemory => Advice::ShrinkSharedMemory { suspect, to },
        Verdict::Tmpfs => Advice::EmptyTmpfs { to },
        Verdict::Kernel => Advice::FindKernelObjects { suspect },
        Verdict::Socket => Advice::FindSlowConnections { suspect },
        Verdict::Unknown => Advice::WatchNextTime,
    })
}

/// A place in the program's own source says most. What has piled up says more than a place in a binary.
fn cure_of_growth(situation: Situation, diagnosis: &Diagnosis, suspect: Option<String>) -> Advice {
    let lead = situation.sites.filter(|found| found.is_finding()).and_then(Sites::lead);
    let is_exact = lead.is_some_and(|site| match site.kind {
        SiteKind::Function => site.line > Some(0),
        SiteKind::OffHeap | SiteKind::SizeClass | SiteKind::Type => false,
        SiteKind::Holder | SiteKind::Threads | SiteKind::Goroutines => true,
    });
    match diagnosis.multiplied {
        _ if is_exact => Advice::ReleaseSite,
        Some(multiplied) => Advice::EndWhatPilesUp { suspect, multiplied },
        None if diagnosis.has_backlog => Advice::BoundBacklog { suspect },
        None if lead.is_some() => Advice::ReleaseSite,
        None => Advice::FindLeak { suspect },
    }
}

fn is_above_limit(situation: Situation, size: Option<Bytes>) -> bool {
    size.zip(situation.limit_bytes).is_some_and(|(size, limit)| size > limit)
}

/// A kind of memory that is no [`Cause`] is named only if it took half of the limit.
fn filled_by(kill: &Death) -> Option<MemoryKind> {
    if let Some(cause) = kill.cause {
        return Some(MemoryKind::Cause(cause));
    }
    let memory = kill.memory?.breakdown;
    let half_of_limit = Bytes(kill.limit_bytes?.0 / 2);
    let sizes = [
        (MemoryKind::HugePages, memory.hugetlb),
        (MemoryKind::Zswap, memory.zswap),
        (MemoryKind::LockedFiles, Some(memory.locked)),
        (MemoryKind::Unlisted, memory.unaccounted),
    ];
    let (kind, _) =
        sizes.into_iter().find(|(_, size)| size.is_some_and(|size| size >= half_of_limit))?;
    Some(kind)
}

fn is_update_to_blame(situation: Situation, verdict: Verdict) -> bool {
    let Some(update) = situation.config_update else { return false };
    match verdict {
        Verdict::Spike => update.seconds_before <= MAX_SECONDS_TO_SPIKE,
        Verdict::Neighbour | Verdict::Newcomer | Verdict::ForkCopy | Verdict::Unknown => false,
        _ => update.began_growth,
    }
}

/// The size to raise a limit to, and why. Returns `None` for the verdicts whose cause would fill a larger
/// limit just as well.
fn raised_for(
    situation: Situation,
    diagnosis: &Diagnosis,
    limit: Bytes,
) -> Option<(Bytes, Purpose)> {
    // The advised size is for one workload, and the limit may cover others too.
    let advised = || Some(diagnosis.advised_bytes?.max(raised(limit)));
    Some(match diagnosis.verdict {
        Verdict::Growth => {
            let rate = situation.growth_bytes_per_second.filter(|rate| *rate > 0)?;
            (raised(limit), Purpose::BuyTime((raised(limit) - limit).as_f64() / rate as f64))
        }
        Verdict::Spike => (advised().unwrap_or(raised(limit)), Purpose::FitSpike),
        Verdict::TooSmall | Verdict::Newcomer => (advised()?, Purpose::FitNeed),
        Verdict::Startup => (advised()?, Purpose::FinishStart),
        Verdict::ForkCopy => (advised()?, Purpose::FitCopies),
        _ => return None,
    })
}

fn raise_heap(situation: Situation, diagnosis: &Diagnosis) -> Option<Advice> {
    match diagnosis.space {
        Some(Space::Metaspace) => {
            return Some(Advice::RaiseMetaspace { to: diagnosis.advised_bytes? });
        }
        Some(Space::DirectBuffers | Space::NettyBuffers) => {
            let (to, purpose) = raised_for(situation, diagnosis, situation.limit_bytes?)?;
            return Some(Advice::RaiseDirectMemory { to, purpose });
        }
        Some(Space::Heap) | None => {}
    }
    let own_limit = situation.runtime.and_then(|runtime| runtime.figures.settable_limit());
    let limit = own_limit.or(situation.limit_bytes).or(diagnosis.advised_bytes)?;
    let (to, purpose) = raised_for(situation, diagnosis, limit)?;
    Some(Advice::RaiseHeap { to, purpose })
}

fn raise_limit(event: &Event, situation: Situation, diagnosis: &Diagnosis) -> Option<RaiseLimit> {
    let (cgroup, limit) = situation.limit_cgroup.zip(situation.limit_bytes)?;
    let (to, purpose) = raised_for(situation, diagnosis, limit)?;
    let field = field_to_raise(event, situation, cgroup, to);
    Some(RaiseLimit { cgroup: cgroup.into(), from: limit, to, field, purpose })
}

/// The fields of the pod that decide the limit of `cgroup`.
fn field_to_raise(
    event: &Event,
    situation: Situation,
    cgroup: &str,
    raised: Bytes,
) -> Option<LimitField> {
    if situation.is_throttled {
        return Some(LimitField::High);
    }
    let level = event.level_of(cgroup)?;
    if level == PodLevel::Pod && situation.pod_limit_bytes.is_some() {
        return Some(LimitField::Pod);
    }
    let name = event.names.as_ref()?.container.clone()?;
    // Unless the pod sets a limit of its own, its limit is the sum of its containers' limits.
    let Some(pod_limit) = situation.pod_limit_bytes else {
        return Some(LimitField::Container { name });
    };
    Some(if situation.limit_bytes == Some(pod_limit) {
        LimitField::PodAndPerhapsContainer { name }
    } else if raised > pod_limit {
        LimitField::ContainerAndPod { name, pod_limit }
    } else {
        LimitField::Container { name }
    })
}

/// One and a half times the limit, rounded up to a figure that a person would write.
fn raised(limit: Bytes) -> Bytes {
    let quarter_power_of_two = 1 << limit.0.max(1).ilog2().saturating_sub(2);
    let step = Bytes::mib(1).0.max(quarter_power_of_two);
    let wanted = limit + Bytes(limit.0 / 2);
    Bytes(wanted.0.div_ceil(step).saturating_mul(step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_field_to_raise_is_the_one_that_binds() {
        let pod = format!("/kubepods/pod{}", "a".repeat(32));
        let container = format!("{pod}/{}", "b".repeat(64));
        let mut examples = model::event::examples().into_iter();
        let event = examples.find(|event| event.body.name() == "oom.kill").unwrap();
        let Body::OomKill(mut kill) = event.body.clone() else { unreachable!() };
        let app = || "app".to_owned();
        for (cgroup, pod_limit, expected) in [
            (&pod, None, LimitField::Container { name: app() }),
            (&pod, Some(100), LimitField::Pod),
            (&container, Some(100), LimitField::PodAndPerhapsContainer { name: app() }),
            (
                &container,
                Some(128),
                LimitField::ContainerAndPod { name: app(), pod_limit: Bytes::mib(128) },
            ),
            (&container, Some(512), LimitField::Container { name: app() }),
        ] {
            kill.limit_bytes = Some(Bytes::mib(100));
            kill.pod_limit_bytes = pod_limit.map(Bytes::mib);
            kill.limit_cgroup = Some(cgroup.clone());
            let body = Body::OomKill(kill.clone());
            let advice =
                raise_limit(&event, body.situation().unwrap(), body.diagnosis().unwrap()).unwrap();
            assert_eq!(advice.to, Bytes::mib(160));
            assert_eq!(advice.field, Some(expected));
        }
    }

    #[test]
    fn a_raised_limit_is_a_round_figure() {
        assert_eq!(
            [32, 100, 128, 1000].map(|mib| raised(Bytes::mib(mib)).0 >> 20),
            [48, 160, 192, 1536]
        );
    }
}
