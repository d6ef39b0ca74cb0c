//! What to do about a kill.

use model::{
    Bytes, Event,
    cgroup_name::{leaf, pod_uid},
    event::{Body, Cause, OomKill, Scope},
};

use crate::phrases::{duration, holder, sized};

pub fn advice(event: &Event, kill: &OomKill, before: &[Event]) -> Vec<String> {
    let mut steps = Vec::from_iter(about_the_update(kill, before));
    steps.extend(about_the_cause(kill));
    steps.extend(before.iter().filter(|earlier| earlier.trace_id == event.trace_id).filter_map(
        |earlier| match &earlier.body {
            Body::HeapProfile(profile) => Some(format!(
                "See what held the memory in the heap profile taken at the warning: `go tool pprof -top {}`",
                profile.path
            )),
            _ => None,
        },
    ));
    let Some((limit, cgroup)) =
        kill.limit_bytes.zip(kill.limit_cgroup.as_ref()).filter(|_| kill.scope == Scope::Cgroup)
    else {
        let largest = kill
            .largest
            .first()
            .map(|process| format!(", starting with the one that runs {}", sized(process)));
        steps.push(format!(
            "The node has more work than memory. Give its workloads memory limits{}, and raise their requests or move some to another node.",
            largest.unwrap_or_default()
        ));
        return steps;
    };
    let raised = raised(limit);
    let how = where_to_raise(event, kill, cgroup, raised);
    let how = how.map(|field| format!(", with {field}")).unwrap_or_default();
    let cgroup = if how.is_empty() { cgroup } else { holder(event, cgroup) };
    steps.push(match kill.growth_bytes_per_second.filter(|rate| *rate > 0) {
        Some(rate) => format!(
            "To buy time, raise the limit of {cgroup} from {limit} to {raised}{how}. At that rate it would last {} longer.",
            duration((raised - limit).as_f64() / rate as f64)
        ),
        None => format!("If the workload needs this much, raise the limit of {cgroup} from {limit} to {raised}{how}. The kill hides how much more it wanted, so watch its peak afterwards."),
    });
    if let Some(trigger) =
        kill.trigger.place().filter(|trigger| Some(trigger) != event.place().as_ref())
    {
        steps.push(format!(
            "The victim paid for a request from {trigger}. Give each a limit of its own, so that the one that grows is the one that is killed."
        ));
    }
    steps
}

/// The fields of the pod that decide the limit of `cgroup`.
fn where_to_raise(event: &Event, kill: &OomKill, cgroup: &str, raised: Bytes) -> Option<String> {
    const OF_POD: &str = "spec.resources.limits.memory on the pod";
    let names = event.names.as_ref().filter(|_| holder(event, cgroup) != cgroup)?;
    let of_container =
        names.container.as_ref().map(|name| format!("resources.limits.memory on container {name}"));
    // Unless the pod sets a limit of its own, its limit is the sum of its containers'.
    let Some(pod_limit) = kill.pod_limit_bytes else { return of_container };
    if pod_uid(leaf(cgroup)).is_some() {
        return Some(OF_POD.into());
    }
    let of_container = of_container?;
    Some(if kill.limit_bytes == Some(pod_limit) {
        // A container with no limit of its own is given the pod's.
        format!("{OF_POD}, and {of_container} if that is set")
    } else if raised > pod_limit {
        format!("{of_container}, and {OF_POD}, which allows only {pod_limit}")
    } else {
        of_container
    })
}

fn about_the_update(kill: &OomKill, before: &[Event]) -> Option<String> {
    let update = kill.config_update.as_ref()?;
    let before_it = update.growth_before_bytes_per_second.unwrap_or(0).max(0);
    let has_quickened = update.growth_after_bytes_per_second? / 2 > before_it;
    let has_stormed = before.iter().any(|event| matches!(event.body, Body::ConfigStorm(_)));
    let storm = if has_stormed {
        ", and look for what each reload keeps: a watcher, a client, a cache"
    } else {
        ""
    };
    has_quickened
        .then(|| format!("The growth quickened after the update. Try rolling it back{storm}."))
}

fn about_the_cause(kill: &OomKill) -> Option<String> {
    let suspect = kill
        .largest
        .first()
        .or(kill.victims.first())
        .map_or("the workload", |process| &process.comm);
    Some(match kill.cause? {
        Cause::Anon if kill.growing_seconds.is_some() => {
            format!("Look for a leak or an unbounded cache in {suspect}: compare two heap profiles taken some time apart.")
        }
        Cause::Anon => {
            format!("Look for what made {suspect} allocate so much at once: a large request or file, or a heap size set above the limit.")
        }
        Cause::Shmem => {
            "Empty the tmpfs (/dev/shm, or an emptyDir with medium Memory), or cap its size. Its files outlive the processes that wrote them, so a restart alone frees nothing.".into()
        }
        Cause::Kernel => {
            format!("Look for threads, pipes, mappings or open files piling up in {suspect}: the kernel's memory for them counts against the limit.")
        }
        Cause::Socket => {
            format!("Look for connections that {suspect} is slow to read or its peers are slow to accept: `ss -tm` shows each socket's buffers.")
        }
    })
}

/// Half as much again, rounded up to a figure that someone would write.
fn raised(limit: Bytes) -> Bytes {
    let step = (1 << limit.0.max(1).ilog2().saturating_sub(2)).max(Bytes::mib(1).0);
    Bytes((limit + Bytes(limit.0 / 2)).0.div_ceil(step).saturating_mul(step))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_field_to_raise_is_the_one_that_binds() {
        const OF_POD: &str = "spec.resources.limits.memory on the pod";
        const OF_APP: &str = "resources.limits.memory on container app";
        let pod = format!("/kubepods/pod{}", "a".repeat(32));
        let container = format!("{pod}/{}", "b".repeat(64));
        let mut examples = model::event::examples().into_iter();
        let event = examples.find(|event| event.body.name() == "oom.kill").unwrap();
        let Body::OomKill(mut kill) = event.body.clone() else { unreachable!() };
        for (cgroup, pod_limit, expected) in [
            (&pod, None, OF_APP.into()),
            (&pod, Some(100), OF_POD.into()),
            (&container, Some(100), format!("{OF_POD}, and {OF_APP} if that is set")),
            (&container, Some(128), format!("{OF_APP}, and {OF_POD}, which allows only 128 MiB")),
            (&container, Some(512), OF_APP.into()),
        ] {
            kill.limit_cgroup = Some(cgroup.clone());
            kill.limit_bytes = Some(Bytes::mib(100));
            kill.pod_limit_bytes = pod_limit.map(Bytes::mib);
            let steps = advice(&event, &kill, &[]).join("\n");
            assert!(steps.contains(&format!("to 160 MiB, with {expected}.")), "{steps}");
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
