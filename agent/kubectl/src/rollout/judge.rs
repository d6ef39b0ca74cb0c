//! Decides how far one pod has taken one edit, from its spec, its status and what its agent has seen.

use std::{
    collections::BTreeSet,
    path::Path,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use model::{
    WallTime, config_map,
    resource::{ConfigStatus, Finding, PodState, VolumeStatus},
};

use super::{
    containers::{self, Crash, STABLE_TIME},
    edit::{Delivery, Edit},
    times::Times,
    uses::{Mount, Use, Way},
};

/// Trouble that begins later than this after a pod has got a change is not put down to the change.
const BLAME_TIME: Duration = Duration::from_mins(15);
const MAY_BE_CACHED: &str = "may have an older copy, because kubelet does not read an immutable \
    object again; give it a name that ends in a hash of its content";
const MAY_PRECEDE_REMOVAL: &str = "may have started before a key was removed, for which \
    Kubernetes records no time; restart it while this command waits";

/// What a process must have done with a file.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Requirement {
    Read,
    Parsed,
}

/// A state, and the reason for it.
#[derive(Clone)]
pub struct Judgement {
    pub state: PodState,
    pub detail: String,
    pub log: Option<LogLine>,
}

/// Where in a container's log the reason stands.
#[derive(Clone)]
pub struct LogLine {
    pub container: String,
    pub place: LogPlace,
}

#[derive(Clone, Copy)]
pub enum LogPlace {
    At(WallTime),
    End,
    EndOfPreviousRun,
}

pub struct Case<'a> {
    pub pod: &'a Pod,
    /// `None` if no agent has reported on the pod.
    pub status: Option<&'a ConfigStatus>,
    pub requirement: Requirement,
    /// The pod was in a crash loop before the change, so its crashes say nothing of the change.
    pub was_failing: bool,
    pub now: SystemTime,
}

/// When a container started.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// It is not known to have started after the edit.
    Before(SystemTime),
    /// It may have started before a key was removed.
    Unclear(SystemTime),
    After,
    /// It is waiting, or has started after the edit and is not well yet.
    Underway,
}

impl Requirement {
    pub fn is_met_by(self, state: PodState) -> bool {
        state <= if self == Self::Read { PodState::Read } else { PodState::Parsed }
    }
}

impl Judgement {
    pub fn new(state: PodState, detail: &str) -> Self {
        Self { state, detail: detail.into(), log: None }
    }

    fn of_container(state: PodState, container: &str, text: &str) -> Self {
        Self::new(state, &format!("container {container} {text}"))
    }

    fn of_finding(Finding { container, state, detail, logged, .. }: &Finding) -> Self {
        let Some(container) = container.clone() else { return Self::new(*state, detail) };
        let detail = format!("container {container}: {detail}");
        let line = |time| LogLine { container, place: LogPlace::At(time) };
        Self { state: *state, detail, log: logged.map(line) }
    }
}

/// Of several reasons that are equally bad, the first is given.
pub fn worst(judgements: impl IntoIterator<Item = Judgement>) -> Option<Judgement> {
    judgements.into_iter().reduce(|worst, next| if next.state > worst.state { next } else { worst })
}

