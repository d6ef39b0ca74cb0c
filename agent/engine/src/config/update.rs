//! Turns a change on disk into a `config.update`, once enough is known to describe the change.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use model::{
    ConfigMapVolume, EditQuery, Event, Loss, Moment, Request, TraceId, WallTime, Workload,
    change::{Change, ChangeKind, Edit, Key, Volume, VolumePath},
    event::{Body, ConfigUpdate, UpdateSpan},
    observation::TIE_WINDOW,
};

use super::{
    steps::LoadWithSteps,
    versions::{File, Reader, VersionState},
};
use crate::{
    cgroups::{Cgroups, UpdateMark},
    context::Context,
    events::event_in,
};

/// An update waits at least this long, so that the loads from before the change are reported first.
const SETTLE_DELAY: Duration = TIE_WINDOW.saturating_add(Duration::from_millis(200));
/// How long an update, and the loads parked on it, wait for the volume's keys and for the API.
const DETAILS_TIMEOUT: Duration = Duration::from_secs(5);
/// One file may have this many events at once, and then one each interval.
const EVENT_BURST: u32 = 50;
const EVENT_INTERVAL: Duration = Duration::from_secs(5);
const MAX_KEYS_LISTED: usize = 32;
/// An edit's time may be this far off. The API gives whole seconds from another clock, and kubelet
/// takes a moment to write.
const EDIT_TIME_TOLERANCE: Duration = Duration::from_secs(5);

/// A change that has been observed and not yet reported.
pub struct PendingUpdate {
    pub change: Change,
    /// The loads of this version, which cannot be reported before their trace is known.
    pub parked: Vec<LoadWithSteps>,
    arrived: Moment,
    awaits: Awaits,
    /// The version that the change wrote.
    state: VersionState,
    has_keys: bool,
    edit: Option<Edit>,
}

#[derive(PartialEq)]
enum Awaits {
    Keys,
    Edit,
    Nothing,
}

/// An update to add to its namespace's count.
pub struct UpdateToCount {
    pub namespace: String,
    /// The trace id of the `ConfigMap` edit, which updates in other pods may share.
    pub edit: Option<TraceId>,
}

impl PendingUpdate {
    pub fn new(change: Change, now: Moment) -> Self {
        let awaits = if change.how == ChangeKind::Swapped { Awaits::Keys } else { Awaits::Nothing };
        let state = VersionState::new(change.version, change.time, Some(change.how));
        Self {
            change,
            parked: Vec::new(),
            arrived: now,
            awaits,
            state,
            has_keys: false,
            edit: None,
        }
    }

    pub fn is_due(&self, time: Moment) -> bool {
        let delay = if self.awaits == Awaits::Nothing { SETTLE_DELAY } else { DETAILS_TIMEOUT };
        time - self.arrived >= delay
    }

    /// Takes in a scan of the volume. Returns whether the scan found this update's version.
    pub fn volume_scanned(
        &mut self,
        volume: &Volume,
        cgroups: &Cgroups,
        context: &mut Context,
    ) -> bool {
        if self.awaits == Awaits::Keys && self.change.time <= volume.prompted {
            self.awaits = Awaits::Nothing;
            self.change.version = self.change.version.or(volume.version);
        }
        let Some(version) = volume.version else { return false };
        if self.change.version != Some(version) {
            return false;
        }

        self.state.set_keys(volume);
        if self.has_keys {
            return true;
        }
        self.has_keys = true;

        let VolumeOwners { pod, config_map } = VolumeOwners::of(&volume.path, cgroups);
        if let Some(Workload { names: Some(names), is_ignored: false, .. }) = pod
            && let Some(config_map) = config_map
        {
            let Change { place, time, .. } = self.change;
            let query = EditQuery { place, time, version, namespace: names.namespace, config_map };
            context.effects.requests.push(Request::FindEdit(query.into()));
            self.awaits = Awaits::Edit;
        }
        true
    }

    pub fn edited(&mut self, edit: Option<Edit>) {
        self.edit = edit;
        self.awaits = Awaits::Nothing;
    }

