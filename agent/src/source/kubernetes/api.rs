//! The tasks that talk to the API server, and the channels to them.

use std::sync::Arc;

use anyhow::Result;
use model::{EditQuery, Fact, Loss, Losses, ProbeStatus};
use tokio::sync::{mpsc, mpsc::error::TrySendError, watch};

use super::{edits, pods};
use crate::{net::kubernetes::Api, source::config::Contents};

const MAX_QUEUED_FACTS: usize = 1024;
const MAX_QUEUED_QUERIES: usize = 256;

pub struct ApiWatch {
    facts: mpsc::Receiver<Fact>,
    health: watch::Receiver<ProbeStatus>,
    queries: mpsc::Sender<EditQuery>,
    losses: Arc<Losses>,
}

impl ApiWatch {
    /// Starts watching this node's pods. With `contents`, it also reads `ConfigMap` objects to
    /// compare them with their volumes. If `api` is an error, the status shows that error.
    ///
    /// This must be called inside the Tokio runtime.
    pub fn start(api: Result<Api>, contents: Option<Contents>, losses: Arc<Losses>) -> Self {
        let (send_fact, facts) = mpsc::channel(MAX_QUEUED_FACTS);
        let (queries, receive_query) = mpsc::channel(MAX_QUEUED_QUERIES);
        let problem = api.as_ref().err().map(|error| format!("{error:#}"));
        let (send_health, health) = watch::channel(pods::status(problem));

        if let Ok(api) = api {
            if let Some(contents) = contents {
                tokio::spawn(edits::answer_queries(
                    api.clone(),
                    contents,
                    receive_query,
                    send_fact.clone(),
                    losses.clone(),
                ));
            }
            tokio::spawn(pods::follow(api, pods::WATCH_TIMEOUT, send_fact, send_health));
        }
        Self { facts, health, queries, losses }
    }

    pub(super) fn take_facts(&mut self) -> Vec<Fact> {
        std::iter::from_fn(|| self.facts.try_recv().ok()).collect()
    }

    /// Queues a query. Returns whether an answer will come.
    pub(super) fn find_edit(&self, query: EditQuery) -> bool {
        let sent = self.queries.try_send(query);
        if matches!(sent, Err(TrySendError::Full(_))) {
            self.losses.add(Loss::EditLookupFailed, 1);
        }
        sent.is_ok()
    }

    pub(super) fn status(&self) -> ProbeStatus {
        self.health.borrow().clone()
    }
}
