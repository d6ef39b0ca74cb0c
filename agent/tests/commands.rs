//! Tests of the commands that load no probes, and so need no guest.

use std::{
    fs,
    io::Read,
    net::TcpListener,
    process::{Command, Output, Stdio},
};

/// Runs the command, and returns its exit status and its standard error.
fn nodescope(args: &[&str], variables: &[(&str, &str)]) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nodescope"));
    let Output { status, stderr, .. } =
        command.args(args).envs(variables.iter().copied()).output().unwrap();
    (status.code(), String::from_utf8(stderr).unwrap())
}

/// Occupies a port, and returns its address. An agent that is told to listen there exits before it
/// attaches any probe to this machine.
fn taken_port() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn a_port_in_use_fails_and_suggests_a_fix() {
    let (_listener, address) = taken_port();
    let (status, message) = nodescope(&["run", "--listen", &address], &[]);
    assert_eq!(status, Some(1));
    assert!(
        message.contains(&address) && message.contains("choose another with --listen"),
        "{message}"
    );
}

#[test]
fn a_variable_overrides_the_settings_file() {
    let (_first_listener, in_file) = taken_port();
    let (_second_listener, in_variable) = taken_port();
    let settings = tempfile::NamedTempFile::new().unwrap();
    fs::write(&settings, format!("listen: {in_file}\n")).unwrap();
    let args = ["run", "--config", settings.path().to_str().unwrap()];

    // The error names the address that the agent tried to use.
    let (_, message) = nodescope(&args, &[]);
    assert!(message.contains(&in_file), "{message}");
    let (_, message) = nodescope(&args, &[("NODESCOPE_LISTEN", &in_variable)]);
    assert!(message.contains(&in_variable), "{message}");
}

#[test]
fn invalid_settings_exit_with_status_2() {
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
fn replaying_another_kind_of_file_says_how_to_make_a_recording() {
    let (status, message) = nodescope(&["replay", "Cargo.toml"], &[]);
    assert!(status == Some(1) && message.contains("nodescope run --record"), "{message}");
}

#[test]
fn otlp_headers_are_sent_in_plain_text_only_on_request() {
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

            let mut first_byte = [0];
            let (mut connection, _) = listener.accept().unwrap();
            connection.read_exact(&mut first_byte).unwrap();
            replay.kill().unwrap();
            replay.wait().unwrap();

            let used_tls = first_byte == [TLS_HANDSHAKE];
            assert_eq!(used_tls, is_encrypted, "{scheme} {variables:?} {protocol}");
        }
    }
}