    /// Adds the new version to the file, and reports the change if it counts as an update.
    pub fn finish(
        &mut self,
        file: &mut File,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) -> Option<UpdateToCount> {
        let Change { version, how, pid: writer, .. } = self.change;
        let mut state = std::mem::take(&mut self.state);
        state.version = version;

        if how != ChangeKind::Swapped
            && let Some(version) = version
        {
            // A load can get the finished file before its writer closes it, and so add the version
            // early.
            file.states.pop_back_if(|latest| latest.version == Some(version));
            // The process that wrote the file knows its content, and does not need to reload it.
            for ((pid, _), reader) in &mut file.readers {
                if Some(*pid) == writer {
                    reader.identity.version = version;
                    reader.tried = version;
                }
            }
        }

        let update = if how == ChangeKind::Swapped {
            describe_swap(file, &state)
        } else {
            describe_write(file, &state)
        };
        let mut to_count = None;
        if let Some(update) = update {
            to_count = self.report(update, file, &mut state, cgroups, context);
        } else if how == ChangeKind::Swapped {
            // A swap that is not an update must not make any reader stale.
            state.how = None;
        }
        file.push(state);
        to_count
    }

    /// Emits the event, within the file's rate limit. Returns `None` if the pod has opted out.
    fn report(
        &self,
        mut update: ConfigUpdate,
        file: &mut File,
        state: &mut VersionState,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) -> Option<UpdateToCount> {
        let VolumeOwners { pod, config_map } = VolumeOwners::of(&update.path, cgroups);
        update.configmap = config_map.map(|config_map| config_map.name);
        update.edited = self.edit_time(file, context);

        let outdated_cgroups: Vec<_> =
            outdated_readers(file, state).map(|reader| reader.cgroup).collect();
        let pod_uid = pod.as_ref().and_then(|pod| pod.pod_uid.as_ref());
        let pod_cgroup = pod_uid.and_then(|uid| cgroups.cgroups_with_key(uid).first().copied());
        let any_reader_cgroup = file.readers.values().next().map(|reader| reader.cgroup);
        let cgroup = pod_cgroup.or(outdated_cgroups.first().copied()).or(any_reader_cgroup);

        let body = Body::ConfigUpdate(update.clone().into());
        let mut event = event_in(cgroup, state.since, body, cgroups, context);
        if pod_cgroup.is_none()
            && let Some(pod) = pod
        {
            event.assign_to(Some(pod.into()));
        }
        if event.workload.as_ref().is_some_and(|workload| workload.is_ignored) {
            return None;
        }

        let edit = self.edit.as_ref().map(trace_of);
        let namespace =
            event.names.as_ref().map(|names| names.namespace.clone()).unwrap_or_default();
        let to_count = UpdateToCount { namespace, edit };
        if !file.update_events.admit(EVENT_INTERVAL, EVENT_BURST, state.since) {
            context.lose(Loss::EngineRateLimited);
            return Some(to_count);
        }

        let trace_id = edit.unwrap_or_else(|| context.new_trace());
        let mark = UpdateMark {
            span: UpdateSpan { time: event.time, trace_id },
            path: update.path,
            volume: update.volume,
            configmap: update.configmap,
            edited: update.edited,
            first: state.since,
            last: state.since,
            count: 1,
        };
        for id in outdated_cgroups {
            cgroups.workload_of(Some(id)).mark(&mark);
        }
        state.update = Some(mark);
        context.effects.events.push(Event { trace_id: Some(trace_id), ..event });
        Some(to_count)
    }

    /// When the `ConfigMap` was edited. For an edit that only removes a key, the API shows the time
    /// of an earlier edit, so a time that belongs to the previous version is dropped.
    fn edit_time(&self, file: &File, context: &Context) -> Option<WallTime> {
        let time = self.edit.as_ref()?.time?;
        let Some(previous) = file.states.back() else { return Some(time) };

        let previous_edit_time = previous.update.as_ref().and_then(|update| update.edited);
        let previous_written = SystemTime::from(context.wall(previous.since));
        let is_too_old = SystemTime::from(time) + EDIT_TIME_TOLERANCE < previous_written;
        if previous_edit_time == Some(time) || is_too_old { None } else { Some(time) }
    }
}

/// A change to a plain file is an update only if it leaves some reader on an old version.
fn describe_write(file: &File, state: &VersionState) -> Option<ConfigUpdate> {
    let reader = outdated_readers(file, state).next()?;
    Some(ConfigUpdate { path: reader.path.clone(), ..ConfigUpdate::default() })
}

