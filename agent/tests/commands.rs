//! The commands, as far as they go without a kernel.

use std::{
    fs,
    io::Read,
    net::TcpListener,
    process::{Command, Output, Stdio},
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

#[test]
fn headers_leave_in_clear_only_when_that_was_asked_for() {
    const TLS_HANDSHAKE: u8 = 0x16;
    const HEADERS: (&str, &str) = ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=secret");
    const INSECURE: &str = "OTEL_EXPORTER_OTLP_INSECURE";
    for (scheme, variables, is_encrypted) in [
        ("", &[][..], false),
        ("", &[HEADERS], true),
        ("", &[("OTEL_EXPORTER_OTLP_TRACES_HEADERS", HEADERS.1)], true),
        ("", &[(INSECURE, "false")], true),
        ("", &[HEADERS, (INSECURE, "TRUE")], false),
        ("http://", &[HEADERS], false),
    ] {
        for protocol in ["GRPC", "http/protobuf"] {
            let (listener, address) = taken_port();
            let mut replay = Command::new(env!("CARGO_BIN_EXE_nodescope"))
                .args(["replay", "tests/recordings/leak-go.jsonl.gz"])
                .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("{scheme}{address}"))
                .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
                .envs(variables.iter().copied())
                .stdout(Stdio::null())
                .spawn()
                .unwrap();
            let mut first = [0];
            listener.accept().unwrap().0.read_exact(&mut first).unwrap();
            replay.kill().unwrap();
            replay.wait().unwrap();
            assert_eq!(first == [TLS_HANDSHAKE], is_encrypted, "{scheme} {variables:?} {protocol}");
        }
    }
}
