//! `cargo xtask cluster` runs a real kubelet in a guest, with the control plane outside the guest.
//!
//! Everything runs in a network namespace with only a loopback, so that no packet can leave.

pub mod control_plane;

use std::{
    env,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{
    architecture::Architecture,
    cargo,
    cargo::{Built, Programs},
    debian, deploy, exam,
    guest::{Guest, Network, quote},
    image::{self, Image},
    root, step, tools, workloads,
};

const NAME: &str = "cluster";
/// These modules run only when a filter names them.
const NEED_OWN_CLUSTER: [&str; 8] = [
    "asking::",
    "gate::",
    "paging::",
    "plugin::",
    "quiet::",
    "servers::",
    "sizing::",
    "tutorial::",
];

#[derive(Default, clap::Args)]
pub struct Args {
    /// Run this shell command instead of tests, with kubectl and helm on PATH
    #[arg(long, conflicts_with = "filters")]
    command: Option<String>,
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// Emulate the node's CPUs on one thread. That is slower, but QEMU then cannot crash the node by
    /// running stale code while an agent starts or stops
    #[arg(long)]
    one_thread: bool,
    #[arg(long, hide = true)]
    inside: bool,
    #[arg(long, hide = true)]
    without_node: bool,
}

pub fn run(sh: &Shell, args: Args) -> Result<()> {
    if args.inside {
        let node = (!args.without_node).then(|| Guest { one_thread: args.one_thread, ..guest() });
        return inside(sh, &args.command.unwrap_or_default(), node);
    }
    let share = Guest::share(sh, NAME)?;
    guest().install(sh)?;

    write_images(sh, &share)?;

    let built = cargo::build_with_plugin(sh, &["--bins", "--test", NAME])?;
    let mut filters: Vec<_> = args.filters.iter().map(quote).collect();
    if filters.is_empty() {
        filters = NEED_OWN_CLUSTER.map(|module| format!("--skip {module}")).into();
    }
    let tests = format!("{} {}", quote(built.get(NAME)?), filters.join(" "));
    // A filter that matches no test is a failure.
    let tests = format!("{tests} --list | grep ': test$' && {tests} --nocapture --test-threads 1");
    let command = args.command.unwrap_or(tests);
    let isolated = isolate(sh, &share, Some(&built), &command)?
        .args(args.one_thread.then_some("--one-thread"))
        .env("NODESCOPE", built.get("nodescope")?)
        .env("JAEGER", tools::jaeger(sh)?)
        .env("PROMETHEUS", tools::prometheus(sh)?.join("prometheus"))
        .env("NGINX_PROGRAM", tools::nginx(sh)?)
        .env("NODE", tools::node(sh, 24)?)
        .env("CLASSES", workloads::compile_java(sh)?)
        .env("JAVA", debian::require(sh, "java", "default-jdk-headless")?);
    isolated.run().with_context(|| format!("the cluster's logs are in {}", share.display()))
}

/// `cargo xtask servers`.
pub fn servers(sh: &Shell, names: &[String]) -> Result<()> {
    let _servers = sh.push_env("SERVERS", env::join_paths(exam::install_servers(sh, names)?)?);
    let _cache = sh.push_env("CACHE", tools::cache());
    run(sh, Args { filters: vec!["servers::".into()], ..Args::default() })
}

/// `cargo xtask fleet`.
pub fn fleet(sh: &Shell) -> Result<()> {
    let share = Guest::share(sh, NAME)?;
    let built = cargo::build_with_plugin(sh, &["--bins", "--test", NAME])?;
    let [cluster_tests, unit_tests] = [built.get(NAME)?, cargo::build_unit_tests(sh)?].map(quote);
    let command = format!(
        "{cluster_tests} --test-threads 1 plugin:: && \
         {unit_tests} --ignored --nocapture --test-threads 1 resources::fleet::"
    );
    Ok(isolate(sh, &share, Some(&built), &command)?.arg("--without-node").run()?)
}

/// Runs a command beside a control plane that has no node. `TEST_CLUSTER` names its directory.
pub fn beside_control_plane(sh: &Shell, command: &str) -> Result<()> {
    Ok(isolate(sh, &Guest::share(sh, NAME)?, None, command)?.arg("--without-node").run()?)
}

/// Prepares to run `command` in new namespaces, beside a control plane. Its PATH has kubectl, helm
/// and any plugin that is `built`.
fn isolate<'a>(
    sh: &'a Shell,
    share: &Path,
    built: Option<&Built>,
    command: &str,
) -> Result<Cmd<'a>> {
    let [kubernetes, _] = programs(sh)?;
    debian::require(sh, "ip", "iproute2")?;
    debian::require(sh, "openssl", "openssl")?;
    let mut directories = vec![kubernetes, deploy::helm(sh)?.with_file_name("")];
    if let Some(built) = built {
        directories.push(built.get("kubectl-nodescope")?.with_file_name(""));
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(
        directories.into_iter().chain(env::split_paths(&path)).chain(["/usr/sbin".into()]),
    )?;

    let xtask = env::current_exe()?;
    let as_root = if tools::is_root() { None } else { Some("--map-root-user") };
    Ok(cmd!(sh, "unshare {as_root...} --net --pid --kill-child --mount-proc {xtask} cluster --inside --command {command}")
        .env("PATH", path)
        .env("KUBECONFIG", share.join("kubeconfig"))
        .env("TEST_CLUSTER", share)
        .env("TMPDIR", share))
}

