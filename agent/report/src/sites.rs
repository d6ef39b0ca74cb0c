//! Puts the sites of a leak into words.

use model::event::{Basis, Frame, Site, SiteKind, Sites};

use crate::phrases::duration;

/// Says what one site has added.
pub fn describe(site: &Site) -> String {
    let Site { name, growth_bytes, count, .. } = site;
    let place = place(site);
    let code =
        site.caller.as_ref().map_or_else(|| format!("{name}{place}"), |caller| call(site, caller));
    let what = match (site.kind, site.basis) {
        (SiteKind::Holder, _) => return describe_holder(site),
        (SiteKind::Threads, _) => {
            let doing = site.stack.first().map(|frame| format!(", most of them in {}", at(frame)));
            let doing = doing.unwrap_or_default();
            format!("is outside the heap, with {count} new threads named {name}{doing}")
        }
        (SiteKind::OffHeap, _) => format!("is outside the heap, in {name}"),
        (SiteKind::Function, Basis::FirstTouched) => format!("was first touched by {code}"),
        (SiteKind::Function, Basis::LastWriter) => format!("was last written by {code}"),
        (SiteKind::Function, _) => format!("was allocated by {code}"),
        (SiteKind::Type, _) => {
            let creator =
                site.stack.first().map(|frame| format!(", made by {}{place}", frame.function));
            format!("is about {count} objects of the type {name}{}", creator.unwrap_or_default())
        }
        (SiteKind::Goroutines, _) => {
            format!("is the stacks of {count} goroutines started by {name}{place}")
        }
        (SiteKind::SizeClass, _) => format!("is about {count} {name}"),
    };
    format!("{growth_bytes} of the growth {what}")
}

/// Names the program's call, the function that it calls, and the one that allocates.
fn call(site: &Site, caller: &Frame) -> String {
    let within = site.stack.iter().take_while(|frame| *frame != caller);
    match within.last().filter(|entry| entry.function != site.name) {
        Some(entry) => format!("{}, through {} and {}", at(caller), entry.function, site.name),
        None => format!("{}, through {}", at(caller), site.name),
    }
}

fn at(Frame { function, file, line }: &Frame) -> String {
    match line {
        0 => format!("{function} in {}", file_name(file)),
        _ => format!("{function}, {}:{line}", file_name(file)),
    }
}

fn describe_holder(site: &Site) -> String {
    let Site { name, growth_bytes, count, type_name, holds, .. } = site;
    let kind = match (type_name, holds) {
        (Some(own), Some(entries)) => format!(" ({own} of {entries})"),
        (Some(own), None) => format!(" ({own})"),
        (None, _) => String::new(),
    };
    let pace = match site.count_per_second.unwrap_or(0.0) {
        rate @ 10.0.. => format!("{} a second", grouped(rate as u64)),
        rate @ 1.0.. => format!("{rate} a second"),
        rate => format!("{:.0} a minute", (60.0 * rate).max(1.0)),
    };
    format!(
        "{name}{kind} has {} entries and gains {pace}, which is about {growth_bytes} of the growth",
        grouped(*count)
    )
}

/// Writes a number with a comma between its thousands.
fn grouped(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Native code has no line, and is often a helper that many use. So its callers say where it is.
fn place(site: &Site) -> String {
    const CALLERS: usize = 3;
    let Some(file) = site.file.as_deref().map(file_name) else {
        return String::new();
    };
    if let Some(line) = site.line {
        return format!(", {file}:{line}");
    }
    let outer = site.stack.iter().skip_while(|frame| frame.function != site.name).skip(1);
    let in_same_file = outer.take_while(|frame| Some(&frame.file) == site.file.as_ref());
    let callers: Vec<_> = in_same_file.take(CALLERS).map(|frame| &*frame.function).collect();
    if callers.is_empty() {
        format!(" in {file}")
    } else {
        format!(" in {file}, called from {}", callers.join(", from "))
    }
}

/// Describes the site that says most, and says if that is only a hint.
pub fn headline(found: &Sites) -> String {
    let first = found.lead().map(describe).unwrap_or_default();
    if found.is_finding() { first } else { format!("only a hint: {first}") }
}

/// Says what the sites rest on, and how much they explain.
pub fn basis(found: &Sites) -> String {
    let source = |basis| match basis {
        Basis::Allocated => "the runtime's own heap profile",
        Basis::Census => "a count of what has survived",
        Basis::Walked => "a walk of the heap",
        Basis::Counted => "the process's own counters",
        Basis::LastWriter => "the last writes to sampled new memory",
        Basis::FirstTouched => "sampled faults on pages that stayed",
    };
    let mut sources: Vec<_> = found.sites.iter().map(|site| source(site.basis)).collect();
    sources.sort_unstable();
    sources.dedup();
    let last = sources.pop().unwrap_or_default();
    let others = if sources.is_empty() { String::new() } else { sources.join(", ") + " and " };
    format!(
        "By {others}{last}, over {}. That explains {:.0}% of the growth{}.",
        duration(found.sites_seconds),
        found.sites_explain_ratio * 100.0,
        if found.is_finding() { "" } else { ", so it is only a hint" }
    )
}

/// One sentence for each site, and then their basis and the note.
pub fn lines(found: &Sites) -> Vec<String> {
    let others = found.sites.iter().filter(|site| Some(*site) != found.lead());
    let sites = found.lead().into_iter().chain(others).map(|site| describe(site) + ".");
    let basis = (!found.sites.is_empty()).then(|| basis(found));
    sites.chain(basis).chain(found.sites_note.clone()).collect()
}
