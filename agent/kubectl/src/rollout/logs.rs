//! Fetches the lines of a log on which a finding rests. An agent passes on only their time, so the
//! user's own rights decide who sees them.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::api::LogParams;

use super::{
    judge::{LogLine, LogPlace},
    progress::PodProgress,
};
use crate::cluster::Cluster;

const MAX_FETCHED_BYTES: i64 = 4 << 20;
const MAX_LINES: usize = 4;
const MAX_LINE_BYTES: usize = 400;
/// The lines of one message come closer together than this.
const MAX_GAP: Duration = Duration::from_millis(20);

pub async fn fetch(cluster: &Cluster, pod: &PodProgress, line: &LogLine) -> Result<Vec<String>> {
    // More people can read a pipeline's output than a pod's log.
    if pod.uses_secret {
        let command = command_to_read(&cluster.namespace, &pod.name, line);
        return Ok(vec![format!("(not shown, because it may quote a Secret: {command})")]);
    }

    // The container may have died of its complaint since, and started again.
    let (wanted, runs): (_, &[bool]) = match line.place {
        LogPlace::At(time) => (Some(SystemTime::from(time)), &[false, true]),
        LogPlace::End => (None, &[false, true]),
        LogPlace::EndOfPreviousRun => (None, &[true]),
    };
    let mut params = LogParams {
        container: Some(line.container.clone()),
        timestamps: true,
        limit_bytes: Some(MAX_FETCHED_BYTES),
        // The server takes whole seconds, and may round either way.
        since_time: wanted
            .map(|time| Timestamp::try_from(time - Duration::from_secs(1)))
            .transpose()?,
        tail_lines: wanted.is_none().then_some(MAX_LINES as i64),
        ..LogParams::default()
    };
    let mut found = Vec::new();
    for is_previous in runs {
        params.previous = *is_previous;
        let text = cluster.log(&pod.name, &params).await?;
        let lines = text.lines().filter_map(|line| {
            let (time, text) = line.split_once(' ')?;
            Some((SystemTime::from(time.parse::<Timestamp>().ok()?), text))
        });
        let message = lines.filter(|(time, _)| {
            wanted.is_none_or(|wanted| (wanted..wanted + MAX_GAP).contains(time))
        });
        found.extend(
            message
                .take(MAX_LINES)
                .map(|(_, text)| text[..text.floor_char_boundary(MAX_LINE_BYTES)].to_owned()),
        );
        if !found.is_empty() {
            break;
        }
    }
    Ok(found)
}

fn command_to_read(namespace: &str, pod: &str, line: &LogLine) -> String {
    let flags = match line.place {
        LogPlace::At(time) => {
            let since = SystemTime::from(time) - Duration::from_secs(1);
            format!("--since-time {}", humantime::format_rfc3339_seconds(since))
        }
        LogPlace::End => format!("--tail {MAX_LINES}"),
        LogPlace::EndOfPreviousRun => format!("--tail {MAX_LINES} --previous"),
    };
    format!("kubectl -n {namespace} logs {pod} -c {} {flags}", line.container)
}
