//! The parts of a story that only a death has.

use std::fmt::Write;

use model::{
    Event, Traits,
    advice::MemoryKind,
    event::{AgedRuntime, Death, DeathBy, ProcessSize, Verdict},
};

use super::{chart, levels::Levels};
use crate::phrases::{
    duration, holder, kind, kinds, own_limit, process, process_with_size, rate, sender,
};

const MAX_NAMED_VICTIMS: usize = 8;

/// A runtime's limit is that of its heap, which this chart does not show.
pub fn chart(kill: &Death, levels: &Levels) -> Option<String> {
    let limit = kill.limit_bytes.filter(|_| kill.by != Some(DeathBy::Runtime));
    chart::draw(&levels.all(), limit, kill.warned_seconds)
}

pub fn details(kill: &Death) -> Vec<String> {
    let mut details = Vec::new();
    if let Some(memory) = kill.memory {
        let kinds = kinds(&memory.breakdown);
        if !kinds.is_empty() {
            let age = duration(memory.age_seconds);
            details.push(format!("Memory {age} before the kill: {kinds}."));
        }
    }
    if let Some(runtime) = &kill.runtime {
        details.push(describe_runtime(runtime));
    }
    if kill.largest.len() > 1 {
        details.push(format!("Largest processes: {}.", list(&kill.largest)));
    }
    details
}

fn describe_runtime(runtime: &AgedRuntime) -> String {
    let AgedRuntime { pid, comm, figures, age_seconds } = runtime;
    let Traits { title, limit_name, .. } = &figures.runtime.traits;
    let parts = [
        figures.heap_live_bytes.map(|size| {
            if figures.runtime.traits.counts_garbage {
                format!("heap in use {size}")
            } else {
                format!("live heap {size}")
            }
        }),
        figures.heap_committed_bytes.map(|size| format!("committed heap {size}")),
        Some(match figures.heap_limit_bytes {
            Some(size) => format!("{limit_name} {size}"),
            None => format!("no {limit_name}"),
        }),
        figures.off_heap_bytes.map(|size| format!("outside the heap {size}")),
        figures.goroutines.map(|count| format!("goroutines {count}")),
        figures.threads.map(|count| format!("threads {count}")),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    format!(
        "The {title} of {}, {} before the kill: {}.",
        process(comm, Some(*pid)),
        duration(*age_seconds),
        parts.join(", ")
    )
}

pub fn what_happened(event: &Event, kill: &Death) -> String {
    let time = humantime::format_rfc3339_seconds(event.time.into());
    let named = &kill.victims[..kill.victims.len().min(MAX_NAMED_VICTIMS)];
    let mut victims = list(named);
    let unnamed = kill.victims.len() - named.len() + kill.more_victims as usize;
    if unnamed > 0 {
        let _ = write!(victims, " and {unnamed} more");
    }
    let place = event.location();
    if let Some(place) = &place {
        let _ = write!(victims, " in {place}");
    }

    let what = match kill.by {
        None => format!("the kernel killed {victims}{}", why_the_kernel_killed(event, kill)),
        Some(DeathBy::Killer) => format!("{} ended {victims}, to free memory.", sender(kill)),
        Some(DeathBy::Runtime) => format!("{victims} {}.", own_limit(kill)),
        Some(DeathBy::Eviction) => format!(
            "kubelet evicted the pod of {}, because the node was low on memory.",
            place.unwrap_or_default()
        ),
    };
    format!("At {time} {what}")
}

fn why_the_kernel_killed(event: &Event, kill: &Death) -> String {
    let limit = kill.limit_bytes.map(|limit| format!("{limit} ")).unwrap_or_default();
    let mut text = match &kill.limit_cgroup {
        Some(cgroup) if Some(cgroup) == event.cgroup.as_ref() => {
            format!(", which had reached its {limit}limit.")
        }
        Some(cgroup) => {
            format!(", because {} had reached its {limit}limit.", holder(event, cgroup))
        }
        None => format!(", because the node's {limit}memory had run out."),
    };

    if let Some(trigger) = &kill.trigger
        && kill.victims.iter().all(|victim| victim.pid != trigger.pid)
    {
        let who = process(&trigger.comm, trigger.pid);
        let place = trigger.location().map(|place| format!(" in {place}")).unwrap_or_default();
        let _ = write!(text, " The request that did not fit came from {who}{place}.");
    }
    text
}

pub fn why(kill: &Death, filled_by: Option<&str>) -> String {
    let cause = match filled_by {
        Some(kind) if kill.by.is_some() => format!("What rose most was {kind}."),
        Some(kind) => format!("The largest part of what could not be reclaimed was {kind}."),
        None => "It was over too quickly to see what kind of memory filled the limit.".into(),
    };
    let verdict = kill.diagnosis.as_ref().map(|diagnosis| diagnosis.verdict);
    let growth =
        if matches!(verdict, Some(Verdict::Growth | Verdict::Neighbour | Verdict::TooSmall)) {
            // The evidence has already described it.
            String::new()
        } else if let Some(growth) = kill.growth_bytes_per_second
            && let Some(seconds) = kill.growing_seconds
        {
            format!(
                "Memory had been growing by {} for {}. ",
                rate(growth),
                duration(seconds as f64)
            )
        } else {
            "There was no steady growth before it. ".into()
        };
    let warning = match kill.warned_seconds {
        Some(seconds) => format!("A warning had stood for {}.", duration(seconds)),
        None => "The kill came unwarned.".into(),
    };
    format!("{cause} {growth}{warning}")
}

pub fn describe_kind(memory: MemoryKind) -> &'static str {
    match memory {
        MemoryKind::Cause(cause) => kind(cause),
        MemoryKind::HugePages => "huge pages",
        MemoryKind::Zswap => "the compressed pages of zswap",
        MemoryKind::LockedFiles => "locked file pages",
        MemoryKind::Unlisted => {
            "memory of a kind that this kernel does not list, such as huge pages"
        }
    }
}

fn list(processes: &[ProcessSize]) -> String {
    processes
        .iter()
        .map(|process| process_with_size(process).to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