impl<'a> Case<'a> {
    /// `uses` are the pod's uses of the edited object.
    pub fn judge(&self, edit: &Edit<'a>, uses: &[&Use<'a>]) -> Option<Judgement> {
        let crashes = uses.iter().filter_map(|usage| self.crash_with(edit, usage));
        let judgements = uses.iter().map(|usage| self.judge_use(edit, usage, uses));
        worst(crashes.chain(judgements))
    }

    /// Judges a pod that was made for a change, so that all of its runs have had that change.
    pub fn judge_new_pod(&self) -> Judgement {
        let crashes = containers::containers(self.pod)
            .filter_map(|container| self.crash_of(container, self.created()?, |_| true));
        worst(crashes)
            .unwrap_or_else(|| Judgement::new(PodState::Restarted, "it has the present template"))
    }

    /// A pod that has taken a change must be ready too.
    pub fn unreadiness(&self) -> Option<Judgement> {
        let is_well = |container: &&ContainerStatus| {
            let is_recovering = containers::running_since(container)
                .is_some_and(|since| self.is_recovering(container, since));
            (container.ready && !is_recovering) || containers::completed(container).is_some()
        };
        let text =
            if self.was_failing { "was failing before the change already" } else { "is not ready" };
        match containers::containers(self.pod).find(|container| !is_well(container)) {
            Some(container) => {
                Some(Judgement::of_container(PodState::Pending, &container.name, text))
            }
            None if containers::containers(self.pod).next().is_none() => {
                Some(Judgement::new(PodState::Pending, "it has not started"))
            }
            None => None,
        }
    }

    /// Where the time went, for the slowest of the pod's reloads of this edit.
    pub fn times(&self, edit: &Edit<'a>, uses: &[&Use<'a>]) -> Option<Times> {
        let of_mounts = uses.iter().filter_map(|usage| {
            let Way::Mount(mount) = usage.way else { return None };
            let volume = self
                .volume(mount)
                .filter(|volume| edit.delivery_to(volume, mount) == Delivery::Done)?;
            // A volume can have changed since for another reason, such as a token.
            let (edited, written) = (edit.time()?, SystemTime::from(volume.written?));
            let is_for_edit = written + STABLE_TIME > edited && written < edited + BLAME_TIME;
            let delivery =
                is_for_edit.then(|| written.duration_since(edited).unwrap_or_default())?;
            Times::slowest(
                findings(edit, volume, mount).filter_map(|finding| Times::of(delivery, finding)),
            )
        });
        Times::slowest(of_mounts)
    }

    fn judge_use(&self, edit: &Edit<'a>, usage: &Use<'a>, all: &[&Use<'a>]) -> Judgement {
        let start = self.start_of(edit, usage.container);
        let say = |state, text: &str| Judgement::of_container(state, usage.container, text);
        if let Way::Mount(mount @ Mount { sub_path: None, .. }) = usage.way {
            return self.judge_mount(edit, usage.container, start, mount);
        }
        if let Start::Before(started) | Start::Unclear(started) = start
            && edit.changed_since(started).is_some_and(|changed| !takes_any(usage.way, &changed))
        {
            return say(PodState::Unused, "takes no key that has changed");
        }

        match (usage.way, start) {
            (Way::Mount(mount), _) => {
                let judgement = self.judge_mount(edit, usage.container, start, mount);
                let is_alike = |other: &&&Use| {
                    other.container == usage.container
                        && matches!(other.way, Way::Mount(other) if other.volume == mount.volume)
                };
                // A finding is for a whole container, so it cannot vouch for one of several mounts.
                let is_vouched_for =
                    judgement.state == PodState::Unused && all.iter().filter(is_alike).count() == 1;
                match start {
                    _ if is_vouched_for
                        || judgement.state == PodState::Rejected
                        || judgement.detail.ends_with(MAY_BE_CACHED) =>
                    {
                        judgement
                    }
                    Start::Before(_) => {
                        say(PodState::NeedsRestart, "mounted it with subPath before the edit")
                    }
                    Start::Unclear(_) => say(PodState::Unknown, MAY_PRECEDE_REMOVAL),
                    Start::After | Start::Underway => judgement,
                }
            }
            (_, Start::Underway) => say(PodState::Pending, "is not ready"),
            _ if edit.may_be_cached() => say(PodState::Unknown, MAY_BE_CACHED),
            (_, Start::Unclear(_)) => say(PodState::Unknown, MAY_PRECEDE_REMOVAL),
            (_, Start::After) => say(PodState::Restarted, "started after the edit"),
            (Way::Environment(key), Start::Before(_)) => {
                let field = if key.is_some() { "env" } else { "envFrom" };
                say(
                    PodState::NeedsRestart,
                    &format!("took its environment ({field}) before the edit"),
                )
            }
        }
    }

    fn judge_mount(
        &self,
        edit: &Edit<'a>,
        container: &str,
        start: Start,
        mount: Mount<'a>,
    ) -> Judgement {
        let say = |state, text: &str| Judgement::of_container(state, container, text);
        let Some(volume) = self.volume(mount) else {
            return match start {
                Start::Underway => say(PodState::Pending, "is not ready"),
                _ => Judgement::new(PodState::Unknown, "no agent has reported on this pod"),
            };
        };
        let undelivered = match edit.delivery_to(volume, mount) {
            Delivery::Done => None,
            Delivery::NotYet if edit.may_be_cached() => {
                return say(PodState::Unknown, MAY_BE_CACHED);
            }
            Delivery::NotYet => {
                Some((PodState::Pending, "its volume was last seen with another version"))
            }
            Delivery::Unread => {
                Some((PodState::Unknown, "its agent has not been able to read the volume"))
            }
            Delivery::Ambiguous => Some((
                PodState::Unknown,
                "its volume changed in the second of the edit, and may have got the one before",
            )),
        };
        if let Some((state, detail)) = undelivered {
            return Judgement::new(state, detail);
        }

        let has_own_finding =
            volume.findings.iter().any(|finding| finding.container.as_deref() == Some(container));
        let is_unwatched = self
            .status
            .is_some_and(|status| status.unwatched_containers.iter().any(|name| name == container));
        // A container can hold a file that another has rendered, so every finding counts.
        match (worst(findings(edit, volume, mount).map(Judgement::of_finding)), start) {
            (Some(worst), _) if !self.requirement.is_met_by(worst.state) => worst,
            (_, Start::Underway) => say(PodState::Pending, "is not ready"),
            (_, Start::After) => say(PodState::Restarted, "started after the edit"),
            _ if is_unwatched && !has_own_finding => say(
                PodState::Unknown,
                "is older than its node's agent, which has not seen it load anything",
            ),
            (Some(worst), _) if has_own_finding || mount.sub_path.is_none() => worst,
            (None, _) if has_own_finding => say(PodState::Unused, "reads no key that has changed"),
            _ => Judgement::new(
                PodState::Unknown,
                "no running process has been seen to load its files",
            ),
        }
    }

    /// Finds a crash of a run that had the edit.
    fn crash_with(&self, edit: &Edit<'a>, usage: &Use<'a>) -> Option<Judgement> {
        let (edited, created) = (edit.time()?, self.created()?);
        let is_new_pod = created >= edited;
        if !is_new_pod && edit.changed_keys().is_some_and(|changed| !takes_any(usage.way, &changed))
        {
            return None;
        }
        let (arrived, is_live) = match usage.way {
            _ if is_new_pod => (created, false),
            Way::Environment(_) => (edited + Duration::from_secs(1), false),
            Way::Mount(mount) => {
                let volume = self
                    .volume(mount)
                    .filter(|volume| edit.delivery_to(volume, mount) == Delivery::Done)?;
                (
                    SystemTime::from(volume.written?).clamp(edited, edited + BLAME_TIME),
                    mount.sub_path.is_none(),
                )
            }
        };
        // A short run from before may have loaded the previous version, and died of that.
        let had_edit = |crash: &Crash| {
            crash.started >= arrived
                || (is_live
                    && crash.started + STABLE_TIME <= arrived
                    && crash.ended + Duration::from_secs(1) > arrived)
        };
        // An init container or a sidecar can pass what it has read to any other container.
        containers::containers(self.pod).find_map(|container| {
            self.crash_of(container, arrived, had_edit).or_else(|| missing_key(container, edit))
        })
    }

    fn crash_of(
        &self,
        container: &ContainerStatus,
        arrived: SystemTime,
        had_change: impl Fn(&Crash) -> bool,
    ) -> Option<Judgement> {
        let crash = containers::latest_crash(container).filter(had_change)?;
        let began = match containers::readiness(self.pod) {
            Some((false, since)) => since.min(crash.ended),
            _ => crash.ended,
        };
        // An init container that has succeeded at another try is no trouble.
        let is_over = containers::completed(container).is_some();
        if self.was_failing
            || is_over
            || began + STABLE_TIME < arrived
            || began > arrived + BLAME_TIME
        {
            return None;
        }
        let how = if crash.is_out_of_memory {
            "run out of memory".into()
        } else {
            format!("crashed with exit code {}", crash.exit_code)
        };
        let judgement = Judgement::of_container(
            PodState::Rejected,
            &container.name,
            &format!("has {how} since the change"),
        );
        let has_ended = container.state.as_ref().is_some_and(|state| state.terminated.is_some());
        let place = if has_ended { LogPlace::End } else { LogPlace::EndOfPreviousRun };
        let line = LogLine { container: container.name.clone(), place };
        Some(Judgement { log: Some(line), ..judgement })
    }

    fn created(&self) -> Option<SystemTime> {
        containers::time(self.pod.metadata.creation_timestamp.as_ref())
    }

    fn volume(&self, mount: Mount) -> Option<&'a VolumeStatus> {
        self.status?.volumes.iter().find(|volume| volume.name == mount.volume)
    }

    fn start_of(&self, edit: &Edit, name: &str) -> Start {
        let Some(container) =
            containers::containers(self.pod).find(|container| container.name == name)
        else {
            return Start::Underway;
        };
        let completed = containers::completed(container)
            .and_then(|run| containers::time(run.started_at.as_ref()));
        let Some(started) = containers::running_since(container).or(completed) else {
            return Start::Underway;
        };

        if !edit.precedes(started) {
            return Start::Before(started);
        }
        if edit.may_have_removed_after(&self.pod.metadata, started) {
            return Start::Unclear(started);
        }
        let is_well = container.ready && !self.is_recovering(container, started);
        if is_well || completed.is_some() { Start::After } else { Start::Underway }
    }

    /// A container in a crash loop is ready for a moment after each start.
    fn is_recovering(&self, container: &ContainerStatus, started: SystemTime) -> bool {
        let previous = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
        previous.is_some_and(|previous| previous.exit_code != 0) && self.now < started + STABLE_TIME
    }
}

