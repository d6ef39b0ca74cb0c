//! Watching this node's pods. Nothing waits for it, so a slow API server costs only what it adds.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use super::objects::{Metadata, Pod};
use crate::{
    model::{Fact, HookKind, ProbeStatus},
    net::kubernetes::Api,
};

/// The server ends each watch after this long. One that outlasts it has lost its connection.
const WATCH_FOR: Duration = Duration::from_secs(600);
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
    items: Vec<Pod>,
}

#[derive(Deserialize)]
struct Change {
    #[serde(rename = "type")]
    kind: String,
    /// An error's object is no pod, and has a `status` of another type.
    object: Box<serde_json::value::RawValue>,
}

/// How the API shows among the probes.
pub fn status(problem: Option<String>) -> ProbeStatus {
    const NAME: &str = "kubernetes_api";
    problem.map_or(ProbeStatus::attached(NAME, HookKind::Api), |problem| {
        ProbeStatus::failed(NAME, problem)
    })
}

pub async fn follow(api: Api, facts: mpsc::Sender<Fact>, health: watch::Sender<ProbeStatus>) {
    let (mut version, mut pause) = (None, MIN_PAUSE);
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

/// With no `version` to resume from, it begins with every pod that there is.
async fn watch(
    api: &Api,
    version: &mut Option<String>,
    facts: &mpsc::Sender<Fact>,
    health: &watch::Sender<ProbeStatus>,
) -> Result<()> {
    let own = format!("pods?fieldSelector=spec.nodeName%3D{}", api.node);
    let tell = async |pod: Pod| {
        for fact in pod.facts() {
            facts.send(fact).await?;
        }
        anyhow::Ok(())
    };
    let resume = match version.take() {
        Some(version) => version,
        None => {
            // Version 0 is answered from the server's cache, and spares etcd.
            let List { metadata, items } = api.get(&format!("{own}&resourceVersion=0")).await?;
            for pod in items {
                tell(pod).await?;
            }
            metadata.resource_version
        }
    };
    let query = format!(
        "{own}&watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={resume}",
        WATCH_FOR.as_secs()
    );
    let mut changes = api.watch(&query).await?;
    if health.send_replace(status(None)).problem.is_some() {
        tracing::info!("the API server answers again");
    }
    *version = Some(resume);
    while let Some(Change { kind, object }) = changes.next().await? {
        if kind == "ERROR" {
            *version = None;
            let error: Value = serde_json::from_str(object.get())?;
            // That only says that the version has expired.
            ensure!(error["code"] == 410, "{}", error["message"]);
            break;
        }
        let pod: Pod = serde_json::from_str(object.get())
            .ok()
            .context("a pod is not the JSON that was expected")?;
        *version = Some(pod.metadata.resource_version.clone());
        if matches!(kind.as_str(), "ADDED" | "MODIFIED") {
            tell(pod).await?;
        }
    }
    Ok(())
}
