//! What to do about a kill.

use crate::{
    model::{
        Bytes, Event,
        event::{Body, Cause, OomKill, Scope},
    },
    sink::phrases::{duration, holder, sized},
};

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
    // A pod's limit is the sum of its containers', so that is where to raise it.
    let container = event.names.as_ref().and_then(|names| names.container.as_ref());
    let (cgroup, how) = match container.filter(|_| holder(event, cgroup) != cgroup) {
        Some(container) => (
            holder(event, cgroup),
            format!(", with resources.limits.memory on container {container}"),
        ),
        None => (cgroup.as_str(), String::new()),
    };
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
    fn a_raised_limit_is_a_round_figure() {
        assert_eq!(
            [32, 100, 128, 1000].map(|mib| raised(Bytes::mib(mib)).0 >> 20),
            [48, 160, 192, 1536]
        );
    }
}