fn write_images(sh: &Shell, share: &Path) -> Result<()> {
    let architecture = Architecture::HOST;
    let programs = Programs::build(sh, architecture, &["--profile", "dev"])?;
    image::of_agent(sh, &[programs], &share.join("nodescope.tar"))?;
    let busybox = ("usr/bin/busybox", tools::busybox(sh)?);
    let service = ("usr/bin/service", workloads::build(sh)?.join("service"));
    for (name, files, entry_point) in [
        ("apps", vec![busybox.clone(), service], &["busybox", "sh", "-c"]),
        ("pause", vec![busybox], &["busybox", "sleep", "1d"]),
    ] {
        let image = Image { architecture, files, entry_point, arguments: &[] };
        image::write(&format!("localhost/{name}:1"), &[image], &share.join(format!("{name}.tar")))?;
    }
    Ok(())
}

/// Installs Kubernetes and containerd. Returns the directory of the Kubernetes programs, and the
/// root directory that containerd is unpacked in.
pub fn programs(sh: &Shell) -> Result<[PathBuf; 2]> {
    let packages =
        ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd"];
    let runtime = tools::cached(sh, "containerd", |directory| {
        debian::unpack(sh, &["containerd", "runc", "containernetworking-plugins"], directory)
    })?;
    Ok([tools::conda(sh, "kubernetes-1.34", &packages)?.join("bin"), runtime])
}

fn guest() -> Guest {
    Guest { memory: 3072, network: Network::Open(10250), ..Guest::default() }
}

/// Runs inside the new namespaces: starts the control plane and the node, and then runs `command`.
fn inside(sh: &Shell, command: &str, node: Option<Guest>) -> Result<()> {
    let share = root().join("target/guest").join(NAME);
    let [kubernetes, runtime] = programs(sh)?;
    step("control plane", || control_plane::start(sh, &kubernetes, &share))?;
    let Some(guest) = node else { return Ok(cmd!(sh, "sh -c {command}").run()?) };
    let script = format!(
        "PATH={kubernetes}:{runtime}/usr/bin:{runtime}/usr/sbin:$PATH CNI_PLUGINS={runtime}/usr/lib/cni {node}",
        kubernetes = quote(kubernetes),
        runtime = quote(runtime),
        node = quote(root().join("xtask/guest/node")),
    );
    let boot = |share: &Path| guest.run(&Shell::new()?, share, &script, Duration::from_hours(1));
    thread::scope(|scope| {
        let node = scope.spawn(|| boot(&share));
        let is_ready =
            cmd!(sh, "kubectl wait --for=condition=Ready node/node").quiet().ignore_stderr();
        let outcome = step("node", || control_plane::until(&is_ready))
            .and_then(|()| Ok(cmd!(sh, "sh -c {command}").run()?));

        // The guest shuts down when this file appears.
        sh.write_file(share.join("stop"), "")?;
        let guest_outcome = node.join().ok().context("the guest's thread panicked")?;
        guest_outcome?;
        outcome
    })
}
