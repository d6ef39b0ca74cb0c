//! Measures cAdvisor's cost on the cgroups of [`super::moving`]. This runs in the guest.
//!
//! cAdvisor runs inside kubelet, so kubelet's cost with no containers is measured too.

use std::{
    fs::{self, File},
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use anyhow::Result;

use super::{
    scale::{self, Cost},
    subject::{Subject, get, until},
};

pub const KUBELET_PORT: u16 = 10255;
const PATH: &str = "/metrics/cadvisor";

/// Starts kubelet, waits until a scrape contains `last`, the id of the newest cgroup, and then
/// measures it.
pub fn cost(last: &str) -> Result<Cost> {
    let [_containerd, kubelet] = &start_kubelet()?;
    until("cAdvisor", || {
        sleep(Duration::from_secs(10));
        get(KUBELET_PORT, PATH).is_ok_and(|body| body.contains(last))
    })?;
    scale::cost(kubelet, KUBELET_PORT, PATH, 4)
}

/// Starts containerd and a kubelet with no pods. `--runtime-cgroups` makes cAdvisor watch the
/// benchmark's cgroups.
fn start_kubelet() -> Result<[Subject; 2]> {
    let containerd = Subject::start(
        Command::new("containerd").args(["--root", "/scratch/containerd"]).stderr(Stdio::null()),
    )?;
    let flags = "--runtime-cgroups=/pods --root-dir=/scratch/kubelet --pod-manifest-path= --make-iptables-util-chains=false \
                 --container-runtime-endpoint=unix:///run/containerd/containerd.sock --config=/scratch/kubelet.json";
    let settings = serde_json::json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"webhook": {"enabled": false}},
        "authorization": {"mode": "AlwaysAllow"},
        "readOnlyPort": KUBELET_PORT,
        "podLogsDir": "/scratch/kubelet-logs",
    });
    fs::write("/scratch/kubelet.json", settings.to_string())?;
    until("containerd", || {
        std::os::unix::net::UnixStream::connect("/run/containerd/containerd.sock").is_ok()
    })?;
    let log = File::create("/share/kubelet.log")?;
    let kubelet = Subject::start(Command::new("kubelet").args(flags.split(' ')).stderr(log))?;
    Ok([containerd, kubelet])
}
