//! Prepares the API server and the collector that answer the agent in [`super::moving`]. They run
//! outside the guest, in a network namespace of their own.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Result;
use serde_json::json;
use xshell::{Shell, cmd};

use super::scale::pod_name;
use crate::{cluster::control_plane, tools};

const PODS: usize = 250;
pub const NODE: &str = "node";

/// The shell lines that connect a guest.
pub const CONNECT: &str = "modprobe virtio_net
    /run/busybox ip link set eth0 up
    /run/busybox ip address add 10.0.2.15/24 dev eth0
    /run/busybox ip route add default via 10.0.2.2
";

/// Starts Jaeger and creates the pods. Leaves their uids and the server's credentials in `share`.
pub fn start(sh: &Shell, share: &Path) -> Result<()> {
    let mut jaeger = Command::new(tools::jaeger(sh)?);
    jaeger.env("COLLECTOR_OTLP_ENABLED", "true").stderr(Stdio::null()).spawn()?;

    let cluster = PathBuf::from(sh.var("TEST_CLUSTER")?);
    for name in ["ca.crt", "token"] {
        sh.copy_file(cluster.join(name), share)?;
    }
    let chart = "deploy/chart --kube-version 1.34.0 --show-only templates/resources.yaml";
    let definitions = cmd!(sh, "helm template").args(chart.split(' ')).read()?;
    cmd!(sh, "kubectl create -f -").stdin(definitions).run()?;
    cmd!(sh, "kubectl create namespace production").run()?;
    let account = cmd!(sh, "kubectl -n production get serviceaccount default");
    control_plane::until(&account.quiet().ignore_stdout().ignore_stderr())?;

    let pod = |number| {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": "production", "name": pod_name(number)},
            "spec": {
                "nodeName": NODE,
                "tolerations": [{"operator": "Exists"}],
                "containers": [{"name": "app", "image": "app"}],
            },
        })
    };
    let mut items = vec![json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}})];
    items.extend((0..PODS).map(pod));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
    cmd!(sh, "kubectl create -f -").stdin(list.to_string()).ignore_stdout().run()?;
    let uids =
        cmd!(sh, "kubectl -n production get pods -o").arg("jsonpath={.items[*].metadata.uid}");
    Ok(sh.write_file(share.join("uids"), uids.read()?)?)
}
