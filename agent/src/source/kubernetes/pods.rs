//! Watching this node's pods. Nothing waits for it, so a slow API server costs only what it adds.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use hyper::StatusCode;
use kube::api::{ListParams, WatchEvent, WatchParams};
use model::{Fact, HookKind, Probe, ProbeStatus};
use serde::Deserialize;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};

use super::objects::{Metadata, Pod};
use crate::net::kubernetes::{Api, Refusal};

/// The server is asked to end each watch after this long. `kube` allows less than 295 seconds.
pub const WATCH_FOR: Duration = Duration::from_secs(290);
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct List {
    metadata: Metadata,
    items: Vec<Pod>,
}

/// How the API shows among the probes.
pub fn status(problem: Option<String>) -> ProbeStatus {
    match problem {
        Some(problem) => ProbeStatus::failed(Probe::KubernetesApi, problem),
        None => ProbeStatus::attached(Probe::KubernetesApi, HookKind::Api),
    }
}

pub async fn follow(
    api: Api,
    watch_for: Duration,
    facts: mpsc::Sender<Fact>,
    health: watch::Sender<ProbeStatus>,
) {
    let mut watcher = Watcher { api, watch_for, facts, health, version: None };
    let mut pause = MIN_PAUSE;
    loop {
        let began = Instant::now();
        if let Err(error) = watcher.watch().await {
            watcher.failed(&error);
        }
        pause = if began.elapsed() > MAX_PAUSE { MIN_PAUSE } else { MAX_PAUSE.min(2 * pause) };
        // Every node loses the server at the same moment, and must not come back at one.
        sleep(pause.mul_f64(0.5 + f64::from(began.elapsed().subsec_nanos() % 1000) / 2000.0)).await;
    }
}

struct Watcher {
    api: Api,
    watch_for: Duration,
    facts: mpsc::Sender<Fact>,
    health: watch::Sender<ProbeStatus>,
    /// Where the next watch resumes. With none, the pods are listed first.
    version: Option<String>,
}

impl Watcher {
    async fn watch(&mut self) -> Result<()> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list().await?,
        };
        let params = WatchParams::default()
            .fields(&self.api.own_pods_selector())
            .timeout(self.watch_for.as_secs().try_into()?);
        let mut events = pin!(self.api.watch::<Pod>("pods", &params, &version).await?);
        if self.health.send_replace(status(None)).problem.is_some() {
            tracing::info!("the API server answers again");
        }
        // A proxy can keep a connection open after it has lost the server behind it.
        let overdue = self.watch_for + self.watch_for / 4;
        let read = async {
            while let Some(event) = events.try_next().await? {
                self.apply(event).await?;
            }
            Ok(())
        };
        timeout(overdue, read).await.context("the connection has gone quiet")?
    }

    async fn list(&mut self) -> Result<String> {
        // Any version will do, and then the server's cache answers and spares etcd.
        let params = ListParams::default().fields(&self.api.own_pods_selector()).match_any();
        let List { metadata, items } = self.api.list("pods", &params).await?;
        for pod in items {
            self.report(pod).await?;
        }
        Ok(self.version.insert(metadata.resource_version).clone())
    }

    async fn apply(&mut self, event: WatchEvent<Pod>) -> Result<()> {
        match event {
            WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                self.version = Some(pod.metadata.resource_version.clone());
                self.report(pod).await?;
            }
            WatchEvent::Deleted(pod) => self.version = Some(pod.metadata.resource_version),
            WatchEvent::Bookmark(mark) => self.version = Some(mark.metadata.resource_version),
            WatchEvent::Error(status) => return Err(Refusal(status).into()),
        }
        Ok(())
    }

    async fn report(&self, pod: Pod) -> Result<()> {
        for fact in pod.facts() {
            self.facts.send(fact).await?;
        }
        Ok(())
    }

    fn failed(&mut self, error: &anyhow::Error) {
        if let Some(refusal) = Refusal::status(error) {
            // A server that was restored from a backup refuses a version from its future, too.
            self.version = None;
            if refusal.code == StatusCode::GONE {
                return tracing::debug!(
                    "the watch's version has expired, so pods are listed again"
                );
            }
        }
        let problem = format!(
            "cannot watch pods: {error:#}; pods keep their names, and lack owners and annotations"
        );
        if self.health.send_replace(status(Some(problem.clone()))).problem.is_none() {
            tracing::warn!("{problem}");
        }
    }
}
