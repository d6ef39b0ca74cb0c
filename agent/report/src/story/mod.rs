//! The story of a kill, in plain words.

mod advice;
mod chart;

use model::{
    Event,
    diagnosis::{Diagnosis, MemoryKind},
    event::{EarlierUpdate, OomKill, ProcessSize},
};

pub use self::{advice::describe_advice, chart::BARS};
use super::{
    phrases::{duration, holder, kind, kinds, paragraph, process, rate, sized, updated},
    terminal::summary,
};

const VICTIMS_NAMED: usize = 8;

/// `before` holds the same workload's events that led up to the kill, oldest first.
pub fn tell(event: &Event, kill: &OomKill, before: &[Event], diagnosis: &Diagnosis) -> String {
    let mut story =
        paragraph("", &what_happened(event, kill)) + "\n" + &paragraph("", &why(kill, diagnosis));
    story.extend(
        kill.config_update
            .as_ref()
            .map(|update| "\n".to_owned() + &paragraph("", &after_update(update))),
    );
    if let Some(chart) = chart::draw(&kill.history, kill.limit_bytes, kill.warned_seconds) {
        story += &format!("\nUnreclaimable memory under the limit:\n{chart}");
    }
    let mut details = Vec::new();
    if let Some(memory) = kill.memory {
        let kinds = kinds(&memory.breakdown);
        details.extend((!kinds.is_empty()).then(|| {
            format!("Memory {} before the kill: {}.", duration(memory.age_seconds), kinds)
        }));
    }
    if kill.largest.len() > 1 {
        details.push(format!("Largest processes: {}.", list(&kill.largest)));
    }
    story += &section("", "", details);
    let earlier = before.chunk_by(|a, b| a.body.name() == b.body.name()).map(|alike| {
        let earlier = &alike[0];
        let more = if alike.len() > 1 {
            format!(" (and {} more)", alike.len() - 1)
        } else {
            String::new()
        };
        let ago = duration(event.time.0.saturating_sub(earlier.time.0) as f64 / 1e9);
        format!("{ago} before, {}: {}{more}", earlier.body.name(), summary(earlier))
    });
    let advice = diagnosis.advice.iter().map(|advice| describe_advice(event, advice));
    story
        + &section("What led up to it:\n", "  - ", earlier.collect())
        + &section("What to do:\n", "  - ", advice.collect())
}

fn what_happened(event: &Event, kill: &OomKill) -> String {
    let time = humantime::format_rfc3339_seconds(event.time.into());
    let named = &kill.victims[..kill.victims.len().min(VICTIMS_NAMED)];
    let mut text = format!("At {time} the kernel killed {}", list(named));
    match kill.victims.len() - named.len() + kill.more_victims as usize {
        0 => {}
        more => text += &format!(" and {more} more"),
    }
    text.extend(event.place().map(|place| format!(" in {place}")));
    let limit = kill.limit_bytes.map(|limit| format!("{limit} ")).unwrap_or_default();
    text += &match &kill.limit_cgroup {
        Some(cgroup) if Some(cgroup) == event.cgroup.as_ref() => {
            format!(", which had reached its {limit}limit.")
        }
        Some(cgroup) => {
            format!(", because {} had reached its {limit}limit.", holder(event, cgroup))
        }
        None => format!(", because the node's {limit}memory had run out."),
    };
    let trigger = &kill.trigger;
    if kill.victims.iter().all(|victim| victim.pid != trigger.pid) {
        let place = trigger.place().map(|place| format!(" in {place}")).unwrap_or_default();
        text += &format!(
            " The request that did not fit came from {}{place}.",
            process(&trigger.comm, trigger.pid)
        );
    }
    text
}

fn why(kill: &OomKill, diagnosis: &Diagnosis) -> String {
    let cause = match diagnosis.filled_by.map(describe_kind) {
        Some(kind) => format!("The largest part of what could not be reclaimed was {kind}."),
        None => "It was over too quickly to see what kind of memory filled the limit.".into(),
    };
    let growth = match kill.growth_bytes_per_second.zip(kill.growing_seconds) {
        Some((growth, seconds)) => {
            format!("Memory had been growing by {} for {}.", rate(growth), duration(seconds as f64))
        }
        None => "There was no steady growth before it.".into(),
    };
    let warning = match kill.warned_seconds {
        Some(seconds) => format!("A warning had stood for {}.", duration(seconds)),
        None => "The kill came unwarned.".into(),
    };
    format!("{cause} {growth} {warning}")
}

fn describe_kind(memory: MemoryKind) -> &'static str {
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

fn after_update(update: &EarlierUpdate) -> String {
    let what = updated(&update.configmap, &update.volume, &update.path);
    let mut text =
        format!("The kill came {} after an update of {what}", duration(update.seconds_before));
    text += &if update.updates > 1 {
        format!(", the first of {}.", update.updates)
    } else {
        ".".into()
    };
    let growth = |signed: i64| match u64::try_from(signed) {
        Ok(growth @ 1..) => format!("grew by {}", rate(growth)),
        _ => "did not grow".into(),
    };
    if let Some((before, after)) =
        update.growth_before_bytes_per_second.zip(update.growth_after_bytes_per_second)
    {
        text += &format!(" Memory {} before it, and {} after.", growth(before), growth(after));
    }
    text + &format!(
        " That is the order of events, and no proof of a cause. The update's trace is {}.",
        update.span.trace_id
    )
}

fn list(processes: &[ProcessSize]) -> String {
    processes.iter().map(|process| sized(process).to_string()).collect::<Vec<_>>().join(", ")
}

fn section(heading: &str, bullet: &str, items: Vec<String>) -> String {
    if items.is_empty() {
        return String::new();
    }
    items.iter().fold(format!("\n{heading}"), |text, item| text + &paragraph(bullet, item))
}
