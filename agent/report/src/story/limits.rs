//! The words for the advice to raise a limit.

use model::{
    Bytes, Event,
    advice::{LimitField, Purpose, RaiseLimit},
    setting::Subject,
};

use super::settings::Settings;
use crate::phrases::{duration, holder};

const MUST_FIT: &str = " The workload's memory limit must have room for that.";

pub fn describe_heap_raise(to: Bytes, purpose: Purpose, settings: Settings) -> String {
    let action = match settings.heap(to) {
        Some(change) => format!("raise the heap's limit: set {change}"),
        None => format!("raise the process's own limit, such as its ulimit, to {to}"),
    };
    with_purpose(&action, purpose) + MUST_FIT
}

pub fn describe_direct_raise(to: Bytes, purpose: Purpose, settings: Settings) -> String {
    let change = settings.java_size("MaxDirectMemorySize", Subject::DirectMemory, to);
    with_purpose(&format!("raise the limit on direct memory: set {change}"), purpose) + MUST_FIT
}

pub fn describe_metaspace_raise(to: Bytes, settings: Settings) -> String {
    format!(
        "Set {}, so that the program's classes fit. If they fill that too, look for class loaders \
         that are never released.",
        settings.java_size("MaxMetaspaceSize", Subject::Metaspace, to)
    )
}

pub fn describe_raise(event: &Event, raise: &RaiseLimit) -> String {
    let RaiseLimit { cgroup, from, to, field, purpose } = raise;
    let action = match field {
        Some(LimitField::High) => format!(
            "raise memory.high of {} from {from} to {to}{}",
            holder(event, cgroup),
            if event.names.is_some() { describe_field(&LimitField::High) } else { String::new() }
        ),
        Some(field) => format!(
            "raise the limit of {} from {from} to {to}, with {}",
            holder(event, cgroup),
            describe_field(field)
        ),
        None => format!("raise the limit of {cgroup} from {from} to {to}"),
    };
    with_purpose(&action, *purpose)
}

fn with_purpose(action: &str, purpose: Purpose) -> String {
    match purpose {
        Purpose::BuyTime(seconds) => format!(
            "To buy time, {action}. At the same rate of growth, it would last {} longer.",
            duration(seconds)
        ),
        Purpose::FitCopies => format!("To leave room for a copy of every page, {action}."),
        Purpose::FinishStart => format!(
            "To let the workload finish its start, {action}. The kill hides how much more it wanted, \
             so watch its peak afterwards. If it sizes a cache or a buffer at its start, lower that size instead."
        ),
        Purpose::FitNeed => format!(
            "To give the workload what it needs, {action}. That is an estimate, so watch its peak afterwards."
        ),
        Purpose::FitSpike => format!(
            "If that allocation is needed and has a bound, {action}. The kill hides how much more it \
             wanted, so watch its peak afterwards."
        ),
    }
}

fn describe_field(field: &LimitField) -> String {
    const POD: &str = "spec.resources.limits.memory on the pod";
    const CONTAINER: &str = "resources.limits.memory on container";
    match field {
        LimitField::High => {
            ", which kubelet sets between the container's request and its limit".into()
        }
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
