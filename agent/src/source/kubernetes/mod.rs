//! The source of pods' names and details, from kubelet's log directories and the API server.
//!
//! [`logs`] gives the names, and works without the API server. If the server is used, [`pods`] adds
//! owners and annotations, and [`edits`] finds the `ConfigMap` edit behind a volume's update.

mod api;
mod edits;
mod logs;
mod objects;
mod pods;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use model::{EditQuery, Fact, Holder, Observation, ProbeStatus};

use self::logs::NamesJob;
pub use self::{api::ApiWatch, logs::LogDirectories};
use super::{Node, Source, Turn};
use crate::worker::{Work, Worker};

pub struct Options {
    /// The directory that holds kubelet's `pods/` and `containers/`.
    pub kubelet_logs: PathBuf,
    /// The caller starts this watch, so that the API server can answer while the probes load.
    pub api: Option<ApiWatch>,
}

impl Default for Options {
    fn default() -> Self {
        Self { kubelet_logs: "/var/log".into(), api: None }
    }
}

pub struct Kubernetes {
    names: Worker<LogDirectories>,
    api: Option<ApiWatch>,
    /// The answers to the queries that cannot be sent to the API server.
    empty_answers: Vec<Fact>,
    /// Whether a [`NamesJob::CatchUp`] has been submitted in this turn.
    is_catch_up_submitted: bool,
}

impl Source for Kubernetes {
    type Options = Options;

    fn start(Options { kubelet_logs, api }: Options, node: &mut Node) -> Self {
        let names = node.workers.start(LogDirectories::new(&kubelet_logs));
        names.submit(Holder::NODE, NamesJob::CatchUp);
        // Naming thousands of cgroups is far cheaper if the engine gets the names first.
        names.wait_until_idle(LogDirectories::SPEC.timeout);
        Self { names, api, empty_answers: Vec::new(), is_catch_up_submitted: false }
    }

    fn poll(&mut self, turn: Turn, _: &mut Node) -> Vec<Observation> {
        self.is_catch_up_submitted = false;

        let mut facts = self.api.as_mut().map(ApiWatch::take_facts).unwrap_or_default();
        facts.append(&mut self.empty_answers);
        facts.extend(self.names.answers().into_iter().flatten());
        turn.stamp(facts)
    }

    fn notice(&mut self, Observation(_, fact): &Observation, _: &Node) {
        if matches!(fact, Fact::CgroupFound(_) | Fact::CgroupRemoved(_))
            && !self.is_catch_up_submitted
        {
            self.is_catch_up_submitted = true;
            self.names.submit(Holder::NODE, NamesJob::CatchUp);
        }
    }

    fn health(&self) -> Option<ProbeStatus> {
        self.api.as_ref().map(ApiWatch::status)
    }
}

impl Kubernetes {
    /// Tries to infer the name of a container that has no usable log link.
    pub fn name_container(&self, id: String, pod_uid: String) {
        self.names.submit(Holder::of_pod(&pod_uid), NamesJob::Infer { id, pod_uid });
    }

    /// Every query gets an answer, because the engine delays the update until it has one.
    pub fn find_edit(&mut self, query: EditQuery) {
        let no_edit = Fact::Edited(query.place, query.time, None);
        let is_sent = self.api.as_ref().is_some_and(|api| api.find_edit(query));
        if !is_sent {
            self.empty_answers.push(no_edit);
        }
    }
}