/// A swap of a volume is an update, unless it is one of kubelet's routine refreshes.
fn describe_swap(file: &File, state: &VersionState) -> Option<ConfigUpdate> {
    let old_keys = file.states.back().and_then(|previous| previous.keys.as_deref());
    let new_keys = state.keys.as_deref();
    let is_hashed = |keys: &[Key]| keys.iter().all(|key| key.edition.is_some());
    let content_unknown = !(old_keys.is_some_and(is_hashed) && new_keys.is_some_and(is_hashed));
    let mut keys = match new_keys {
        Some(new_keys) => changed_keys(old_keys.unwrap_or_default(), new_keys),
        None => Vec::new(),
    };

    let path = file.volume_path.clone().unwrap_or_default();
    let volume = VolumePath::parse(&path);
    if volume.is_some_and(|volume| is_routine_refresh(volume, &keys, content_unknown)) {
        return None;
    }

    keys.truncate(MAX_KEYS_LISTED);
    let volume = volume.map(|volume| volume.name.into());
    Some(ConfigUpdate { path, volume, keys, content_unknown, ..ConfigUpdate::default() })
}

/// The names of the keys that were added or may have changed, and then of those that were removed.
fn changed_keys(old: &[Key], new: &[Key]) -> Vec<String> {
    let editions_by_id = |keys: &[Key]| -> BTreeMap<u64, Option<u32>> {
        keys.iter().map(|key| (key.id, key.edition)).collect()
    };
    let old_editions = editions_by_id(old);
    let new_editions = editions_by_id(new);

    let changed = new
        .iter()
        .filter(|key| key.edition.is_none() || old_editions.get(&key.id) != Some(&key.edition));
    let removed = old.iter().filter(|key| !new_editions.contains_key(&key.id));
    changed.chain(removed).map(|key| key.name.clone()).collect()
}

/// Whether a swap only refreshes the downward API or rotates a token.
fn is_routine_refresh(volume: VolumePath, changed_keys: &[String], content_unknown: bool) -> bool {
    let is_token = |key: &String| key.ends_with("token");
    match volume.kind {
        "downward-api" => true,
        // If the content was not read, a volume with a token in it is assumed to be rotating the
        // token.
        "projected" if content_unknown => {
            changed_keys.iter().any(is_token)
                || volume.name.starts_with("kube-api-access")
                || volume.name.ends_with("token")
        }
        "projected" => changed_keys.iter().all(is_token),
        _ => false,
    }
}

/// Yields the readers that were alive when `state` was written, and whose version may differ from
/// it.
fn outdated_readers<'a>(
    file: &'a File,
    state: &'a VersionState,
) -> impl Iterator<Item = &'a Reader> {
    file.readers.values().filter(|reader| {
        let own = file.position(reader.identity.version).map(|index| &file.states[index]);
        reader.gone.is_none_or(|gone| gone > state.since)
            && Some(reader.identity.version) != state.version
            && own.is_none_or(|own| !own.agrees_with(state, reader.identity.key))
    })
}

/// The pod that has a volume, and the `ConfigMap` behind the volume.
#[derive(Default)]
struct VolumeOwners {
    pod: Option<Workload>,
    config_map: Option<ConfigMapVolume>,
}

impl VolumeOwners {
    fn of(path: &str, cgroups: &Cgroups) -> Self {
        let Some(volume) = VolumePath::parse(path) else { return Self::default() };
        let Some(pod) = volume.pod_uid.and_then(|uid| cgroups.names.pod(uid)) else {
            return Self::default();
        };
        let details = cgroups.names.details(&pod);
        let config_map = details.and_then(|details| details.config_maps.get(volume.name).cloned());
        Self { pod: Some(pod), config_map }
    }
}

/// Hashes an edit with FNV-1a. Every node, on every release, must get the same trace id for an
/// edit.
fn trace_of(edit: &Edit) -> TraceId {
    const OFFSET_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = 0x0100_0000_0000_0000_0000_013b;

    let mut hash = OFFSET_BASIS;
    for byte in edit.resource_version.bytes().chain([b'/']).chain(edit.uid.bytes()) {
        hash = (hash ^ u128::from(byte)).wrapping_mul(PRIME);
    }
    TraceId(hash)
}
