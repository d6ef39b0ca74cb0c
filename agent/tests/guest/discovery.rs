//! Finding binaries to probe. These run with each kind of hook.

use crate::harness::*;

const PARSER: &str = "gopkg.in/yaml.v3";

#[test]
fn a_restart_is_covered_from_its_first_instruction() {
    let (agent, cgroup) = (Agent::shared(), Cgroup::new("restart"));
    let (program, path) = (workload("new"), folder(&[("app.yaml", BAD)]) + "/app.yaml");
    drop(Parser::start(agent, &cgroup, &program));
    Running::start(cgroup.command("sh").args(["-c", &format!("echo {path} | {program}")])).ended();
    assert_eq!(agent.only_event("config.load", &cgroup.path)["error"], "parse_failed");
}

#[test]
fn a_library_loaded_later_in_another_mount_namespace_is_probed() {
    let (agent, cgroup) = (Agent::shared(), Cgroup::new("dlopen"));
    let (private, script) = (folder(&[]), workload("yaml_reader.py"));
    let script = format!(
        "mount -t tmpfs tmpfs {private}; cp /usr/lib/*/libyaml-0.so.2 {private}; LD_LIBRARY_PATH={private} exec python3 {script}"
    );
    let mut command = cgroup.command("unshare");
    let mut python =
        Parser::probed_in(agent, &cgroup, command.args(["-m", "sh", "-ec", &script]), &private);
    python.assert_tells_apart("", "libyaml", GOOD, BAD);
}

#[test]
fn containers_of_one_image_share_one_set_of_probes() {
    let (agent, cgroup) = (Agent::shared(), Cgroup::new("replicas"));
    let (image, root) = (workload("new").replace("/new", ""), folder(&[]));
    let replicas = [(); 2].map(|()| {
        let own = folder(&[("upper/.keep", ""), ("work/.keep", "")]);
        let script =
            format!("mount -t overlay -o lowerdir={image},upperdir={own}/upper,workdir={own}/work overlay {root}; exec {root}/new");
        let mut replica = Parser::probed_in(
            agent,
            &cgroup,
            cgroup.command("unshare").args(["-m", "sh", "-ec", &script]),
            &root,
        );
        replica.assert_tells_apart("", PARSER, GOOD, BAD);
        replica
    });
    assert_eq!((replicas.len(), agent.log().matches(&format!("{root}/")).count()), (2, 1));
}

#[test]
fn a_binary_overwritten_in_place_loses_its_old_probes() {
    let (agent, cgroup) = (Agent::shared(), Cgroup::new("overwritten"));
    let path = workload("new");
    drop(Parser::start(agent, &cgroup, &path));
    shell(&format!("cat {}/old > {path}", program("WORKLOADS").display()));
    let mut successor = Parser::start(agent, &cgroup, &path);
    wait_for("new probes", || (agent.log().matches(&path).count() == 2).then_some(()));
    successor.assert_tells_apart("", PARSER, GOOD, BAD);
}

#[test]
fn a_first_run_that_outruns_the_probes_is_counted() {
    let (agent, cgroup) = (Agent::shared(), Cgroup::new("first"));
    let missed =
        || agent.metrics().get("dropped_total", &[("reason", "not_attached_yet")]).unwrap();
    let (before, path) = (missed(), folder(&[("app.yaml", BAD)]) + "/app.yaml");
    agent.process.signal(rustix::process::Signal::STOP);
    let mut program = Running::start(&mut cgroup.command(workload("new")));
    std::io::Write::write_all(program.stdin.as_mut().unwrap(), format!("{path}\n").as_bytes())
        .unwrap();
    program.line();
    agent.process.signal(rustix::process::Signal::CONT);
    assert_eq!(
        pick(&agent.only_event("config.load", &cgroup.path), &["error", "parse"]),
        json!([null, null])
    );
    wait_for("the count", || (missed() == before + 1.0).then_some(()));
}
