//! The words for each piece of advice.

use model::{
    Event,
    diagnosis::{Advice, LimitField, RaiseLimit},
};

use crate::phrases::{duration, holder, process_with_size};

/// Puts one piece of advice into words. `event` is the kill that the advice is for.
pub fn describe_advice(event: &Event, advice: &Advice) -> String {
    match advice {
        Advice::RollBackUpdate { with_storm: false } => {
            "The growth quickened after the update. Try rolling it back.".into()
        }
        Advice::RollBackUpdate { with_storm: true } => {
            "The growth quickened after the update. Try rolling it back, and look for what each \
             reload keeps: a watcher, a client, a cache."
                .into()
        }
        Advice::FindLeak { suspect } => format!(
            "Look for a leak or an unbounded cache in {}: compare two heap profiles taken some \
             time apart.",
            name_of(suspect.as_deref())
        ),
        Advice::FindLargeAllocation { suspect } => format!(
            "Look for what made {} allocate so much at once: a large request or file, or a heap \
             size set above the limit.",
            name_of(suspect.as_deref())
        ),
        Advice::EmptyTmpfs => {
            "Empty the tmpfs (/dev/shm, or an emptyDir with medium Memory), or cap its size. Its \
             files outlive the processes that wrote them, so a restart alone frees nothing."
                .into()
        }
        Advice::FindKernelObjects { suspect } => format!(
            "Look for threads, pipes, mappings or open files piling up in {}: the kernel's memory \
             for them counts against the limit.",
            name_of(suspect.as_deref())
        ),
        Advice::FindSlowConnections { suspect } => format!(
            "Look for connections that {} is slow to read or its peers are slow to accept: \
             `ss -tm` shows each socket's buffers.",
            name_of(suspect.as_deref())
        ),
        Advice::ReadHeapProfile { path } => format!(
            "See what held the memory in the heap profile taken at the warning: \
             `go tool pprof -top {path}`"
        ),
        Advice::LimitWorkloads { largest } => {
            let first = match largest {
                Some(process) => {
                    format!(", starting with the one that runs {}", process_with_size(process))
                }
                None => String::new(),
            };
            format!(
                "The node has more work than memory. Give its workloads memory limits{first}, and \
                 raise their requests or move some to another node."
            )
        }
        Advice::RaiseLimit(raise) => describe_raise(event, raise),
        Advice::SeparateLimits { trigger } => format!(
            "The victim paid for a request from {trigger}. Give each a limit of its own, so that \
             the one that grows is the one that is killed."
        ),
    }
}

fn name_of(suspect: Option<&str>) -> &str {
    suspect.unwrap_or("the workload")
}

fn describe_raise(event: &Event, raise: &RaiseLimit) -> String {
    let RaiseLimit { cgroup, from, to, field, seconds_gained } = raise;
    let action = match field {
        Some(field) => format!(
            "raise the limit of {} from {from} to {to}, with {}",
            holder(event, cgroup),
            describe_field(field)
        ),
        None => format!("raise the limit of {cgroup} from {from} to {to}"),
    };
    match seconds_gained {
        Some(seconds) => format!(
            "To buy time, {action}. At that rate it would last {} longer.",
            duration(*seconds)
        ),
        None => format!(
            "If the workload needs this much, {action}. The kill hides how much more it wanted, \
             so watch its peak afterwards."
        ),
    }
}

fn describe_field(field: &LimitField) -> String {
    const POD: &str = "spec.resources.limits.memory on the pod";
    const CONTAINER: &str = "resources.limits.memory on container";
    match field {
        LimitField::Container { name } => format!("{CONTAINER} {name}"),
        LimitField::Pod => POD.into(),
        LimitField::PodAndPerhapsContainer { name } => {
            format!("{POD}, and {CONTAINER} {name} if that is set")
        }
        LimitField::ContainerAndPod { name, pod_limit } => {
            format!("{CONTAINER} {name}, and {POD}, which allows only {pod_limit}")
        }
    }
}

#[cfg(test)]
mod tests {
    use model::Bytes;

    use super::*;

    #[test]
    fn advice_for_two_limits_names_both_fields() {
        let pod_limit = Bytes::mib(128);
        assert_eq!(
            describe_field(&LimitField::ContainerAndPod { name: "app".into(), pod_limit }),
            "resources.limits.memory on container app, and spec.resources.limits.memory on the \
             pod, which allows only 128 MiB"
        );
        assert_eq!(
            describe_field(&LimitField::PodAndPerhapsContainer { name: "app".into() }),
            "spec.resources.limits.memory on the pod, and resources.limits.memory on container \
             app if that is set"
        );
    }
}
