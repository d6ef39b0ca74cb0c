//! Tests of TLS, tokens, connection limits and capabilities.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

use crate::harness::*;

fn start(flags: &str) -> Agent {
    let mut command = Agent::command();
    command.env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20hush");
    Agent::start_with(
        command,
        &flags.split_whitespace().chain(["--parser-probes", "false"]).collect::<Vec<_>>(),
    )
}

#[test]
fn over_tls_only_a_certificate_or_the_token_gets_metrics_and_spans_go_out_with_one() {
    let top = certificates();
    let ports = [("grpc", 4317), ("http", 4318)];
    let tls = ports.map(|(name, _)| {
        [
            "enabled=true".into(),
            format!("cert={top}/server.crt"),
            format!("key={top}/server.key"),
            format!("client-ca={top}/ca.crt"),
        ]
        .map(|flag| format!("--collector.otlp.{name}.tls.{flag}"))
    });
    let _jaeger = Running::start(
        Command::new(program("JAEGER"))
            .arg("--collector.otlp.enabled")
            .args(tls.as_flattened())
            .stderr(Stdio::null()),
    );

    for (protocol, port) in ports {
        let agent = start(&format!(
            "--tls-cert {top}/server.crt --tls-key {top}/server.key --tls-client-ca {top}/ca.crt --token-file {top}/token \
             --otlp-endpoint https://127.0.0.1:{port} --otlp-protocol {protocol} --log-level debug \
             --otlp-ca {top}/ca.crt --otlp-cert {top}/client.crt --otlp-key {top}/client.key"
        ));
        let cgroup = Cgroup::new("secure").limited(8);
        cgroup.die("allocate 16");
        servers::trace_with(&agent.wait_for_event("oom.kill", &cgroup.path)["trace_id"], |spans| {
            spans.len() == 1
        });
        assert!(!agent.log().contains("hush"));
        assert!(!agent.log().contains("sesame"));

        if protocol == "http" {
            continue;
        }

        let own = format!("-cert {top}/client.crt -key {top}/client.key");
        for (path, header, flags, status) in [
            ("/metrics", "a: b", "", "401"),
            ("/status", "authorization: Bearer sesam", "", "401"),
            ("/status", "authorization: Bearer sesame", "", "200"),
            ("/metrics", "a: b", &own, "200"),
            ("/readyz", "a: b", "", "200"),
        ] {
            let client = format!(
                "openssl s_client -quiet -verify_return_error -CAfile {top}/ca.crt {flags} {}",
                agent.address
            );
            let answer = shell(&format!(
                "printf 'GET {path} HTTP/1.0\\r\\n{header}\\r\\n\\r\\n' | {client} 2>/dev/null"
            ));
            assert_eq!(answer.split(' ').nth(1), Some(status), "{path} {header} {flags}");
        }
    }
}

#[test]
fn the_endpoints_refuse_writes_and_long_headers_and_outlast_silent_clients() {
    let agent = Agent::shared();
    let status_of = |request: String| {
        let mut stream = TcpStream::connect(&agent.address).unwrap();
        let mut answer = [0; 12];
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_exact(&mut answer).unwrap();
        String::from_utf8_lossy(&answer[9..]).into_owned()
    };
    assert_eq!(status_of("POST /metrics HTTP/1.1\r\n\r\n".into()), "405");
    assert_eq!(status_of(format!("GET / HTTP/1.1\r\na: {}", "a".repeat(17 << 10))), "431");

    let mut silent: Vec<_> =
        (0..136).map(|_| TcpStream::connect(&agent.address).unwrap()).collect();
    assert_eq!(status_of("GET /healthz HTTP/1.1\r\n\r\n".into()), "200");
    assert!(silent[0].read_to_end(&mut Vec::new()).is_ok());
}

/// Returns the permitted capabilities of the agent's threads. It has one entry if all are equal.
fn permitted_capabilities(agent: &Agent) -> Vec<u64> {
    let mut sets = Vec::new();
    for thread in fs::read_dir(format!("/proc/{}/task", agent.process.id())).unwrap().flatten() {
        let Ok(status) = fs::read_to_string(thread.path().join("status")) else { continue };
        let (_, rest) = status.split_once("CapPrm:\t").unwrap();
        sets.push(u64::from_str_radix(&rest[..16], 16).unwrap());
    }
    sets.dedup();
    sets
}

#[test]
fn every_thread_keeps_only_the_capabilities_that_its_features_need() {
    let dac_read_search = 1u64 << 2;
    let sys_chroot = 1u64 << 18;
    let sys_ptrace = 1u64 << 19;
    let sys_admin = 1u64 << 21;
    let lease = 1u64 << 28;
    let perfmon = 1u64 << 38;
    let bpf = 1u64 << 39;

    let for_parsers = sys_admin | sys_chroot | lease | perfmon;
    assert_eq!(
        permitted_capabilities(Agent::shared()),
        [dac_read_search | sys_ptrace | bpf | for_parsers]
    );

    let light = start("");
    assert_eq!(permitted_capabilities(&light), [dac_read_search | sys_ptrace | bpf]);
    light.assert_works();
}
