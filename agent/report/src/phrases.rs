//! The words for sizes, times and processes that every output for people shares.

use std::{fmt, fmt::Display};

use model::{
    Breakdown, Bytes, Event, Printable,
    event::{Cause, PodLevel, ProcessSize},
};

const WIDTH: usize = 80;

/// What to call a cgroup whose limit bears on an event.
pub fn holder<'a>(event: &Event, cgroup: &'a str) -> &'a str {
    match event.level_of(cgroup) {
        Some(PodLevel::Container) => "the container",
        Some(PodLevel::Pod) => "the pod",
        Some(PodLevel::AllPods) => "all the node's pods",
        None => cgroup,
    }
}

pub fn kind(cause: Cause) -> &'static str {
    match cause {
        Cause::Anon => "anonymous memory",
        Cause::Shmem => "tmpfs and shared memory",
        Cause::Kernel => "kernel memory",
        Cause::Socket => "socket buffer memory",
    }
}

/// Those that are in use, largest first.
pub fn kinds(breakdown: &Breakdown) -> String {
    let mut kinds: Vec<_> = breakdown.kinds().filter(|(_, size)| size.0 > 0).collect();
    kinds.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
    let kinds = kinds.iter().map(|(kind, size)| format!("{} {size}", kind.replace('_', " ")));
    kinds.collect::<Vec<_>>().join(", ")
}

/// In the largest unit that leaves two digits or so.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..100.0 => format!("{seconds:.0} s"),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

pub fn rate(bytes_per_second: u64) -> String {
    if bytes_per_second < 100 << 10 {
        format!("{} an hour", Bytes(bytes_per_second * 3600))
    } else {
        format!("{} a second", Bytes(bytes_per_second))
    }
}

pub fn sized(sized: &ProcessSize) -> impl Display {
    fmt::from_fn(|f| write!(f, "{} ({})", process(&sized.comm, sized.pid), sized.rss_bytes))
}

pub fn process(comm: &str, pid: Option<u32>) -> impl Display {
    fmt::from_fn(move |f| match pid {
        Some(pid) => write!(f, "{comm}[{pid}]"),
        None => f.write_str(comm),
    })
}

/// Lines that fit a terminal, the first after `lead` and the rest below its end. No word is
/// broken, and no command in backquotes, so that either can be copied.
pub fn paragraph(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let text = Printable(text).to_string();
    // No NUL is left in printable text.
    let parts = text
        .split('`')
        .enumerate()
        .map(|(index, part)| if index % 2 == 1 { part.replace(' ', "\0") } else { part.into() });
    textwrap::fill(&parts.collect::<Vec<String>>().join("`"), options).replace('\0', " ") + "\n"
}

/// What an update changed, by the best name that it has.
pub fn updated(configmap: &Option<String>, volume: &Option<String>, path: &str) -> String {
    match (configmap, volume) {
        (Some(name), _) => format!("ConfigMap {name}"),
        (None, Some(name)) => format!("volume {name}"),
        (None, None) => path.into(),
    }
}
