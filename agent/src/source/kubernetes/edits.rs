//! Finds the `ConfigMap` edit that caused a volume's swap. Each swap costs one API request.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::core::Status;
use model::{EditQuery, Fact, Loss, Losses, change::Edit};
use serde::Deserialize;
use tokio::{sync::mpsc, time::timeout};

use super::objects::Metadata;
use crate::{
    net::kubernetes::{Api, ApiError},
    source::config::Contents,
};

/// The engine waits a little longer than this for the answer.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigMap {
    metadata: Metadata,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

/// Answers every query, even if the request fails. Of several failures in a row, only the first is
/// logged.
pub async fn answer_queries(
    api: Api,
    contents: Contents,
    mut queries: mpsc::Receiver<EditQuery>,
    facts: mpsc::Sender<Fact>,
    losses: Arc<Losses>,
) {
    let mut is_failing = false;
    while let Some(query) = queries.recv().await {
        let found = match timeout(REQUEST_TIMEOUT, find_edit(&api, &contents, &query)).await {
            Ok(found) => found,
            Err(elapsed) => Err(elapsed.into()),
        };
        if let Err(error) = &found {
            losses.add(Loss::EditLookupFailed, 1);
            if !is_failing {
                tracing::warn!(
                    "cannot read a ConfigMap: {error:#}; its update gets a trace of its own"
                );
            }
        }
        is_failing = found.is_err();

        let edit = found.unwrap_or(None);
        let _ = facts.send(Fact::Edited(query.place, query.time, edit)).await;
    }
}

/// The API gives only the latest version, which may be newer than the volume. So the edit is
/// returned only if the content of both is the same.
async fn find_edit(api: &Api, contents: &Contents, query: &EditQuery) -> Result<Option<Edit>> {
    let EditQuery { place, version, namespace, config_map: volume, .. } = query;
    let found = api.get(&format!("namespaces/{namespace}/configmaps"), &volume.name).await;
    let ConfigMap { metadata, data, binary_data } = match found {
        // kubelet empties the volume of an optional ConfigMap that has been deleted.
        Err(error) if ApiError::status(&error).is_some_and(Status::is_not_found) => {
            return Ok(None);
        }
        found => found?,
    };

    let mut values = BTreeMap::new();
    for (key, value) in data {
        values.insert(key, value.into_bytes());
    }
    for (key, value) in binary_data {
        values.insert(key, BASE64_STANDARD.decode(value).unwrap_or_default());
    }

    // A volume without items has a file for every key.
    let mut files = Vec::new();
    if volume.items.is_empty() {
        for (key, value) in &values {
            files.push((key.as_str(), value.as_slice()));
        }
    } else {
        for (path, key) in &volume.items {
            if let Some(value) = values.get(key) {
                files.push((path.as_str(), value.as_slice()));
            }
        }
    }

    if contents.holds(*place, *version, files.into_iter()) {
        Ok(Some(metadata.latest_edit()))
    } else {
        Ok(None)
    }
}
