//! The present version of a `ConfigMap`: its content, and when it was written.

use std::{collections::BTreeMap, time::SystemTime};

use k8s_openapi::{
    api::core::v1::{ConfigMap, KeyToPath},
    apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, ObjectMeta},
};
use model::resource::{FileDigest, content_version, file_digest};

pub struct Edit<'a> {
    pub name: &'a str,
    files: BTreeMap<&'a str, FileDigest>,
    /// The version of a volume that has every key.
    whole_version: String,
    /// When the data last changed, to the second. `None` if the object does not say.
    time: Option<SystemTime>,
    /// The data is as old as the object.
    is_first: bool,
    /// When the metadata last changed, if that was later.
    relabelled: Option<SystemTime>,
    /// The resource version of the last write, to the data or to the metadata.
    revision: Option<u64>,
}

impl<'a> Edit<'a> {
    pub fn of(config_map: &'a ConfigMap) -> Self {
        let ConfigMap { metadata, data, binary_data, .. } = config_map;
        let text = data.iter().flatten().map(|(key, value)| (key, value.as_bytes()));
        let binary = binary_data.iter().flatten().map(|(key, value)| (key, value.0.as_slice()));
        let files: BTreeMap<_, _> =
            text.chain(binary).map(|(key, value)| (key.as_str(), file_digest(value))).collect();

        let managers = || metadata.managed_fields.iter().flatten();
        let time_of =
            |own: &ManagedFieldsEntry| own.time.as_ref().map(|time| SystemTime::from(time.0));
        let time = managers().filter(|own| manages_data(own)).filter_map(time_of).max();
        Self {
            name: metadata.name.as_deref().unwrap_or_default(),
            whole_version: content_version(files.clone()),
            files,
            time,
            is_first: time == metadata.creation_timestamp.as_ref().map(|time| time.0.into()),
            relabelled: managers().filter_map(time_of).max().filter(|last| Some(*last) > time),
            revision: revision_of(metadata),
        }
    }

    /// The version that a volume has once kubelet has delivered this edit.
    pub fn version_of(&self, items: &[KeyToPath]) -> String {
        if items.is_empty() {
            return self.whole_version.clone();
        }
        let selected = items.iter().filter_map(|item| {
            Some((item.path.trim_start_matches("./"), *self.files.get(item.key.as_str())?))
        });
        content_version(selected)
    }

    /// Whether a container of this pod that started at this time is known to have started later.
    pub fn precedes(&self, pod: &ObjectMeta, started: SystemTime) -> bool {
        // Removing a key need not change the time. But a start changes the pod's status, so a pod
        // that was last written before the edit has started nothing since. The last write is no
        // edit, though, if it only changed a label.
        let is_pod_older = revision_of(pod).zip(self.revision).is_some_and(|(pod, own)| pod < own);
        let may_be_label = self.relabelled.is_some_and(|time| time >= started);
        (!is_pod_older || may_be_label)
            && self.time.is_some_and(|time| started > time || (self.is_first && started == time))
    }
}

fn manages_data(manager: &ManagedFieldsEntry) -> bool {
    let has =
        |field| manager.fields_v1.as_ref().is_some_and(|fields| fields.0.get(field).is_some());
    has("f:data") || has("f:binaryData")
}

fn revision_of(metadata: &ObjectMeta) -> Option<u64> {
    metadata.resource_version.as_ref()?.parse().ok()
}
