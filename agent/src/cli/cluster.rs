//! The agent's dealings with the Kubernetes API server, all of which are optional.

use std::{path::PathBuf, sync::Arc};

use model::{EditQuery, Fact, Loss, Losses, ProbeStatus};
use tokio::sync::{mpsc, mpsc::error::TrySendError, watch};

use super::{flags::Switch, pipeline::Pipeline};
use crate::{
    net::kubernetes::Api,
    source::{
        kubernetes::{edits, pods},
        volumes::Contents,
    },
};

#[derive(clap::Args)]
pub struct Flags {
    /// This node's name in Kubernetes and in spans; by default the host's
    #[arg(long, value_name = "NAME", env = "NODESCOPE_NODE_NAME")]
    node_name: Option<String>,
    /// The folder with kubelet's pods/ and containers/, whose entries name the pods
    #[arg(long, value_name = "DIR", env = "NODESCOPE_KUBELET_LOGS", default_value = "/var/log")]
    pub kubelet_logs: PathBuf,
    /// Ask the API server for this node's pods' owners, ConfigMaps and annotations
    #[arg(long, env = "NODESCOPE_KUBE_API", switch = false)]
    pub kube_api: bool,
    /// With --kube-api, post Events on pods
    #[arg(long, env = "NODESCOPE_KUBE_EVENTS", switch = true)]
    kube_events: bool,
    /// With --kube-api, read a ConfigMap when its volume changes, so that one edit is one trace
    #[arg(long, env = "NODESCOPE_KUBE_CONFIG_MAPS", switch = true)]
    kube_config_maps: bool,
    /// The folder with the service account's token and ca.crt
    #[arg(
        long,
        value_name = "DIR",
        env = "NODESCOPE_KUBE_CREDENTIALS",
        default_value = "/var/run/secrets/kubernetes.io/serviceaccount"
    )]
    kube_credentials: PathBuf,
}

impl Flags {
    pub fn api(&self) -> anyhow::Result<Api> {
        // kubelet names a node in lower case.
        Api::in_cluster(&self.kube_credentials, self.node_name().unwrap_or_default().to_lowercase())
    }

    pub fn node_name(&self) -> Option<String> {
        self.node_name.clone().or_else(super::watch::host_name)
    }
}

pub struct Cluster {
    facts: mpsc::Receiver<Fact>,
    health: watch::Receiver<ProbeStatus>,
    queries: mpsc::Sender<EditQuery>,
    losses: Arc<Losses>,
}

impl Cluster {
    /// `None` unless the API was asked for. Must be called within the runtime.
    pub fn join(flags: &Flags, contents: Contents, pipeline: &mut Pipeline) -> Option<Self> {
        if !flags.kube_api {
            return None;
        }
        let (tell, facts) = mpsc::channel(1024);
        let (queries, to_answer) = mpsc::channel(256);
        let (report, health) = watch::channel(pods::status(None));
        match flags.api() {
            Ok(api) => {
                if flags.kube_events {
                    pipeline.post_pod_events(api.clone());
                }
                if flags.kube_config_maps {
                    tokio::spawn(edits::answer(
                        api.clone(),
                        contents,
                        to_answer,
                        tell.clone(),
                        pipeline.losses.clone(),
                    ));
                }
                tokio::spawn(pods::follow(api, pods::WATCH_FOR, tell, report));
            }
            Err(error) => _ = report.send(pods::status(Some(format!("{error:#}")))),
        }
        Some(Self { facts, health, queries, losses: pipeline.losses.clone() })
    }

    pub fn facts(&mut self) -> impl Iterator<Item = Fact> {
        std::iter::from_fn(|| self.facts.try_recv().ok())
    }

    /// Returns whether an answer will come.
    pub fn find_edit(&self, query: EditQuery) -> bool {
        let sent = self.queries.try_send(query);
        if matches!(sent, Err(TrySendError::Full(_))) {
            self.losses.add(Loss::EditLookupFailed, 1);
        }
        sent.is_ok()
    }

    pub fn status(&self) -> ProbeStatus {
        self.health.borrow().clone()
    }
}
