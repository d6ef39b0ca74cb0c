//! Watching this node's pods. Nothing waits for it, so a slow API server costs only what it adds.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use super::objects::Pod;
use crate::{
    model::{Fact, HookKind, ProbeStatus},
    net::kubernetes::Api,
};

/// The server ends each watch after this long. One that outlasts it has lost its connection.
const WATCH_FOR: Duration = Duration::from_secs(600);
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Change {
    #[serde(rename = "type")]
    kind: String,
    /// An error's object is no pod, and has a `status` of another type.
    object: Box<serde_json::value::RawValue>,
}

/// How the API shows among the probes.
pub fn status(problem: Option<String>) -> ProbeStatus {
    ProbeStatus {
        probe: "kubernetes_api",
        hook: problem.is_none().then_some(HookKind::Api),
        problem,
    }
}

pub async fn follow(api: Api, facts: mpsc::Sender<Fact>, health: watch::Sender<ProbeStatus>) {
    let (mut version, mut pause) = (String::new(), MIN_PAUSE);
    loop {
        let began = Instant::now();
        let watch = timeout(WATCH_FOR + MAX_PAUSE, watch(&api, &mut version, &facts, &health));
        if let Err(error) = watch.await.context("the connection has gone quiet").flatten() {
            let problem = format!(
                "cannot watch pods: {error:#}; pods keep their names, and lack owners and annotations"
            );
            if health.send_replace(status(Some(problem.clone()))).problem.is_none() {
                tracing::warn!("{problem}");
            }
        }
        pause = if began.elapsed() > MAX_PAUSE { MIN_PAUSE } else { MAX_PAUSE.min(2 * pause) };
        // Every node loses the server at the same moment, and must not come back at one.
        sleep(pause.mul_f64(0.5 + f64::from(began.elapsed().subsec_nanos() % 1000) / 2000.0)).await;
    }
}

/// With no `version` to resume from, the server begins with every pod that there is.
async fn watch(
    api: &Api,
    version: &mut String,
    facts: &mpsc::Sender<Fact>,
    health: &watch::Sender<ProbeStatus>,
) -> Result<()> {
    let resume = std::mem::take(version);
    let query = format!(
        "pods?watch=true&allowWatchBookmarks=true&fieldSelector=spec.nodeName%3D{}&timeoutSeconds={}&resourceVersion={resume}",
        api.node,
        WATCH_FOR.as_secs(),
    );
    let mut changes = api.watch(&query).await?;
    if health.send_replace(status(None)).problem.is_some() {
        tracing::info!("the API server answers again");
    }
    while let Some(Change { kind, object }) = changes.next().await? {
        match (kind.as_str(), serde_json::from_str::<Pod>(object.get())) {
            // Only a bookmark is safe to resume from: the first pods come in no order.
            ("BOOKMARK", Ok(pod)) => *version = pod.metadata.resource_version,
            ("ADDED" | "MODIFIED", Ok(pod)) => {
                for fact in pod.facts() {
                    facts.send(fact).await?;
                }
            }
            // The version has expired.
            ("ERROR", _) => version.clear(),
            _ => {}
        }
    }
    Ok(())
}
