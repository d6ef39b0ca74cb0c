//! Finds the `ConfigMap` edit that caused a volume's swap. Each swap costs one API request.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use kube::core::Status;
use model::{EditQuery, Fact, Loss, Losses, change::Edit, config_map, config_map::ConfigMap};
use tokio::{sync::mpsc, time::timeout};

use crate::{
    net::kubernetes::{Api, ApiError},
    source::config::Contents,
    streak::Streak,
};

/// The engine waits a little longer than this for the answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

/// Answers every query, even if the request fails. Of several failures in a row, only the first is
/// logged.
pub async fn answer_queries(
    api: Api,
    contents: Contents,
    mut queries: mpsc::Receiver<EditQuery>,
    facts: mpsc::Sender<Fact>,
    losses: Arc<Losses>,
) {
    let mut failures = Streak::default();
    while let Some(query) = queries.recv().await {
        let found = match timeout(REQUEST_TIMEOUT, find_edit(&api, &contents, &query)).await {
            Ok(found) => found,
            Err(elapsed) => Err(elapsed.into()),
        };
        if found.is_err() {
            losses.add(Loss::EditLookupFailed, 1);
        }
        if let Some(error) = failures.new_error(&found) {
            tracing::warn!(
                "cannot read a ConfigMap: {error:#}; its update gets a trace of its own"
            );
        }

        let edit = found.unwrap_or(None);
        let _ = facts.send(Fact::Edited(query.place, query.time, edit)).await;
    }
}

/// The API gives only the latest version, which may be newer than the volume. So the edit is
/// returned only if the content of both is the same.
async fn find_edit(api: &Api, contents: &Contents, query: &EditQuery) -> Result<Option<Edit>> {
    let EditQuery { place, version, namespace, config_map: volume, .. } = query;
    let found = api.get(&format!("namespaces/{namespace}/configmaps"), &volume.name).await;
    let found: ConfigMap = match found {
        // kubelet empties the volume of an optional ConfigMap that has been deleted.
        Err(error) if ApiError::status(&error).is_some_and(Status::is_not_found) => {
            return Ok(None);
        }
        found => found?,
    };

    let items = volume.items.iter().map(|(path, key)| (path.as_str(), key.as_str()));
    let files = config_map::files(&found.values().collect(), items);
    let files = files.iter().map(|(path, content)| (path.as_str(), *content));
    if !contents.holds(*place, *version, files) {
        return Ok(None);
    }
    let time = found.edit_time();
    Ok(Some(Edit {
        uid: found.metadata.uid,
        resource_version: found.metadata.resource_version,
        time,
    }))
}
