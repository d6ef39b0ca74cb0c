//! Measures cAdvisor's cost on the cgroups of [`super::scale`]. This runs in the guest.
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

const KUBELET_PORT: u16 = 10255;
const PATH: &str = "/metrics/cadvisor";

pub fn measure(containers: usize) -> Result<()> {
    scale::create_cgroup(scale::ROOT, true)?;
    let [_containerd, kubelet] = start_kubelet()?;
    let idle = cost(&kubelet, r#"id="/pods""#)?;
    let _processes = (0..containers).map(scale::pod).collect::<Result<Vec<_>>>()?;
    let full = cost(&kubelet, &format!("{:064x}", containers - 1))?;
    println!(
        "kubelet with cAdvisor: {:.1} million instructions a second, {} series, {:.1} MiB resident; with no containers {:.1} and {:.1}",
        full.cpu, full.series, full.resident, idle.cpu, idle.resident,
    );
    Ok(())
}

/// Waits until a scrape contains `last`, the id of the newest cgroup, and then measures kubelet.
fn cost(kubelet: &Subject, last: &str) -> Result<Cost> {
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
