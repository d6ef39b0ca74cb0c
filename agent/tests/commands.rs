//! The commands, as far as they go without a kernel.

use std::{
    fs,
    net::TcpListener,
    process::{Command, Output},
};

fn nodescope(args: &[&str], variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodescope"));
    let Output { status, stderr, .. } =
        command.args(args).envs(variables.iter().copied()).output().unwrap();
    (status.code(), String::from_utf8(stderr).unwrap())
}

/// Holding the port also keeps the agent from attaching to this machine.
fn taken_port() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn a_port_in_use_is_a_failure_with_a_remedy() {
    let (_listener, address) = taken_port();
    let (status, message) = nodescope(&["run", "--listen", &address], &[]);
    assert_eq!(status, Some(1));
    assert!(
        message.contains(&address) && message.contains("choose another with --listen"),
        "{message}"
    );
}

#[test]
fn a_variable_beats_the_settings_file() {
    let ((_a, in_file), (_b, in_variable)) = (taken_port(), taken_port());
    let settings = tempfile::NamedTempFile::new().unwrap();
    fs::write(&settings, format!("listen: {in_file}\n")).unwrap();
    let args = ["run", "--config", settings.path().to_str().unwrap()];
    assert!(nodescope(&args, &[]).1.contains(&in_file));
    assert!(nodescope(&args, &[("NODESCOPE_LISTEN", &in_variable)]).1.contains(&in_variable));
}

#[test]
fn wrong_settings_have_a_status_of_their_own() {
    let (_listener, address) = taken_port();
    for (flag, value, cause) in [
        ("--include", "[a", "unclosed character class"),
        ("--config", "/missing.yaml", "/missing.yaml: No such file"),
        ("--otlp-endpoint", "ftp://jaeger", "expected a URL"),
    ] {
        let (status, message) = nodescope(&["run", "--listen", &address, flag, value], &[]);
        assert!(status == Some(2) && message.contains(cause), "{message}");
    }
}

#[test]
fn replaying_something_else_says_how_to_make_a_recording() {
    let (status, message) = nodescope(&["replay", "Cargo.toml"], &[]);
    assert!(status == Some(1) && message.contains("nodescope run --record"), "{message}");
}
