//! Events as lines for people.

use std::{
    fmt::{self, Display},
    time::Duration,
};

use crate::model::{
    Event, Printable,
    event::{Body, ConfigLoad, OomKill, Scope},
};

/// One line, safe to print whatever the workload named things.
pub fn line(event: &Event) -> String {
    let time = humantime::format_rfc3339_millis(event.time.into());
    let place = event.cgroup.as_deref().unwrap_or("-");
    Printable(&format!("{time} {:<12} {place}  {}", event.body.name(), summary(&event.body)))
        .to_string()
}

/// What happened, without where or when.
pub fn summary(body: &Body) -> impl Display {
    fmt::from_fn(move |f| match body {
        Body::ConfigLoad(load) => config_load(f, load),
        Body::OomKill(kill) => oom_kill(f, kill),
    })
}

fn config_load(f: &mut fmt::Formatter<'_>, load: &ConfigLoad) -> fmt::Result {
    let cut = if load.path_cut { "…" } else { "" };
    write!(f, "{} {cut}{}:", process(&load.comm, load.pid), load.path)?;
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
    match load.misses {
        0 => Ok(()),
        1 => write!(f, " (1 missing name tried)"),
        misses => write!(f, " ({misses} missing names tried)"),
    }
}

fn oom_kill(f: &mut fmt::Formatter<'_>, kill: &OomKill) -> fmt::Result {
    if let Some(first) = kill.victims.first() {
        write!(f, "{} ({})", process(&first.comm, first.pid), first.rss_bytes)?;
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
            r"2026-01-02T03:04:05.678Z config.load  /web  a\u{1b}[2J[7] /a\nb.yaml: 2 KiB in 1.5ms (2 missing names tried)"
        );
    }
}
