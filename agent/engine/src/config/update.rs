//! From a change on the node to a `config.update`, once enough is known to describe it.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use model::{
    ConfigMapVolume, EditQuery, Event, Loss, Moment, Request, TraceId, WallTime, Workload,
    change::{Change, Edit, How, Volume, VolumePath},
    event::{Body, ConfigUpdate, UpdateSpan},
    observation::{Load, Step, TIE_WINDOW},
};

use super::versions::{File, State};
use crate::{
    cgroups::{Cgroups, UpdateMark},
    context::Context,
    events::event_in,
};

/// Long enough for the loads from before the change to have been reported.
const SETTLE_DELAY: Duration = TIE_WINDOW.saturating_add(Duration::from_millis(200));
/// How long an update, and the reloads under it, wait for the volume's keys and for the API.
const DETAILS_TIMEOUT: Duration = Duration::from_secs(5);
/// One file may have this many events at once, and then one each interval.
const EVENT_BURST: u32 = 50;
const EVENT_INTERVAL: Duration = Duration::from_secs(5);
const MAX_KEYS_LISTED: usize = 32;
/// The API's times are in whole seconds and from another clock, and kubelet takes a moment to write.
const EDIT_TIME_TOLERANCE: Duration = Duration::from_secs(5);

pub struct Pending {
    pub change: Change,
    /// The loads of this version, which cannot be reported before their trace is known.
    pub parked: Vec<(Load, Vec<Step>)>,
    arrived: Moment,
    awaits: Awaits,
    /// The version that it brings.
    state: State,
    has_keys: bool,
    edit: Option<Edit>,
}

#[derive(PartialEq)]
enum Awaits {
    Keys,
    Edit,
    Nothing,
}

/// An update to count: its namespace, and the edit that other pods may share.
pub struct Counted {
    pub namespace: String,
    pub edit: Option<TraceId>,
}

impl Pending {
    pub fn new(change: Change, now: Moment) -> Self {
        let awaits = if change.how == How::Swapped { Awaits::Keys } else { Awaits::Nothing };
        let state = State::new(change.version, change.time, Some(change.how));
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
        time - self.arrived >= if self.awaits == Awaits::Nothing { SETTLE_DELAY } else { DETAILS_TIMEOUT }
    }

    /// Returns whether the volume's keys were this version's.
    pub fn looked_into(
        &mut self,
        volume: &Volume,
        cgroups: &Cgroups,
        context: &mut Context,
    ) -> bool {
        if self.awaits == Awaits::Keys && self.change.time <= volume.prompted {
            self.awaits = Awaits::Nothing;
            self.change.version = self.change.version.or(volume.version);
        }
        let Some(version) = volume.version.filter(|version| Some(*version) == self.change.version)
        else {
            return false;
        };
        self.state.looked_into(volume);
        if !std::mem::replace(&mut self.has_keys, true)
            && let (Some(Workload { names: Some(names), is_ignored: false, .. }), Some(config_map)) =
                owners(&volume.path, cgroups)
        {
            let Change { place, time, .. } = self.change;
            let query = EditQuery { place, time, version, namespace: names.namespace, config_map };
            context.effects.requests.push(Request::FindEdit(query.into()));
            self.awaits = Awaits::Edit;
        }
        true
    }

    pub fn edited(&mut self, edit: Option<Edit>) {
        (self.edit, self.awaits) = (edit, Awaits::Nothing);
    }

    /// Adds the version to the file's, and announces it if it is an update.
    pub fn conclude(
        &mut self,
        file: &mut File,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) -> Option<Counted> {
        let Change { version, how, pid, .. } = self.change;
        let mut state = std::mem::take(&mut self.state);
        state.version = version;
        if let Some(version) = version.filter(|_| how != How::Swapped) {
            // A load can get the finished file before its writer closes it.
            file.states.pop_back_if(|latest| latest.version == Some(version));
            // Whoever wrote a file knows what is in it.
            for (_, reader) in file.readers.iter_mut().filter(|((own, _), _)| Some(*own) == pid) {
                (reader.identity.version, reader.tried) = (version, version);
            }
        }
        let update = self.describe(file, &state);
        if update.is_none() && how == How::Swapped {
            state.how = None;
        }
        let counted =
            update.and_then(|update| self.announce(update, file, &mut state, cgroups, context));
        file.push(state);
        counted
    }

