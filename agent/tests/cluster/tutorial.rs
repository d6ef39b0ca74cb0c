//! Runs the tutorial's own commands. It needs a cluster without the chart: `cargo xtask cluster tutorial::`.

use std::{os::unix::fs::symlink, process::Command};

use crate::{harness::*, user::outcome};

#[test]
fn the_tutorial_goes_from_the_install_to_a_gated_edit() {
    assert_eq!(program("KUBECONFIG"), program("TEST_CLUSTER").join("kubeconfig"));
    let page = include_str!("../../../docs/tutorial.md");
    let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let script = blocks
        .collect::<String>()
        .replace("rm incident.html", "grep -o '<h1>.*' incident.html; rm incident.html");

    let checkout = directory(&[]);
    symlink(format!("{CHART}/.."), format!("{checkout}/deploy")).unwrap();
    let mut shell = Command::new("timeout");
    shell.args(["20m", "bash", "-exc", &script]).current_dir(checkout);
    let (code, said) = outcome(shell.env("BUSYBOX_IMAGE", "localhost/apps:1").output().unwrap());

    assert_eq!(code, 0);
    for words in [
        "the kernel killed busybox",
        "What to do:",
        "<h1>",
        "configmap \"settings\" successfully rolled out",
        "was rejected in 1 of 1 pods",
        "The gate exited with 1.",
    ] {
        assert!(said.contains(words), "{words}");
    }
}