/// Leaves out what an agent has found about another object's files, or about a key that has not changed.
fn findings<'a>(
    edit: &Edit<'a>,
    volume: &'a VolumeStatus,
    mount: Mount<'a>,
) -> impl Iterator<Item = &'a Finding> + use<'a> {
    let is_by_file = volume.findings.iter().any(|finding| finding.file.is_some());
    let (files, changed) = if is_by_file {
        (edit.files(mount.items), edit.changed_keys())
    } else {
        Default::default()
    };
    volume.findings.iter().filter(move |finding| {
        let has_changed = |key: &&str| changed.as_ref().is_none_or(|keys| keys.contains(key));
        finding.file.as_ref().is_none_or(|file| files.get(file).is_some_and(has_changed))
    })
}

fn takes_any(way: Way, keys: &BTreeSet<&str>) -> bool {
    match way {
        Way::Environment(Some(key)) => keys.contains(key),
        Way::Environment(None) => !keys.is_empty(),
        Way::Mount(Mount { items, sub_path, .. }) => {
            let shown = config_map::clean(sub_path.unwrap_or_default());
            let is_shown = |path: &str| Path::new(&config_map::clean(path)).starts_with(&shown);
            keys.iter().any(|key| {
                (items.is_empty() && is_shown(key))
                    || items.iter().any(|item| item.key == *key && is_shown(&item.path))
            })
        }
    }
}

/// kubelet cannot start a container whose variable needs a key that the edit has removed.
fn missing_key(container: &ContainerStatus, edit: &Edit) -> Option<Judgement> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let message = waiting.message.as_ref()?.strip_prefix("couldn't find key ")?;
    let key = message.split(' ').next()?;
    let is_missing = message.ends_with(&format!("/{}", edit.target.name)) && !edit.has_key(key);
    is_missing.then(|| {
        Judgement::of_container(
            PodState::Rejected,
            &container.name,
            &format!("cannot start without the key {key}"),
        )
    })
}
