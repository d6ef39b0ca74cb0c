//! Puts a verdict into one sentence.

use model::event::{Confidence, Culprit, Diagnosis, Verdict};

use crate::phrases::process;

/// The sentence has no full stop, so that it can be part of a line.
pub fn headline(diagnosis: &Diagnosis) -> String {
    let doubt = if diagnosis.confidence == Some(Confidence::Likely) { "likely, " } else { "" };
    format!("{doubt}{} ({})", finding(diagnosis), diagnosis.verdict)
}

/// The same as a heading, beside which the verdict's name and its confidence stand.
pub fn title(diagnosis: &Diagnosis) -> String {
    let mut title = finding(diagnosis);
    // The name of a process or a pod keeps its own case, and has no space.
    let first_words = ["a ", "another ", "files ", "shared ", "socket ", "the "];
    if first_words.iter().any(|word| title.starts_with(word)) {
        title[..1].make_ascii_uppercase();
    }
    title
}

fn finding(diagnosis: &Diagnosis) -> String {
    let culprit = diagnosis.culprit.clone().unwrap_or_default();
    let who = match &culprit.comm {
        Some(comm) => process(comm, culprit.pid).to_string(),
        None => "a process".into(),
    };
    match diagnosis.verdict {
        Verdict::Growth => format!("{who} kept growing"),
        Verdict::HeapLimit if diagnosis.space.is_some() => {
            format!("{who} fills its direct memory with garbage")
        }
        Verdict::HeapLimit => {
            format!("{who} may take more heap than the limit leaves, and fills it with garbage")
        }
        Verdict::TooSmall => format!("the limit is too small for what {who} needs"),
        Verdict::Allocator => {
            format!("the allocator of {who} keeps memory that the program has freed")
        }
        Verdict::MoreProcesses => {
            format!(
                "{} processes named {who} filled the limit together",
                culprit.processes.unwrap_or(0)
            )
        }
        Verdict::ForkCopy => format!("{who} forked, and the pages that it shared were copied"),
        Verdict::Newcomer => format!("{who} had just started, and tipped a steady workload over"),
        Verdict::Neighbour => {
            format!("{} took the memory that this workload shares", neighbour(&culprit, &who))
        }
        Verdict::SharedMemory => format!("shared memory that {who} maps filled the limit"),
        Verdict::Tmpfs if culprit.comm.is_some() => {
            format!("files that {who} wrote to a tmpfs filled the limit")
        }
        Verdict::Tmpfs => "files in a tmpfs filled the limit".into(),
        Verdict::Kernel => "the kernel's memory for the workload filled the limit".into(),
        Verdict::Socket => "socket buffers filled the limit".into(),
        Verdict::Startup => {
            format!("{who} needs more memory than it may have to get through its start")
        }
        Verdict::Spike => format!("{who} was steady, and then took the rest within seconds"),
        Verdict::Unknown => "the evidence does not show what filled the limit".into(),
    }
}

/// The sentence that follows a headline, with a space before it. It is empty if the confidence is not known.
pub fn alternatives(diagnosis: &Diagnosis) -> String {
    if diagnosis.is_confirmed() {
        return " That is confirmed.".into();
    }
    let others = diagnosis.alternatives.iter().map(|verdict| match verdict {
        Verdict::Growth => "a leak",
        Verdict::HeapLimit => "garbage",
        Verdict::TooSmall => "a limit that is too small",
        Verdict::Allocator => "freed memory that the allocator keeps",
        Verdict::Spike => "one large piece of work",
        other => other.name(),
    });
    match others.collect::<Vec<_>>().join(", or ") {
        others if others.is_empty() => others,
        others => format!(" It could also be {others}."),
    }
}

fn neighbour(culprit: &Culprit, who: &str) -> String {
    match culprit.location() {
        Some(place) if culprit.comm.is_some() => format!("{who} in {place}"),
        Some(place) => place,
        None => "another workload".into(),
    }
}
