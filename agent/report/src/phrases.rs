//! The wording of sizes, times and processes, shared by every output that people read.

use std::{fmt, fmt::Display};

use model::{
    Breakdown, Bytes, Event, Printable,
    event::{Cause, PodLevel, ProcessSize},
};

/// The width to which paragraphs are wrapped, in columns.
const WIDTH: usize = 80;

/// Names the cgroup that sets a limit: by its role if the event is in a pod, and otherwise by its
/// path.
pub fn holder<'a>(event: &Event, cgroup: &'a str) -> &'a str {
    match event.level_of(cgroup) {
        Some(PodLevel::Container) => "the container",
        Some(PodLevel::Pod) => "the pod",
        Some(PodLevel::AllPods) => "all the node's pods",
        None => cgroup,
    }
}

/// Names a kind of unreclaimable memory.
pub fn kind(cause: Cause) -> &'static str {
    match cause {
        Cause::Anon => "anonymous memory",
        Cause::Shmem => "tmpfs and shared memory",
        Cause::Kernel => "kernel memory",
        Cause::Socket => "socket buffer memory",
    }
}

/// Lists the kinds of memory that are in use, with their sizes, largest first.
pub fn kinds(breakdown: &Breakdown) -> String {
    let mut kinds: Vec<_> = breakdown.kinds().filter(|(_, size)| size.0 > 0).collect();
    kinds.sort_by_key(|(_, size)| std::cmp::Reverse(*size));
    let kinds = kinds.iter().map(|(kind, size)| format!("{} {size}", kind.replace('_', " ")));
    kinds.collect::<Vec<_>>().join(", ")
}

/// Formats a duration in a unit that leaves about two digits.
pub fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..100.0 => format!("{seconds:.0} s"),
        ..6000.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{:.1} days", seconds / 86_400.0),
    }
}

/// Formats a growth rate: per hour if it is slow, and otherwise per second.
pub fn rate(bytes_per_second: u64) -> String {
    if bytes_per_second < 100 << 10 {
        format!("{} an hour", Bytes(bytes_per_second * 3600))
    } else {
        format!("{} a second", Bytes(bytes_per_second))
    }
}

/// Formats a process with its resident memory, as in `app[7] (32 MiB)`.
pub fn process_with_size(sized: &ProcessSize) -> impl Display {
    fmt::from_fn(|f| write!(f, "{} ({})", process(&sized.comm, sized.pid), sized.rss_bytes))
}

/// Formats a process as `comm[pid]`, or as `comm` if the pid is unknown.
pub fn process(comm: &str, pid: Option<u32>) -> impl Display {
    fmt::from_fn(move |f| match pid {
        Some(pid) => write!(f, "{comm}[{pid}]"),
        None => f.write_str(comm),
    })
}

/// Wraps `text` to fit a terminal. The first line starts with `lead`, and the other lines are
/// indented to match. Words and commands in backquotes are never split, so they can be copied.
pub fn paragraph(lead: &str, text: &str) -> String {
    let indent = " ".repeat(lead.len());
    let options = textwrap::Options::new(WIDTH)
        .initial_indent(lead)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);

    // A NUL stands in for each space in a command. Printable text has no NUL of its own.
    let mut protected = String::new();
    let mut is_in_command = false;
    for c in Printable(text).to_string().chars() {
        if c == '`' {
            is_in_command = !is_in_command;
        }
        protected.push(if is_in_command && c == ' ' { '\0' } else { c });
    }
    textwrap::fill(&protected, options).replace('\0', " ") + "\n"
}

/// Names what an update changed: the ConfigMap if it is known, else the volume, else the path.
pub fn updated(configmap: &Option<String>, volume: &Option<String>, path: &str) -> String {
    match (configmap, volume) {
        (Some(name), _) => format!("ConfigMap {name}"),
        (None, Some(name)) => format!("volume {name}"),
        (None, None) => path.into(),
    }
}
