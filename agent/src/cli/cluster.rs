//! The flags for Kubernetes. All use of its API server is optional.

use std::path::PathBuf;

use super::flags::Switch;
use crate::{
    daemon::pipeline::Pipeline,
    net::kubernetes::Api,
    source::{config::Contents, kubernetes::ApiWatch},
};

#[derive(clap::Args)]
pub struct Flags {
    /// This node's name in Kubernetes and in spans; by default the host's
    #[arg(long, value_name = "NAME", env = "NODESCOPE_NODE_NAME")]
    node_name: Option<String>,
    /// The directory with kubelet's pods/ and containers/, whose entries name the pods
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
    /// The directory with the service account's token and ca.crt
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

    /// Starts whatever use of the API server was asked for. Must be called within the runtime.
    pub fn start_api(&self, contents: &Contents, pipeline: &mut Pipeline) -> Option<ApiWatch> {
        if !self.kube_api {
            return None;
        }
        let api = self.api();
        if let Ok(api) = &api
            && self.kube_events
        {
            pipeline.post_pod_events(api.clone());
        }
        let contents = self.kube_config_maps.then(|| contents.clone());
        Some(ApiWatch::start(api, contents, pipeline.losses.clone()))
    }

    pub fn node_name(&self) -> Option<String> {
        self.node_name.clone().or_else(crate::daemon::host_name)
    }
}
