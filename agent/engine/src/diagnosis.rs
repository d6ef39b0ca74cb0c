//! Finds what filled the limit in a kill, and decides what to advise.

use model::{
    Bytes, Event,
    diagnosis::{Advice, Diagnosis, LimitField, MemoryKind, RaiseLimit},
    event::{Body, Cause, OomKill, PodLevel, Scope},
};

/// `kill` is the body of `event`, and `before` holds the events that led up to it, oldest first.
///
/// This uses only what the events say, so it works on a journal with no agent running.
pub fn diagnose(event: &Event, kill: &OomKill, before: &[Event]) -> Diagnosis {
    let mut advice = Vec::new();
    if has_update_sped_up_growth(kill) {
        let with_storm = before.iter().any(|earlier| matches!(earlier.body, Body::ConfigStorm(_)));
        advice.push(Advice::RollBackUpdate { with_storm });
    }
    if let Some(cause) = kill.cause {
        advice.push(advice_for_cause(cause, kill));
    }
    for earlier in before {
        if let Body::HeapProfile(profile) = &earlier.body
            && earlier.trace_id == event.trace_id
        {
            advice.push(Advice::ReadHeapProfile { path: profile.path.clone() });
        }
    }

    if kill.scope == Scope::Cgroup
        && let Some(limit) = kill.limit_bytes
        && let Some(cgroup) = &kill.limit_cgroup
    {
        advice.push(Advice::RaiseLimit(raise_limit(event, kill, cgroup, limit)));
        if let Some(trigger) = kill.trigger.location()
            && Some(&trigger) != event.location().as_ref()
        {
            advice.push(Advice::SeparateLimits { trigger });
        }
    } else {
        advice.push(Advice::LimitWorkloads { largest: kill.largest.first().cloned() });
    }
    Diagnosis { filled_by: filled_by(kill), advice }
}

/// A kind of memory that is no [`Cause`] is named only if it took half of the limit.
fn filled_by(kill: &OomKill) -> Option<MemoryKind> {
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

/// Whether memory grew more than twice as fast after a config update as before it.
fn has_update_sped_up_growth(kill: &OomKill) -> bool {
    let Some(update) = &kill.config_update else { return false };
    let Some(after) = update.growth_after_bytes_per_second else { return false };
    let before = update.growth_before_bytes_per_second.unwrap_or(0).max(0);
    after / 2 > before
}

fn advice_for_cause(cause: Cause, kill: &OomKill) -> Advice {
    let largest = kill.largest.first().or(kill.victims.first());
    let suspect = largest.map(|process| process.comm.clone());
    match cause {
        Cause::Anon if kill.growing_seconds.is_some() => Advice::FindLeak { suspect },
        Cause::Anon => Advice::FindLargeAllocation { suspect },
        Cause::Shmem => Advice::EmptyTmpfs,
        Cause::Kernel => Advice::FindKernelObjects { suspect },
        Cause::Socket => Advice::FindSlowConnections { suspect },
    }
}

fn raise_limit(event: &Event, kill: &OomKill, cgroup: &str, limit: Bytes) -> RaiseLimit {
    let raised = raised(limit);
    let growth = kill.growth_bytes_per_second.filter(|rate| *rate > 0);
    RaiseLimit {
        cgroup: cgroup.into(),
        from: limit,
        to: raised,
        field: field_to_raise(event, kill, cgroup, raised),
        seconds_gained: growth.map(|rate| (raised - limit).as_f64() / rate as f64),
    }
}

/// The fields of the pod that decide the limit of `cgroup`.
fn field_to_raise(
    event: &Event,
    kill: &OomKill,
    cgroup: &str,
    raised: Bytes,
) -> Option<LimitField> {
    let level = event.level_of(cgroup)?;
    if level == PodLevel::Pod && kill.pod_limit_bytes.is_some() {
        return Some(LimitField::Pod);
    }
    let name = event.names.as_ref()?.container.clone()?;
    // Unless the pod sets a limit of its own, its limit is the sum of its containers' limits.
    let Some(pod_limit) = kill.pod_limit_bytes else {
        return Some(LimitField::Container { name });
    };
    Some(if kill.limit_bytes == Some(pod_limit) {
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
            let advice = raise_limit(&event, &kill, cgroup, Bytes::mib(100));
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
