//! `cargo xtask demo` shows an edit, a reload storm, a warning and a kill, in a guest that stays
//! up.

use std::{fmt::Write, net::TcpListener, path::PathBuf, time::Duration};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{
    cargo, debian,
    guest::{Guest, Network, quote},
    root, tools,
    workloads::SOURCES,
};

const PORTS: [(&str, u16); 3] = [("JAEGER", 16686), ("PROMETHEUS", 9090), ("AGENT", 9464)];

#[derive(clap::Args)]
pub struct Args {
    /// Stop when the demo is over, and save its recording in docs/
    #[arg(long)]
    record: bool,
}

pub fn run(sh: &Shell, Args { record }: Args) -> Result<()> {
    let share = Guest::share(sh, "demo")?;
    sh.copy_file(cargo::build(sh, &[])?.get("nodescope")?, share.join("nodescope"))?;
    let go = tools::go(sh)?;
    cmd!(sh, "{go} -C {SOURCES}/go build -buildvcs=false '-ldflags=-s -w' -o {share}/shop ./shop")
        .env("CGO_ENABLED", "0")
        .run()?;
    let paths = [
        ("JAEGER", tools::jaeger(sh)?),
        ("JAEGER_PAGE", jaeger_page(sh)?),
        ("PROMETHEUS_ROOT", prometheus_with_page(sh)?),
        ("ALERTS", root().join("deploy/chart/files/alerts.yaml")),
    ];
    let mut script = paths.map(|(name, path)| format!("export {name}={}\n", quote(path))).concat();
    let mut forwards = Vec::new();
    for (name, own) in PORTS {
        // Use the same port on the host if it is free, and any free port otherwise.
        let free =
            TcpListener::bind(("127.0.0.1", own)).or_else(|_| TcpListener::bind("127.0.0.1:0"));
        let port = free?.local_addr()?.port();
        writeln!(script, "export {name}_AT=127.0.0.1:{port}")?;
        forwards.push((port, own));
    }
    let ending = if record { "stop" } else { "stay" };
    write!(script, "{} {ending}", quote(root().join("xtask/guest/demo")))?;

    let guest =
        Guest { one_thread: true, network: Network::Reachable(forwards), ..Guest::default() };
    guest.run(sh, &share, &script, Duration::from_hours(12))?;
    if record {
        sh.write_file(
            "docs/demo.jsonl.gz",
            cmd!(sh, "gzip -9nc {share}/recording").output()?.stdout,
        )?;
    }
    Ok(())
}

fn prometheus_with_page(sh: &Shell) -> Result<PathBuf> {
    const PACKAGES: &str = "prometheus fonts-glyphicons-halflings libjs-bootstrap4 libjs-d3 \
        libjs-eonasdan-bootstrap-datetimepicker libjs-jquery libjs-jquery-hotkeys libjs-moment \
        libjs-moment-timezone libjs-mustache libjs-popper.js libjs-rickshaw node-mustache";
    tools::cached(sh, "prometheus-page", |directory| {
        debian::unpack(sh, &PACKAGES.split(' ').collect::<Vec<_>>(), directory)
    })
}

/// Returns a directory with Jaeger's web UI.
///
/// A Jaeger built from its Go module has no UI, and conda-forge's Jaeger has no OTLP. So this runs
/// conda-forge's in a private network namespace and downloads its UI, for the other one to serve.
fn jaeger_page(sh: &Shell) -> Result<PathBuf> {
    const FETCH: &str = r#"
        "$1" ip link set lo up
        "$0" 2>/dev/null &
        until "$1" wget -q http://127.0.0.1:16686/index.html 2>/dev/null; do kill -0 $!; sleep 1; done
        for file in $(grep -o 'static/[^"]*' index.html); do
            mkdir -p "${file%/*}"
            "$1" wget -qO "$file" "http://127.0.0.1:16686/$file"
        done
        kill $!"#;
    tools::cached(sh, "jaeger-page", |directory| {
        let old = tools::conda(sh, "jaeger-1.31", &["jaeger-all-in-one=1.31"])?
            .join("bin/jaeger-all-in-one");
        let busybox = tools::busybox(sh)?;
        let _directory = sh.push_dir(directory);
        Ok(cmd!(sh, "unshare --map-root-user --net sh -ec {FETCH} {old} {busybox}")
            .env_remove("http_proxy")
            .quiet()
            .run()?)
    })
}
