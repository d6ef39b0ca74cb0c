//! Finding the ConfigMap edit behind a volume's swap. It takes one call for each swap.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use kube::core::Status;
use model::{EditQuery, Fact, Loss, Losses, change::Edit};
use serde::Deserialize;
use tokio::{sync::mpsc, time::timeout};

use super::objects::Metadata;
use crate::{
    net::kubernetes::{Api, Refusal},
    source::config::Contents,
};

/// The engine waits a little longer than this.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ConfigMap {
    metadata: Metadata,
    data: BTreeMap<String, String>,
    binary_data: BTreeMap<String, String>,
}

pub async fn answer(
    api: Api,
    contents: Contents,
    mut queries: mpsc::Receiver<EditQuery>,
    facts: mpsc::Sender<Fact>,
    losses: Arc<Losses>,
) {
    let mut is_failing = false;
    while let Some(query) = queries.recv().await {
        let found = timeout(REQUEST_TIMEOUT, find(&api, &contents, &query))
            .await
            .map_err(Into::into)
            .flatten();
        if let Err(error) = &found {
            losses.add(Loss::EditLookupFailed, 1);
            if !is_failing {
                tracing::warn!(
                    "cannot read a ConfigMap: {error:#}; its update gets a trace of its own"
                );
            }
        }
        is_failing = found.is_err();
        let _ = facts.send(Fact::Edited(query.place, query.time, found.ok().flatten())).await;
    }
}

/// The API gives only the latest version, which may be ahead of the volume.
async fn find(api: &Api, contents: &Contents, query: &EditQuery) -> Result<Option<Edit>> {
    let EditQuery { place, version, namespace, config_map: volume, .. } = query;
    let found = api.get(&format!("namespaces/{namespace}/configmaps"), &volume.name).await;
    let ConfigMap { metadata, data, binary_data } = match found {
        // kubelet empties the volume of an optional ConfigMap that has been deleted.
        Err(error) if Refusal::status(&error).is_some_and(Status::is_not_found) => return Ok(None),
        found => found?,
    };
    let binary = binary_data
        .into_iter()
        .map(|(key, value)| (key, BASE64_STANDARD.decode(value).unwrap_or_default()));
    let values: BTreeMap<_, _> =
        data.into_iter().map(|(key, value)| (key, value.into_bytes())).chain(binary).collect();

    let every_key = values.keys().filter(|_| volume.items.is_empty()).map(|key| (key, key));
    let files = volume
        .items
        .iter()
        .chain(every_key)
        .filter_map(|(path, key)| Some((path.as_str(), &values.get(key)?[..])));
    Ok(contents.holds(*place, *version, files).then(|| metadata.latest_edit()))
}