    /// `None` for a change that is no update.
    fn describe(&self, file: &File, state: &State) -> Option<ConfigUpdate> {
        if self.change.how != How::Swapped {
            let reader = readers_left_behind(file, state).next()?;
            return Some(ConfigUpdate { path: reader.path.clone(), ..ConfigUpdate::default() });
        }
        let before = file.states.back().and_then(|before| before.keys.as_deref());
        let (old, new) = (before.unwrap_or_default(), state.keys.as_deref().unwrap_or_default());
        let is_hashed = old.iter().chain(new).all(|key| key.edition.is_some());
        let content_unknown = !(before.is_some() && state.keys.is_some() && is_hashed);
        let [old_editions, new_editions] = [old, new]
            .map(|keys| BTreeMap::from_iter(keys.iter().map(|key| (key.id, key.edition))));
        let changed = new
            .iter()
            .filter(|key| key.edition.is_none() || old_editions.get(&key.id) != Some(&key.edition));
        let removed =
            old.iter().filter(|key| state.keys.is_some() && !new_editions.contains_key(&key.id));
        let mut keys: Vec<_> = changed.chain(removed).map(|key| key.name.clone()).collect();

        let path = file.volume_path.clone().unwrap_or_default();
        let volume = VolumePath::parse(&path);
        if let Some(VolumePath { kind, name, .. }) = volume {
            let is_token = |key: &String| key.ends_with("token");
            // Unread, a volume with a token in it is taken to be rotating that.
            let is_rotation = if content_unknown {
                keys.iter().any(is_token)
                    || name.starts_with("kube-api-access")
                    || name.ends_with("token")
            } else {
                keys.iter().all(is_token)
            };
            if kind == "downward-api" || (kind == "projected" && is_rotation) {
                return None;
            }
        }
        keys.truncate(MAX_KEYS_LISTED);
        let volume = volume.map(|volume| volume.name.into());
        Some(ConfigUpdate { path, volume, keys, content_unknown, ..ConfigUpdate::default() })
    }

    fn announce(
        &self,
        mut update: ConfigUpdate,
        file: &mut File,
        state: &mut State,
        cgroups: &mut Cgroups,
        context: &mut Context,
    ) -> Option<Counted> {
        let (pod, config_map) = owners(&update.path, cgroups);
        update.configmap = config_map.map(|config_map| config_map.name);
        // The API keeps no time for an edit that only removes a key, and then shows an earlier one.
        let is_later = |time: &WallTime| {
            file.states.back().is_none_or(|before| {
                let edited_before = before.update.as_ref().and_then(|update| update.edited);
                let is_too_old =
                    SystemTime::from(*time) + EDIT_TIME_TOLERANCE < context.wall(before.since).into();
                Some(*time) != edited_before && !is_too_old
            })
        };
        update.edited = self.edit.as_ref().and_then(|edit| edit.time).filter(is_later);

        let readers: Vec<_> =
            readers_left_behind(file, state).map(|reader| reader.cgroup).collect();
        let of_pod = pod
            .as_ref()
            .and_then(|pod| cgroups.cgroups_with_key(pod.pod_uid.as_ref()?).first().copied());
        let any_reader = file.readers.values().map(|reader| reader.cgroup).next();
        let cgroup = of_pod.or(readers.first().copied()).or(any_reader);
        let mut event = event_in(
            cgroup,
            state.since,
            Body::ConfigUpdate(update.clone().into()),
            cgroups,
            context,
        );
        if let Some(pod) = pod.filter(|_| of_pod.is_none()) {
            event.assign_to(Some(pod.into()));
        }
        if event.workload.as_ref().is_some_and(|workload| workload.is_ignored) {
            return None;
        }

        let edit = self.edit.as_ref().map(trace_of);
        let namespace =
            event.names.as_ref().map(|names| names.namespace.clone()).unwrap_or_default();
        if file.update_events.admit(EVENT_INTERVAL, EVENT_BURST, state.since) {
            let span = UpdateSpan {
                time: event.time,
                trace_id: edit.unwrap_or_else(|| context.new_trace()),
            };
            let ConfigUpdate { path, volume, configmap, edited, .. } = update;
            let mark = UpdateMark {
                span,
                path,
                volume,
                configmap,
                edited,
                first: state.since,
                last: state.since,
                count: 1,
            };
            readers.into_iter().for_each(|id| cgroups.workload_of(Some(id)).mark(&mark));
            state.update = Some(mark);
            context.effects.events.push(Event { trace_id: Some(span.trace_id), ..event });
        } else {
            context.effects.losses.push(Loss::EngineRateLimited);
        }
        Some(Counted { namespace, edit })
    }
}

/// Those that were alive when `state` came, on a version that may differ from it.
fn readers_left_behind<'a>(
    file: &'a File,
    state: &'a State,
) -> impl Iterator<Item = &'a super::versions::Reader> {
    file.readers.values().filter(|reader| {
        let own = file.position(reader.identity.version).map(|index| &file.states[index]);
        reader.gone.is_none_or(|gone| gone > state.since)
            && Some(reader.identity.version) != state.version
            && own.is_none_or(|own| !own.agrees_with(state, reader.identity.key))
    })
}

/// The pod that has the volume at this path, and the `ConfigMap` behind it.
fn owners(path: &str, cgroups: &Cgroups) -> (Option<Workload>, Option<ConfigMapVolume>) {
    let volume = VolumePath::parse(path);
    let pod = volume.and_then(|volume| cgroups.names.pod(volume.pod_uid?));
    let details = pod.as_ref().and_then(|pod| cgroups.names.details(pod));
    let config_map =
        details.zip(volume).and_then(|(pod, volume)| pod.config_maps.get(volume.name).cloned());
    (pod, config_map)
}

/// FNV-1a. Every node, on every release, must get the same id for an edit.
fn trace_of(edit: &Edit) -> TraceId {
    let bytes = edit.resource_version.bytes().chain([b'/']).chain(edit.uid.bytes());
    TraceId(bytes.fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, |hash, byte| {
        (hash ^ u128::from(byte)).wrapping_mul(0x0100_0000_0000_0000_0000_013b)
    }))
}
