//! Runs the tutorial's own commands. It needs a cluster without the chart: `cargo xtask cluster tutorial::`.

use std::{os::unix::fs::symlink, process::Command};

use crate::{harness::*, user::outcome};

const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");
const INSTALL: &str = include_str!("../../../docs/install.md");

/// Runs the command that the incident's page offers. The program must then get past its start.
const USE_THE_PAGE: &str = r#"
grep -o '<h1>.*' incident.html
sed 's/<[^>]*>//g' incident.html | grep -o 'kubectl -n tutorial set resources .*' > patch.sh
kubectl -n tutorial scale deploy/report --replicas 0
kubectl -n tutorial set resources deploy/report --limits memory=20Mi --requests memory=20Mi
sh -e patch.sh
kubectl -n tutorial patch deploy/report -p '{"spec": {"replicas": 1, "minReadySeconds": 15}}'
kubectl -n tutorial rollout status deploy/report --timeout 5m
kubectl -n tutorial get deploy/report -o jsonpath='patched to {..limits.memory}{"\n"}'
"#;

fn commands(page: &str) -> String {
    page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

#[test]
fn the_tutorial_goes_from_the_install_to_a_gated_edit_and_uninstalling_leaves_nothing() {
    assert_eq!(program("KUBECONFIG"), program("TEST_CLUSTER").join("kubeconfig"));
    let (_, uninstalling) = INSTALL.split_once("### From Kubernetes").unwrap();
    let (uninstalling, _) = uninstalling.split_once("### From one machine").unwrap();
    let (steps, cleaning) = TUTORIAL.split_once("## 6. Clean up").unwrap();
    let script = commands(steps) + USE_THE_PAGE + &commands(cleaning) + &commands(uninstalling);

    let checkout = directory(&[]);
    symlink(format!("{CHART}/.."), format!("{checkout}/deploy")).unwrap();
    let mut bash = Command::new("timeout");
    bash.args(["20m", "bash", "-exc", &script]).current_dir(checkout);
    let (code, said) = outcome(bash.env("BUSYBOX_IMAGE", "localhost/apps:1").output().unwrap());

    assert_eq!(code, 0);
    for words in [
        "the kernel killed busybox",
        "What to do:",
        "<h1>",
        "configmap \"settings\" successfully rolled out",
        "was rejected in 1 of 1 pods",
        "The gate exited with 1.",
        "patched to 40Mi",
    ] {
        assert!(said.contains(words), "{words}");
    }
    let kinds = shell("kubectl api-resources --namespaced=false --verbs list -o name");
    let kinds: Vec<_> = kinds.lines().filter(|kind| *kind != "componentstatuses").collect();
    let left = kubectl(&format!("get {} -o name", kinds.join(",")));
    assert!(!left.contains("nodescope"), "{left}");
}
