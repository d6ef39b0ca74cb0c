//! Tests of `nodescope trace`.

use std::{io::Write, os::unix::process::CommandExt, process::Stdio};

use crate::harness::*;

#[test]
fn it_shows_the_loads_of_the_command_and_its_children_and_passes_on_its_status() {
    let top = directory(&[("app.yaml", "abc"), ("other.yaml", "")]);
    let script = "echo started; read line; sh -c 'md5sum app.yaml; true'; exit 3";
    let mut command = Agent::command();
    command
        .args(["trace", "--hooks", &hooks(), "--", "sh", "-c", script])
        .current_dir(&top)
        .stderr(Stdio::piped());
    let mut trace = Running::start(&mut command);
    assert_eq!(trace.line(), "started");

    shell(&format!("md5sum {top}/other.yaml"));
    trace.stdin.as_ref().unwrap().write_all(b"\n").unwrap();

    assert_eq!(trace.ended().code(), Some(3));

    let shown = std::io::read_to_string(trace.stderr.take().unwrap()).unwrap();
    assert_eq!(shown.lines().count(), 1, "{shown}");
    assert!(shown.contains(&format!("{top}/app.yaml: 3 B in ")), "{shown}");
}

#[test]
fn without_privileges_it_runs_nothing_and_says_why() {
    let output = Agent::command().args(["trace", "echo", "ran"]).uid(65534).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(output.stdout, b"");
    assert!(String::from_utf8(output.stderr).unwrap().contains("run nodescope as root"));
}

#[test]
fn it_attaches_to_parsers_before_the_command_starts() {
    let path = app_yaml(BAD);
    for program in ["old", "yaml_reader"] {
        let agent = Agent::command().get_program().display().to_string();
        let shown = shell(&format!("echo {path} | {agent} trace {} 2>&1", workload(program)));
        assert!(shown.contains(&format!("{path}: parse failed")), "{shown}");
    }
}
