//! Events as lines for people.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use crate::model::{
    Bytes, Event, Printable,
    event::{Body, Cause, ClearReason, ConfigLoad, OomKill, OomWarning, ProcessSize, Scope},
};

/// One line, safe to print whatever the workload named things.
pub fn line(event: &Event) -> String {
    let time = humantime::format_rfc3339_millis(event.time.into());
    let place = event.cgroup.as_deref().unwrap_or("-");
    Printable(&format!("{time} {:<16} {place}  {}", event.body.name(), summary(&event.body)))
        .to_string()
}

/// What happened, without where or when.
pub fn summary(body: &Body) -> impl Display {
    fmt::from_fn(move |f| match body {
        Body::ConfigLoad(load) => config_load(f, load),
        Body::OomKill(kill) => oom_kill(f, kill),
        Body::OomWarning(warning) => oom_warning(f, warning),
        Body::OomCleared(cleared) => {
            let reason = match cleared.reason {
                ClearReason::Killed => "the kill came",
                ClearReason::Exited => "the workload has gone",
                ClearReason::MoreRoom => "memory was freed or the limit raised",
                ClearReason::GrowthStopped => "the growth has stopped",
            };
            write!(f, "after {}: {reason}", duration(cleared.warned_seconds))
        }
        Body::RuntimeAdvice(advice) => write!(
            f,
            "{} ({}): {}",
            process(&advice.comm, Some(advice.pid)),
            advice.go_version,
            advice.suggestion
        ),
        Body::HeapProfile(profile) => write!(f, "kept in {}", profile.path),
        Body::ProbeDetached(probe) => write!(
            f,
            "{} in {} was hit {} times a second",
            probe.function, probe.path, probe.hits_per_second
        ),
        Body::MemoryThrashing(state) => {
            write!(
                f,
                "stalled {:.0}% of the time, re-reading {} pages a second",
                state.stalled_ratio * 100.0,
                state.refaults_per_second
            )
        }
        Body::MemoryThrottled(state) => {
            write!(
                f,
                "stalled {:.0}% of the time at the {} memory.high of {}",
                state.stalled_ratio * 100.0,
                state.high_bytes,
                state.high_cgroup
            )
        }
    })
}

fn config_load(f: &mut fmt::Formatter<'_>, load: &ConfigLoad) -> fmt::Result {
    let cut = if load.path_cut { "…" } else { "" };
    let source = load.source.as_ref().map(|source| format!(" from {source}")).unwrap_or_default();
    write!(f, "{} {cut}{}{source}:", process(&load.comm, load.pid), load.path)?;
    match (&load.error, load.bytes) {
        (Some(error), _) => write!(f, " {}", error.replace('_', " "))?,
        (None, Some(bytes)) => write!(f, " {bytes}")?,
        (None, None) => write!(f, " opened")?,
    }
    match load.duration_ns {
        _ if load.still_open => write!(f, ", still open")?,
        Some(duration) if load.error.is_none() => {
            write!(f, " in {:.1?}", Duration::from_nanos(duration))?
        }
        _ => {}
    }
    if let Some(parse) = &load.parse {
        let verb = if parse.failed == Some(true) { "" } else { ", parsed" };
        if let Some((line, column)) = parse.line.zip(parse.column) {
            write!(f, " at line {line}, column {column}")?;
        }
        write!(f, "{verb} in {:.1?} ({})", Duration::from_nanos(parse.duration_ns), parse.parser)?;
    }
    if let Some(reload) = &load.reload {
        write!(f, ", reloaded in {:.1?}", Duration::from_nanos(reload.duration_ns))?;
    }
    match load.misses {
        0 => Ok(()),
        1 => write!(f, " (1 missing name tried)"),
        misses => write!(f, " ({misses} missing names tried)"),
    }
}

fn oom_kill(f: &mut fmt::Formatter<'_>, kill: &OomKill) -> fmt::Result {
    if let Some(first) = kill.victims.first() {
        sized(first).fmt(f)?;
    }
    let others = kill.victims.len().saturating_sub(1) + kill.more_victims as usize;
    if others > 0 {
        write!(f, " and {others} more")?;
    }
    match (&kill.limit_cgroup, kill.limit_bytes) {
        (Some(cgroup), Some(limit)) => write!(f, " killed at the {limit} limit of {cgroup}"),
        _ if kill.scope == Scope::Node => write!(f, " killed when the node ran out of memory"),
        _ => write!(f, " killed at a cgroup's limit"),
    }
}

fn oom_warning(f: &mut fmt::Formatter<'_>, warning: &OomWarning) -> fmt::Result {
    let OomWarning { limit_bytes, unreclaimable_bytes, .. } = warning;
    let (eta, rate) = (duration(warning.seconds_to_oom), rate(warning.growth_bytes_per_second));
    write!(
        f,
        "full in about {eta}: {} is growing by {rate}, at {unreclaimable_bytes} of ",
        warning.cause.map_or("memory", kind)
    )?;
    match &warning.limit_cgroup {
        Some(cgroup) => write!(f, "the {limit_bytes} limit of {cgroup}")?,
        None => write!(f, "the node's {limit_bytes}")?,
    }
    if warning.scope == Scope::Node {
        f.write_str("; kubelet may evict pods first")
    } else {
        Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_is_one_printable_line() {
        let event = r#"{"type":"config.load","time":"2026-01-02T03:04:05.678Z","cgroup":"/web","pid":7,
            "comm":"a\u001b[2J","path":"/a\nb.yaml","bytes":2048,"duration_ns":1500000,"misses":2}"#;
        assert_eq!(
            line(&serde_json::from_str(event).unwrap()),
            r"2026-01-02T03:04:05.678Z config.load      /web  a\u{1b}[2J[7] /a\nb.yaml: 2 KiB in 1.5ms (2 missing names tried)"
        );
    }
}
