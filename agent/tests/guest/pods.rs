//! Tests that pods are named from kubelet's directories alone. `cargo xtask cluster` tests the same
//! with a real kubelet.

use crate::harness::*;

/// Creates the cgroups on the path `layout`. Returns them, innermost first, and the container's id.
///
/// In `layout`, `UID` stands for the pod's UID, `U_D` for that UID with underscores, and `ID` for
/// the container's id.
fn container(pod: &Pod, layout: &str) -> (Vec<Cgroup>, String) {
    let id = Pod::new_container_id();
    let path = layout
        .replace("U_D", &pod.uid.replace('-', "_"))
        .replace("UID", &pod.uid)
        .replace("ID", &id);
    let mut cgroups = vec![Cgroup::new("node")];
    for name in path.split('/') {
        cgroups.insert(0, cgroups[0].child(name));
    }
    (cgroups, id)
}

fn names(event: &Value) -> Value {
    pick(event, &["namespace", "pod", "container"])
}

fn kills(agent: &Agent, pod: &Pod) -> Option<f64> {
    agent
        .metrics()
        .get("oom_kills_total", &[("namespace", "shop"), ("pod", &pod.name), ("container", "app")])
}

#[test]
fn in_every_layout_a_container_that_has_come_and_gone_before_its_link_is_named() {
    let agent = Agent::shared();
    let outer = format!("docker-{}.scope/kubelet/kubepods/podUID/ID", "f".repeat(64));
    for layout in [
        "kubepods/burstable/podUID/ID",
        "kubepods.slice/kubepods-podU_D.slice/cri-containerd-ID.scope",
        "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podU_D.slice/crio-ID.scope/container",
        &outer,
    ] {
        let pod = Pod::new();
        let (cgroups, id) = container(&pod, layout);
        cgroups[1].set("memory.max", 32 * MIB);
        cgroups[0].die(&format!("read {} allocate 64", app_yaml("")));
        let path = cgroups[0].path.clone();
        drop(cgroups);
        pod.link("app", &id);

        for kind in ["config.load", "oom.kill"] {
            assert_eq!(
                names(&agent.wait_for_event(kind, &path)),
                json!(["shop", pod.name, "app"]),
                "{layout}"
            );
        }
        assert_eq!(kills(agent, &pod), Some(1.0));
        assert!(
            agent.explain(&pod.name).contains(&format!("in shop/{}/app, because the ", pod.name))
        );
    }
}

#[test]
fn of_two_pods_with_one_binary_the_killed_one_is_named_though_it_never_got_a_link() {
    let agent = Agent::shared();
    let lucky = Pod::new();
    let unlucky = Pod::new();
    let (living, id) = container(&lucky, "kubepods/podUID/ID");
    let (dying, _) = container(&unlucky, "kubepods/podUID/ID");
    let _survivor = living[0].start("allocate 8 wait");
    lucky.link("app", &id);
    unlucky.make_log("app");
    dying[0].set("memory.max", 32 * MIB);
    dying[0].die("allocate 64");

    assert_eq!(
        names(&agent.wait_for_event("oom.kill", &dying[0].path)),
        json!(["shop", unlucky.name, "app"])
    );
    assert_eq!([kills(agent, &lucky), kills(agent, &unlucky)], [Some(0.0), Some(1.0)]);
}

#[test]
fn an_agent_in_a_node_with_namespaces_of_its_own_names_its_pods_and_no_others() {
    let pod = Pod::new();
    let neighbour = Cgroup::new("neighbour").limited(32);
    let (cgroups, id) = container(
        &pod,
        "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podU_D.slice/cri-containerd-ID.scope",
    );
    pod.link("app", &id);
    let node = cgroups.last().unwrap();
    let own = node.child("agent");
    // As in a kind cluster, the node's cgroup is the root of the cgroup mount.
    let script = format!(
        "mount --bind {} /mnt; umount /sys/fs/cgroup; mount --move /mnt /sys/fs/cgroup; exec \"$0\" \"$@\"",
        node.file("")
    );
    let mut command = own.command("unshare");
    command
        .args([
            "--mount",
            "--pid",
            "--cgroup",
            "--kill-child",
            "--mount-proc",
            "sh",
            "-ec",
            &script,
        ])
        .arg(Agent::command().get_program());
    let agent = Agent::start_with(command, &[]);

    neighbour.die("allocate 64");
    cgroups[0].set("memory.max", 32 * MIB);
    cgroups[0].die("allocate 64");
    assert_eq!(
        names(&agent.wait_for_event("oom.kill", "/kubelet.slice")),
        json!(["shop", pod.name, "app"])
    );

    let metrics = agent.metrics();
    let has_one_kill =
        |line: &&str| line.starts_with("nodescope_oom_kills_total") && line.ends_with(" 1");
    assert_eq!(metrics.0.lines().filter(has_one_kill).count(), 1);
}
